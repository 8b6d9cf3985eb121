"""An input that changes is an error, and no result of it is kept."""

import os
import shutil
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from problems import as_zarr, fit_map, synthetic

from sft_dask import SparseFeatureTransformer, StorageError, moments
from sft_dask.io.inputs import open_rows
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.versions import FEW_FILES, Version
from sft_dask.io.writers.convert import convert
from sft_dask.io.writers.outputs import write_blocks
from sft_dask.progress import Progress, reporting_to

TASK = synthetic()
X = TASK["source"]
CHANGED = pytest.raises(StorageError, match="changed while it was being read")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class When(Progress):
    """Acts once, as the first stage begins."""

    def __init__(self, action):
        self.actions = [action]

    def update(self, *_):
        while self.actions:
            self.actions.pop()()


def write_parts(values):
    Path("parts").mkdir(exist_ok=True)
    for number in range(2):
        pd.DataFrame(values[number::2]).add_prefix("c").to_parquet(f"parts/{number}.parquet")


def replace_keeping_size_and_time():
    np.save("next.npy", X[::-1])
    shutil.copystat("x.npy", "next.npy")
    Path("next.npy").replace("x.npy")


def rewrite_a_chunk():
    zarr.open_array("x.zarr")[:5] = 7


def rewrite_keeping_size_and_time():
    status = Path("x.npy").stat()
    np.load("x.npy", mmap_mode="r+")[300, 1] = 7
    os.utime("x.npy", ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "rewritten": ("x.npy", rewrite_keeping_size_and_time),
    "replaced": ("x.npy", replace_keeping_size_and_time),
    "cut short": ("x.npy", lambda: os.truncate("x.npy", 500)),
    "deleted": ("x.npy", Path("x.npy").unlink),
    "behind a link": ("link.npy", replace_keeping_size_and_time),
    "appended": ("x.csv", lambda: np.savetxt("x.csv", np.tile(X, (2, 1)), delimiter=",")),
    "chunk": ("x.zarr", rewrite_a_chunk),
    "zarr object": (lambda: zarr.open_array("x.zarr", mode="r"), rewrite_a_chunk),
    "dask graph": (lambda: da.from_zarr("x.zarr") + 1, rewrite_a_chunk),
    "memory map": (lambda: np.load("x.npy", mmap_mode="r"), replace_keeping_size_and_time),
    "new part": ("parts", lambda: shutil.copy("parts/0.parquet", "parts/2.parquet")),
}


@pytest.fixture(params=CHANGES)
def changing(request):
    np.save("x.npy", X), np.savetxt("x.csv", X, delimiter=","), as_zarr("x.zarr", X), write_parts(X)
    Path("link.npy").symlink_to("x.npy")
    data, change = CHANGES[request.param]
    return data() if callable(data) else data, change


def test_a_pass_notices(changing):
    data, change = changing
    with reporting_to(When(change)), CHANGED:
        moments(data)


def test_a_new_owner_or_mode_is_no_change(changing):
    def as_a_new_pod_does():
        for path in Path().rglob("*"):
            os.chown(path, -1, os.getgid())
            path.chmod(0o770)

    data, _ = changing
    before = open_rows(data, "X").fingerprint()
    with reporting_to(When(as_a_new_pod_does)):
        assert moments(data).count == len(X)
    assert open_rows(data, "X").fingerprint() == before


def test_the_file_behind_an_object_is_watched():
    xr.DataArray(X, name="X").to_netcdf("x.nc")
    with xr.open_dataarray("x.nc", chunks={}) as array, reporting_to(When(Path("x.nc").touch)), CHANGED:
        moments(array)
    with h5py.File("x.h5", "w") as file:
        file["X"] = X
    with h5py.File("x.h5") as file, reporting_to(When(Path("x.h5").touch)), CHANGED:
        moments(file["X"])


def test_a_pass_on_workers_notices(client):
    with reporting_to(When(rewrite_a_chunk)), CHANGED:
        moments(as_zarr("x.zarr", X))


def test_a_conversion_keeps_the_earlier_output(changing):
    data, change = changing
    write_blocks("out.zarr", [X[:3]], 3)
    rows = open_rows(data, "X")
    change()
    with CHANGED:
        convert(rows, "out.zarr", overwrite=True)
    assert open_rows("out.zarr", "X").n_rows == 3


@pytest.mark.parametrize("out", ["out.csv", "out.zarr"])
def test_a_change_after_the_last_read_keeps_no_output(out):
    np.save("x.npy", X)
    with guarding(out), CHANGED:
        values = open_rows("x.npy", "X").read(0, len(X))
        replace_keeping_size_and_time()
        write_blocks(out, [values], len(X))
    assert [path.name for path in Path().iterdir()] == ["x.npy"]


@pytest.mark.parametrize("chunk_rows", [300, 5])
def test_a_lazy_result_notices_when_it_is_computed(chunk_rows):
    model = fit_map(SparseFeatureTransformer(gamma=0.1), TASK)
    lazy = model.transform(as_zarr("x.zarr", X, chunk_rows))
    np.testing.assert_allclose(lazy.compute(), model.transform(X))
    rewrite_a_chunk()
    with CHANGED:
        lazy.compute()


def test_each_task_of_a_large_store_checks_its_own_chunks_and_few_others(tmp_path):
    as_zarr("x.zarr", X, 600 // (2 * FEW_FILES))
    shares = Version.of(str(tmp_path / "x.zarr")).shares(range(0, 601, 60))
    zarr.open_array("x.zarr")[400] = 7
    noticed = [at for at, share in enumerate(shares) if share.has_changed()]
    assert 400 // 60 in noticed and len(noticed) <= 4
