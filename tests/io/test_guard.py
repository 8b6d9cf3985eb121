"""One writer for each output, outputs apart from inputs, and names that are never patterns."""

import errno
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from problems import as_zarr
from processes import HOLDER, Programs, race

from sft_dask import StorageError
from sft_dask.errors import PathError
from sft_dask.io.archives import archive
from sft_dask.io.inputs import open_rows
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import lies_in, listing
from sft_dask.io.writers.outputs import write_blocks

X = np.arange(90.0).reshape(30, 3)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(url):
    rows = open_rows(url, "X")
    return rows.read(0, rows.n_rows).tolist()


def test_two_processes_race_for_one_output(tmp_path):
    (results := tmp_path / "results").mkdir()
    with Programs(tmp_path) as programs:
        value = race(programs, results / "out.zarr")
    assert read(results / "out.zarr") == [[value]] * 20
    assert [path.name for path in results.iterdir()] == ["out.zarr"]


def test_a_holder_is_named_and_blocks_nobody_once_killed(tmp_path):
    Path("link").symlink_to(".")
    with Programs(tmp_path) as programs:
        holder = programs.start("holder", sys.executable, "-c", HOLDER, "out.csv")
        programs.until("holder", lambda: "held" in programs.log("holder"), "it held the output")
        for name in ("out.csv", "link/out.csv", f"file://{tmp_path}/out.csv"):
            with pytest.raises(PathError, match=f"is already writing .*: process {holder.pid} on"):
                write_blocks(name, [X], 30)
    write_blocks("out.csv", [X], 30)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("url", ["out.zarr", "memory://threads/out.zarr"])
def test_another_thread_is_another_writer(url):
    with guarding(url), ThreadPoolExecutor() as pool:
        with pytest.raises(PathError, match="already writing"):
            pool.submit(write_blocks, url, [X], 30).result()
        write_blocks(url, [X], 30)
    assert read(url) == X.tolist()


def test_a_failure_leaves_no_lock_and_no_new_folder(tmp_path):
    with pytest.raises(KeyError), guarding("new/folder/out.csv"):
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_a_file_system_without_locks_is_written_with_a_warning(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.warns(UserWarning, match="has no locks"):
        write_blocks("out.npy", [X], 30)
    assert read("out.npy") == X.tolist()


@pytest.mark.parametrize(
    ("data", "out", "message"),
    [
        ("store.zarr", "store.zarr/c/labels.csv", "lies inside the input"),
        ("store.zarr", "link/new/labels.csv", "lies inside the input"),
        ("link", "store.zarr/labels.csv", "lies inside the input"),
        ("folder/x.npy", "folder", "would replace the input"),
        ("folder/away.npy", "folder", "would replace the input"),
        ("folder/away.npy", "away.npy", "would replace the input"),
        ("store.zarr", "chunk.npy", "would replace the input"),
    ],
)
def test_inputs_and_outputs_lie_apart(tmp_path, data, out, message):
    as_zarr("store.zarr", X)
    Path("link").symlink_to("store.zarr")
    Path("store.zarr/c/0/0").rename("chunk.npy")
    Path("store.zarr/c/0/0").symlink_to(tmp_path / "chunk.npy")
    Path("folder").mkdir()
    np.save("folder/x.npy", X), np.save("away.npy", X)
    Path("folder/away.npy").symlink_to("../away.npy")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(PathError, match=message), guarding(out):
        open_rows(data, "X")
    assert sorted(tmp_path.rglob("*")) == before


def test_places_are_compared_by_whole_names():
    assert lies_in("s3a://bucket/a/b", "s3://bucket/a") and lies_in(
        "simplecache::s3://bucket/a", "s3://bucket/a"
    )
    assert lies_in("zip://x.npy::s3://bucket/a/x.zip", "s3://bucket/a")
    assert not lies_in("s3://bucket/ab", "s3://bucket/a") and not lies_in(
        f"{Path.cwd()}/ab", f"{Path.cwd()}/a"
    )


def test_a_result_may_lie_beside_its_input_in_one_zarr_group():
    import zarr

    zarr.create_group("data.zarr").create_array("X", data=X)
    for number, name in enumerate(["data.zarr/X", "data.zarr:X"]):
        with guarding(out := f"data.zarr/result{number}"):
            write_blocks(out, [np.array(read(name))], 30)
        assert read(out) == X.tolist()


def test_a_link_in_the_place_of_a_draft_is_not_written_through():
    Path("thesis.txt").write_text("mine")
    os.symlink("thesis.txt", "out.csv.partial")  # noqa: PTH211
    write_blocks("out.csv", [X], 30)
    assert Path("thesis.txt").read_text() == "mine"


@pytest.mark.parametrize("root", ["memory://literal", "disk"])
@pytest.mark.parametrize("name", ["run[1]", "run?", "r*"])
def test_a_name_is_never_a_pattern(root, name):
    def write_all(folder, values):
        for file in ("x.zarr", "x.csv"):
            write_blocks(f"{root}/{folder}/{file}", [values], 30, overwrite=True, names=list("abc"))
        archive.save(f"{root}/{folder}/model", "model", {"values": values}, overwrite=True)

    write_all("run1", X)
    before = listing(f"{root}/run1")
    for values in (X + 1, X + 2):
        write_all(name, values)
    assert read(f"{root}/{name}/x.zarr") == read(f"{root}/{name}/x.csv") == (X + 2).tolist()
    assert (archive.load(f"{root}/{name}/model", "model")["values"] == X + 2).all()
    archive.remove(f"{root}/{name}/model")
    with pytest.raises(StorageError, match="there is no model"):
        archive.load(f"{root}/{name}/model", "model")
    assert listing(f"{root}/run1") == before
