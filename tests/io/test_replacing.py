"""A result is private while it grows, opens only when whole, and replaces another without loss."""

import ntpath
import os
from contextlib import ExitStack, nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import zarr

from sft_dask import moments, save
from sft_dask.errors import PathError, StorageError
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.stores import locks, zarr_drafts
from sft_dask.io.stores.locations import listing
from sft_dask.io.writers.outputs import check_output, write_blocks
from sft_dask.io.writers.zarr_arrays import write_store

X = np.arange(12.0).reshape(4, 3)
IDS = open_column(list("abcd"), "ids")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def read(url):
    return open_rows(url, "X").read(0, 4).tolist()


@pytest.mark.parametrize("more", [{}, {"ids": np.arange(2)}])
def test_zarr_sees_nothing_or_the_earlier_result_until_the_end(tmp_path, monkeypatch, more):
    monkeypatch.setattr("sft_dask.io.writers.zarr_arrays.BLOCK_BYTES", 128)  # chunks of two rows
    url = str(tmp_path / "out.zarr")

    def seen():
        try:
            return zarr.open_array(url, path="features" if more else "", mode="r")[:].tolist()
        except (FileNotFoundError, ValueError):
            return None

    def batches(values, earlier):
        for half in np.split(values, 2):
            yield {"features": half} | more
            assert seen() == earlier

    for turn in range(3):
        write_store(url, batches(X + turn, seen()), 4, None)
        assert seen() == (X + turn).tolist()
        assert len(listing(url)) == (7 if more else 3)


@pytest.mark.parametrize("failing", range(4))
def test_a_group_is_restored_if_its_new_metadata_cannot_be_written(monkeypatch, failing):
    url, calls, write = write_blocks("out.zarr", [X], 4, ids=IDS), iter(range(99)), zarr_drafts.write_file
    before = listing(url).keys()

    def write_or_fail(*arguments):
        if next(calls) == failing:
            raise OSError("no space")
        write(*arguments)

    monkeypatch.setattr(zarr_drafts, "write_file", write_or_fail)
    with pytest.raises(StorageError, match="no space"):
        write_blocks(url, [-X], 4, ids=IDS, overwrite=True)
    assert read(url) == X.tolist() and listing(url).keys() == before


@pytest.mark.parametrize("name", ["out.zarr", "out.npy"])
def test_links_and_files_named_like_drafts_stay(name):
    write_blocks(f"real/{name}", [X], 4)
    Path(name).symlink_to(f"real/{name}")
    mine = [Path(f"real/{name}.partial"), Path(f"real/.{name}.01234567.sft-dask.partial")]
    for path in mine:
        path.write_text("mine")
    write_blocks(name, [-X], 4, overwrite=True)
    assert Path(name).is_symlink() and read(f"real/{name}") == (-X).tolist()
    assert [path.read_text() for path in mine] == ["mine"] * 2


def test_a_folder_with_another_programs_draft_is_left_alone():
    Path("out.zarr").mkdir()
    Path("out.zarr/thesis.partial").touch()
    with pytest.raises(PathError, match="left alone"):
        write_blocks("out.zarr", [X], 4)


def test_a_draft_is_private_and_its_result_is_as_any_file():
    def blocks():
        yield X[:2]
        assert [path.stat().st_mode & 0o777 for path in Path().glob("*.partial")] == [0o700]
        yield X[2:]

    write_blocks("out.csv", blocks(), 4)
    assert Path("out.csv").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("name", ["out.csv", "out.zarr", "moments"])
def test_overwriting_widens_no_permission(name):
    def write():
        if name == "moments":
            save(moments(X), name, overwrite=True)
        else:
            write_blocks(name, [X], 4, ids=IDS, overwrite=True)

    write()
    for path in Path().rglob("*"):
        path.chmod(path.stat().st_mode & 0o711)
    write()
    assert not [path for path in Path().rglob("*") if path.stat().st_mode & 0o066]


def test_an_id_column_may_have_the_name_of_a_result():
    table = pd.read_parquet(write_blocks("out.parquet", [np.arange(4)], 4, ids=IDS, id_name="label"))
    assert table.to_dict("list") == {"label_2": list("abcd"), "label": [0, 1, 2, 3]}


def test_an_unwritable_store_is_refused_at_once(tmp_path):
    with open("rows.csv", "wb") as file:  # noqa: PTH123
        np.savez(file, X)
    with pytest.raises(PathError, match="cannot write"):
        check_output(f"zip://out.csv::file://{tmp_path}/rows.csv", False)


def test_a_lock_lies_beside_a_windows_path(monkeypatch):
    monkeypatch.setattr(locks, "os", SimpleNamespace(path=ntpath))
    monkeypatch.setattr(locks, "_file_lock", lambda url, name, holder: nullcontext(name))
    assert locks._take(ExitStack(), "", r"C:\study\out.csv", {}) == r"C:\study\.out.csv.sft-dask-lock"
