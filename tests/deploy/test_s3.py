"""Inputs, checkpoints, sweeps and models on a real S3 server."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from problems import as_zarr, fit_classifier, flags, synthetic
from processes import HOLDER, PATIENCE, answers, race, sft_dask, until
from relay import Relay

from sft_dask import SparseFeatureTransformer, StorageError, TransferClassifier, load, moments, save
from sft_dask.cli.fitting import FitRun
from sft_dask.cli.main import run
from sft_dask.errors import PathError
from sft_dask.execution.context import in_process
from sft_dask.io.archives import archive
from sft_dask.io.inputs import open_rows
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import files_under, filesystem, listing, zarr_store
from sft_dask.io.stores.locks import RENEWAL_SECONDS
from sft_dask.io.stores.s3 import PatientS3
from sft_dask.io.writers.outputs import check_output, write_blocks
from sft_dask.progress import Progress, reporting_to
from sft_dask.solver.state import SEGMENT

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TASK = synthetic()
PATHS = {name: f"s3://study/{name}.zarr" for name in TASK}
SOLVER = {"gamma": 0.1, "scaling": "standard", "tol": 1e-30, "max_iter": 2 * SEGMENT}
RIGHTS = {"writer": ["Admin", "Read", "List", "Write"], "reader": ["Read", "List"]}
PORT = 8333


def keys(user):
    return {"AWS_ACCESS_KEY_ID": f"dummy-{user}-id", "AWS_SECRET_ACCESS_KEY": f"dummy-{user}-secret"}


def start_server(services):
    services.start(
        "weed",
        *["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"],
        *f"-master.volumeSizeLimitMB=64 -volume.max=20 -s3 -s3.port={PORT} -s3.port.iceberg=0".split(),
        *["-s3.config=s3.json", "-s3.localSocket=/run/s3.sock", "-filer.localSocket=/run/filer.sock"],
        "-master.electionTimeout=1s",
        env=dict.fromkeys(keys("writer"), ""),
    )


@pytest.fixture(scope="module", autouse=True)
def server(services):
    identities = [
        {
            "name": user,
            "actions": actions,
            "credentials": [dict(zip(("accessKey", "secretKey"), keys(user).values(), strict=True))],
        }
        for user, actions in RIGHTS.items()
    ]
    (services.folder / "s3.json").write_text(json.dumps({"identities": identities}))
    start_server(services)
    with pytest.MonkeyPatch.context() as patch:
        isolated = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in (
            keys("writer") | isolated | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{PORT}"}
        ).items():
            patch.setenv(name, value)
        services.until("weed", lambda: answers(PORT), "it listened")
        filesystem("s3://study")[0].mkdir("study")
        for name, array in TASK.items():
            chunks, every_chunk = (300, *array.shape[1:]), {"write_empty_chunks": True}
            zarr.create_array(zarr_store(PATHS[name], False), data=array, chunks=chunks, config=every_chunk)
        yield


@pytest.fixture(scope="module")
def remote(services, server):
    address = services.scheduler()
    for name in ("first", "second"):
        services.worker(name, address)
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, PATIENCE)
        yield client


@pytest.fixture
def use(monkeypatch):
    """Give this process another environment. A connection reads it once, so those made so far are dropped."""

    def change(environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        PatientS3.clear_instance_cache()

    yield change
    PatientS3.clear_instance_cache()


class Saboteur(Progress):
    """Restarts the server as workers begin a pass, and interrupts the solver after its first save."""

    def __init__(self, services):
        self.services, self.restarted = services, False

    def update(self, stage, done, total, detail=""):
        if stage == "Reading --target" and not self.restarted:
            self.services.kill("weed")
            assert not answers(PORT)
            start_server(self.services)
            self.restarted = True
        if detail.startswith(f"iteration {SEGMENT + 2},"):
            raise KeyboardInterrupt


def test_fit_resume_and_predict_across_a_restart_of_the_server(remote, services):
    where = ["--scheduler", remote.scheduler.address]
    settings = PATHS | SOLVER | {"refine": "false", "out": "s3://study/model.zarr"}
    with remote.as_current(), reporting_to(saboteur := Saboteur(services)), pytest.raises(KeyboardInterrupt):
        FitRun(settings).finish()
    assert saboteur.restarted and archive.holds(
        "s3://study/model.zarr.checkpoint/solving", "checkpoint stage"
    )

    said = sft_dask("fit", *flags(settings), *where).stderr
    assert "Resuming" in said and "Reading" not in said and "Unclosed" not in said
    assert (
        run(["predict", "s3://study/model.zarr", PATHS["target"], "--out", "s3://study/found.zarr", *where])
        == 0
    )
    with in_process():
        expected = fit_classifier(TransferClassifier(SparseFeatureTransformer(**SOLVER), refine=False), TASK)
    mapping = load("s3://study/model.zarr").transformer_.mapping_
    np.testing.assert_allclose(mapping, expected.transformer_.mapping_, atol=1e-6)
    found = zarr.open_array(zarr_store("s3://study/found.zarr", True), mode="r")[:]
    np.testing.assert_array_equal(found, expected.predict(TASK["target"]))
    assert not listing("s3://study/model.zarr.checkpoint")


def leave_empty_folders(fs, path):
    """SeaweedFS lists a folder for five seconds or more after its last object has gone."""
    fs.pipe_file(f"{path}/a/b/gone", b"1")
    fs.rm_file(f"{path}/a/b/gone")


def test_a_fit_and_its_labels_can_be_replaced_at_once():
    model, labels = "s3://study/again.zarr", "s3://study/again-labels.zarr"
    here = ["--workers", "0", "--overwrite"]
    for gamma in (0.1, 0.2):
        settings = PATHS | SOLVER | {"gamma": gamma, "refine": "false", "out": model}
        assert run(["fit", *flags(settings), *here]) == 0
        assert run(["predict", model, PATHS["target"], "--out", labels, *here]) == 0
    assert load(model).transformer_.gamma == 0.2
    found = zarr.open_array(zarr_store(labels, True), mode="r")[:]
    np.testing.assert_array_equal(found, load(model).predict(TASK["target"]))


def test_a_failed_overwrite_leaves_the_earlier_result():
    write_blocks(url := "s3://study/kept-whole.zarr", [np.eye(3)], 3)
    before = listing(url)
    with pytest.raises(ValueError, match="expected 200000 rows"):
        write_blocks(url, [np.ones((150_000, 8))], 200_000, overwrite=True)
    assert listing(url) == before and read(url).tolist() == np.eye(3).tolist()


def test_empty_folders_neither_take_a_place_nor_hide_an_object():
    url = "s3://study/emptied.zarr"
    fs, path = filesystem(url)
    leave_empty_folders(fs, path)
    assert not listing(url)

    fs.pipe_file(f"{path}/zarr.json.partial", b"1")
    assert archive.check_free(url, "model", False) == check_output(url, False) == url
    fs.rm_file(f"{path}/zarr.json.partial")
    assert not listing(url)

    leave_empty_folders(fs, path)
    fs.pipe_file(f"{path}/z/notes.txt", b"1")
    with pytest.raises(PathError, match="left alone"):
        archive.check_free(url, "model", True)
    with pytest.raises(PathError, match="left alone"):
        check_output(url, True)


def test_an_object_is_recognised_by_its_content_and_not_its_time():
    url = "s3://study/stamped"
    fs, path = filesystem(url)

    def upload(content):
        fs.pipe_file(f"{path}/chunk", content)
        return fs.modified(f"{path}/chunk")

    first, stamps = upload(b"one"), listing(url)
    until(lambda: upload(b"one") > first, "the object had a later time")
    assert listing(url) == stamps
    upload(b"two")
    assert listing(url) != stamps


def test_a_detached_sweep_leaves_no_credential_anywhere(remote, services, capsys):
    def record_graphs(dask_scheduler):
        update, dask_scheduler.graphs = dask_scheduler.stream_handlers["update-graph"], []

        async def recording(**message):
            dask_scheduler.graphs += [bytes(frame) for frame in message["expr_ser"].frames]
            await update(**message)

        dask_scheduler.stream_handlers["update-graph"] = recording

    remote.run_on_scheduler(record_graphs)
    words = [
        "sweep",
        *flags(PATHS),
        "--refine",
        "false",
        "--folds",
        "2",
        "--grid",
        "gamma=0.1,1",
        "--out",
        "s3://study/sweep",
    ]
    assert run([*words, "--scheduler", remote.scheduler.address, "--detach"]) == 0
    assert run(["status", capsys.readouterr().out.strip(), "--wait"]) == 0, capsys.readouterr()
    assert load("s3://study/sweep/best.zarr").score(TASK["target"], TASK["truth"]) > 0.8

    fs = filesystem("s3://study")[0]
    assert len(fs.cat_file("study/sweep/results.csv").splitlines()) == 3
    graphs = b"".join(remote.run_on_scheduler(lambda dask_scheduler: dask_scheduler.graphs))
    assert b"s3://study/target.zarr" in graphs
    logs = [services.log(name) for name in ("scheduler", "first", "second")] + list(capsys.readouterr())
    for content in (graphs, *fs.cat(fs.find("study")).values(), *map(str.encode, logs)):
        assert b"dummy-writer" not in content


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (keys("stranger"), "is denied (403). Use credentials that may read it"),
        (keys("reader"), "is denied (AccessDenied). Use credentials that may write it"),
        (dict.fromkeys(keys("nobody"), ""), "there are no credentials for s3://study/"),
    ],
)
def test_denied_access_is_a_clear_error(use, capsys, environment, message):
    use(environment)
    assert run(["fit", *flags(PATHS), "--out", "s3://study/no.zarr"]) == 2
    said = capsys.readouterr().err
    assert message in said and "dummy" not in said


def test_a_worker_without_the_right_to_write_is_named(remote, programs, capsys):
    programs.worker("limited", remote.scheduler.address, env=keys("reader"))
    remote.wait_for_workers(3, PATIENCE)
    words = ["fit", *flags(PATHS), "--out", "s3://study/no.zarr", "--scheduler", remote.scheduler.address]
    assert run([*words, "--detach"]) == 2
    said = capsys.readouterr().err
    assert "(limited) cannot write s3://study/no.zarr" in said and "its own environment" in said
    assert not listing("s3://study/no.zarr")


def test_a_server_that_stays_down_is_a_clear_error(use, capsys):
    use({"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "SFT_DASK_S3_RETRY_SECONDS": "1"})
    assert run(["inspect", "s3://study/model.zarr"]) == 1
    assert re.search("the S3 server keeps failing.*AWS_ENDPOINT_URL", capsys.readouterr().err)


def read(url):
    rows = open_rows(url, "X")
    return rows.read(0, rows.n_rows)


@pytest.fixture
def relay(use):
    with Relay(PORT) as running:
        use({"AWS_ENDPOINT_URL": running.url})
        yield running


def test_two_processes_race_for_one_output(programs):
    value = race(programs, "s3://study/race/out.zarr")
    assert read("s3://study/race/out.zarr").tolist() == [[value]] * 20
    assert all("/out.zarr/" in name for name in files_under(*filesystem("s3://study/race")))


def test_a_holder_killed_on_this_host_blocks_nobody(programs):
    programs.start("holder", sys.executable, "-c", HOLDER, url := "s3://study/killed.csv")
    programs.until("holder", lambda: "held" in programs.log("holder"), "it held the output")
    with pytest.raises(PathError, match="already writing"):
        write_blocks(url, [np.eye(2)], 2)
    programs.kill("holder")
    write_blocks(url, [np.eye(2)], 2)


def test_a_lease_ends_and_its_stalled_holder_then_writes_nothing(programs, tmp_path, monkeypatch):
    holder = programs.start("holder", sys.executable, "-c", HOLDER, url := "s3://study/stalled.npy")
    programs.until("holder", lambda: "held" in programs.log("holder"), "it held the output")
    holder.send_signal(signal.SIGSTOP)
    monkeypatch.setattr("sft_dask.io.stores.locks.LEASE_SECONDS", RENEWAL_SECONDS + 1)
    with guarding(url, patience=PATIENCE):
        write_blocks(url, [np.eye(2)], 2)
    (tmp_path / "finish").touch()
    holder.send_signal(signal.SIGCONT)
    assert "another writer took over" in programs.finish("holder", status=1)
    assert read(url).tolist() == np.eye(2).tolist()


def test_a_lease_is_renewed_while_its_holder_works():
    fs, path = filesystem("s3://study/.renewed.csv.sft-dask-lock")
    with guarding("s3://study/renewed.csv"):
        first = fs.info(path)["ETag"]
        until(lambda: fs.info(path)["ETag"] != first, "it was renewed")
    assert not fs.exists(path)


def test_a_server_without_conditional_writes_is_still_written(relay):
    relay.has_conditions = False
    write_blocks("s3://study/unconditional.npy", [np.eye(2)], 2)
    assert read("s3://study/unconditional.npy").tolist() == np.eye(2).tolist()


@pytest.mark.parametrize("name", ["run[1]", "run?", "r*"])
def test_a_name_is_never_a_pattern(name):
    def write_all(folder, values):
        for file in ("x.zarr", "x.npy"):
            write_blocks(f"s3://study/{folder}/{file}", [values], 3, overwrite=True)
        save(moments(values), f"s3://study/{folder}/moments", overwrite=True)

    write_all("run1", np.eye(3))
    before = listing("s3://study/run1")
    for scale in (2, 3):
        write_all(name, scale * np.eye(3))
    for file in ("x.zarr", "x.npy", "moments"):
        np.testing.assert_allclose(moments(f"s3://study/{name}/{file}").mean, 1)
    archive.remove(f"s3://study/{name}/moments")
    assert not listing(f"s3://study/{name}/moments") and listing("s3://study/run1") == before


def test_folder_markers_are_neither_data_nor_in_the_way():
    fs = filesystem("s3://study")[0]
    for key in (
        "marked/",
        "marked/kind=a/",
        "marked_$folder$",
        "new/",
        "new/inner/",
        "target.zarr/",
        "target.zarr/c/",
    ):
        fs.call_s3("put_object", Bucket="study", Key=key, Body=b"")
    fs.pipe_file("study/marked/kind=a/0.parquet", pd.DataFrame({"x": [1.0, 3.0]}).to_parquet())
    save(moments("s3://study/marked"), "s3://study/new")
    assert load("s3://study/new").mean.tolist() == [2]
    np.testing.assert_array_equal(read(PATHS["target"]), TASK["target"])


@pytest.mark.parametrize("name", ["cut.zarr", "cut.npy"])
def test_a_body_that_is_cut_is_read_again(relay, name, monkeypatch):
    monkeypatch.setattr("sft_dask.io.stores.s3.LONGEST_PAUSE", 0.01)
    write_blocks(f"s3://study/{name}", [TASK["source"]], len(TASK["source"]))
    relay.cuts = 12  # more than s3fs tries by itself
    np.testing.assert_array_equal(read(f"s3://study/{name}"), TASK["source"])
    assert not relay.cuts


def test_a_zipped_store_with_brackets_in_its_name_is_read(tmp_path):
    zipped = shutil.make_archive(tmp_path / "rows", "zip", as_zarr(tmp_path / "rows.zarr", TASK["source"]))
    filesystem("s3://study")[0].pipe_file("study/rows[1].zip", Path(zipped).read_bytes())
    np.testing.assert_array_equal(read("s3://study/rows[1].zip"), TASK["source"])


def test_a_checkpoint_that_could_not_be_removed_is_not_resumed_for_other_data(relay, capsys):
    relay.refuses_deletes = True
    words = ["fit", "--paired-source", PATHS["paired_source"], "--out", "s3://study/kept.zarr", "--overwrite"]
    for target in ("paired_target", "paired_source"):
        run([*words, "--gamma", "0.1", "--paired-target", PATHS[target]])
        said = capsys.readouterr().err
        assert (
            "is denied (AccessDenied). Use credentials that may delete it" in said and "Resuming" not in said
        )
    relay.refuses_deletes = False
    assert run([*words, "--gamma", "0.1", "--paired-target", PATHS["paired_source"]]) == 0
    assert load("s3://study/kept.zarr").mapping_.shape == (12, 12)


def test_an_object_that_is_replaced_while_it_is_read_is_an_error():
    write_blocks(url := "s3://study/changing.npy", [np.eye(3)], 3)
    rows = open_rows(url, "X")
    write_blocks(url, [-np.eye(3)], 3, overwrite=True)
    with pytest.raises(StorageError, match="changed while it was being read"):
        moments(rows)
