"""Workers that lack the package, or cannot reach the data, are named before work starts."""

import os
import sys
from contextlib import contextmanager

import pytest
from distributed import Client
from problems import fit_map, flags, stored, synthetic
from processes import until

from sft_dask import InputError, SparseFeatureTransformer, StorageError, __version__
from sft_dask.cli.main import run
from sft_dask.execution.context import workers_of
from sft_dask.execution.preflight import check_workers
from sft_dask.io.inputs import open_rows

TASK = {name: rows for name, rows in synthetic().items() if name != "labels"}


@pytest.fixture(scope="module")
def address(services):
    address = services.scheduler()
    services.worker("sound", address)
    return address


@contextmanager
def joined_by(services, address, name, **environment):
    services.worker(name, address, env=environment)
    with Client(address) as client:
        try:
            client.wait_for_workers(2)
            yield client
        finally:
            services.kill(name)
            until(lambda: len(workers_of(client)) < 2, "the worker left")


@pytest.mark.parametrize(
    ("package", "found"), [("raise ImportError", "no sft-dask"), ("__version__ = '0.0.1'", "sft-dask 0.0.1")]
)
def test_a_worker_with_another_release_or_none(services, address, tmp_path, capsys, package, found):
    (tmp_path / "sft_dask").mkdir()
    (tmp_path / "sft_dask" / "__init__.py").write_text(package)
    paths = stored(TASK, tmp_path)
    with joined_by(services, address, "odd", PYTHONPATH=str(tmp_path)):
        message = rf"\(odd\) must have sft-dask {__version__}, as this process does: it has {found}\. Install"
        with pytest.raises(InputError, match=message):
            fit_map(SparseFeatureTransformer(gamma=0.1), paths)
        assert run(["fit", *flags(paths), "--out", str(tmp_path / "model.zarr"), "--scheduler", address]) == 2
    said = capsys.readouterr().err
    assert "(odd)" in said and found in said and "sound" not in said
    assert not list(tmp_path.glob("model*"))


def test_another_python_is_named(address, monkeypatch):
    with Client(address) as client:
        monkeypatch.setattr("sft_dask.execution.preflight.PYTHON", "Python 3.0")
        with pytest.raises(
            InputError, match="must have Python 3.0.*it has Python {}.{}".format(*sys.version_info)
        ):
            check_workers(client)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs from process to process")
def test_a_path_that_is_another_place_for_the_worker(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared, private = stored(TASK, tmp_path)["target"], "/proc/self/cwd"
    with Client(address) as client:
        client.wait_for_workers(1)
        before = sorted(os.listdir())  # noqa: PTH208
        check_workers(client, [open_rows(shared, "--target")], ["new/folder/model.zarr"])
        with pytest.raises(StorageError, match=r"\(sound\) cannot read --target: .*Mount the folder"):
            check_workers(client, [open_rows(f"{private}/target.zarr", "--target")])
        # The worker could write there, but nobody would find the result.
        with pytest.raises(
            StorageError, match=r"\(sound\) cannot write .*does not see what this process wrote"
        ):
            check_workers(client, writes=[f"{private}/model.zarr"])
    assert sorted(os.listdir()) == before  # noqa: PTH208


def test_a_workers_log_holds_no_secret_of_a_failed_task(services, address):
    with Client(address) as client:
        client.wait_for_workers(1)
        check_workers(client)
        failed = client.submit(float, "https://ann:hunter2@127.0.0.1/rows.npy?sig=abc123", workers=["sound"])
        assert isinstance(failed.exception(), ValueError)
    log = services.log("sound")
    assert "rows.npy" in log and "hunter2" not in log and "abc123" not in log
