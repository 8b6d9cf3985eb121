"""Outputs are whole or refused, replace nothing unasked, and keep text as it is."""

import csv
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr

from sft_dask.errors import DataWarning, InputError, PathError, StorageError
from sft_dask.execution.row_map import RowMap
from sft_dask.execution.spans import BLOCK_BYTES
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.options import Input
from sft_dask.io.stores.guard import guarding
from sft_dask.io.writers.outputs import write_blocks
from sft_dask.io.writers.text import write_csv
from sft_dask.io.writers.zarr_arrays import shared_array

X = np.random.default_rng(0).normal(size=(30, 3))
X[10:20] = 0
TEXT = np.array(["007", "=A1", " a, b ", 'say "hi"', "NA", "1e5", "two\nlines", "é", "-1", "label"])
FORMATS = ["zarr", "npy", "csv", "tsv", "parquet"]


def read(opened):
    return opened.read(0, opened.n_rows).tolist()


def failing():
    yield X[:20]
    raise KeyboardInterrupt


@pytest.mark.parametrize("suffix", FORMATS)
def test_features_come_back(tmp_path, suffix):
    url = write_blocks(tmp_path / f"new/out.{suffix}", [X[:7], X[7:7], X[7:]], 30, names=["a", "b", "c"])
    rows = open_rows(url, "X")
    assert read(rows) == X.tolist()
    assert rows.feature_names == (None if suffix == "npy" else ("a", "b", "c"))


@pytest.mark.parametrize("labels", [TEXT, TEXT[:1], np.array([3, -1, 3])])
@pytest.mark.parametrize("suffix", FORMATS)
def test_labels_come_back(tmp_path, suffix, labels):
    url = write_blocks(
        tmp_path / f"out.{suffix}", [labels[:2], labels[2:]], len(labels), escape_formulas=False
    )
    assert read(open_column(url, "y")) == labels.tolist()


@pytest.mark.parametrize("suffix", ["zarr", "csv", "parquet"])
def test_ids_are_carried(tmp_path, suffix):
    ids = open_column(["01", "02", "03"], "ids")
    url = write_blocks(
        tmp_path / f"out.{suffix}", [np.array([5]), np.array([6, 7])], 3, ids=ids, id_name="key"
    )
    column = open_column(Input(url, id_column=None if suffix == "zarr" else "key"), "y")
    assert (read(column), read(column.ids)) == ([5, 6, 7], ["01", "02", "03"])


def test_formulas_are_inert_unless_exact_text_is_asked_for(tmp_path):
    def parsed(name):
        with (tmp_path / name).open(newline="", encoding="utf-8") as file:
            return [cell for (cell,) in csv.reader(file)][1:]

    write_blocks(tmp_path / "exact.csv", [TEXT], 10, escape_formulas=False)
    assert parsed("exact.csv") == TEXT.tolist()
    risky = np.array(["=A1", "+x", "-x", "@x", " =A1", "-1", "007"])
    with pytest.warns(DataWarning, match="--no-escape-formulas"):
        write_blocks(tmp_path / "safe.csv", [risky], 7)
        write_blocks(tmp_path / "names.tsv", [-np.ones((1, 2))], 1, names=["=a", "-1"])
    assert (tmp_path / "names.tsv").read_text() == '"\'=a"\t"-1"\n-1\t-1\n'
    assert parsed("safe.csv") == ["'=A1", "'+x", "'-x", "'@x", "' =A1", "-1", "007"]


def test_tables_for_people_escape_formulas(tmp_path):
    write_csv(str(tmp_path / "t.csv"), ["=name", "score"], [["@x", -0.5], ["a,b", None]])
    table = pd.read_csv(tmp_path / "t.csv")
    assert table["'=name"].tolist() == ["'@x", "a,b"]
    assert table["score"][0] == -0.5


@pytest.mark.parametrize("suffix", FORMATS)
def test_interrupted_writes_and_overwriting(tmp_path, suffix):
    out = tmp_path / f"out.{suffix}"
    with pytest.raises(KeyboardInterrupt):
        write_blocks(out, failing(), 30)
    with pytest.raises(StorageError, match=r"unfinished|does not exist"):
        open_rows(out, "X")
    write_blocks(out, [X], 30)
    with pytest.raises(PathError, match="--overwrite"):
        write_blocks(out, [-X], 30)
    with pytest.raises(KeyboardInterrupt):
        write_blocks(out, failing(), 30, overwrite=True)
    with pytest.raises(InputError, match="expected 30 rows"):
        write_blocks(out, [X[:5]], 30, overwrite=True)
    assert read(open_rows(out, "X")) == X.tolist()
    write_blocks(out, [X[:5]], 5, overwrite=True)
    assert read(open_rows(out, "X")) == X[:5].tolist()
    assert list(tmp_path.iterdir()) == [out]


def test_what_is_not_an_output_is_never_deleted(tmp_path):
    zarr.create_array(tmp_path / "theirs.zarr", data=X)
    for name in ("folder.zarr", "folder.csv"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "thesis.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    for name in ("theirs.zarr", "folder.zarr", "folder.csv"):
        with pytest.raises(PathError, match=name):
            write_blocks(tmp_path / name, [X], 30, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_input_is_never_replaced(tmp_path, suffix):
    url = write_blocks(tmp_path / f"x.{suffix}", [X], 30)
    (tmp_path / f"link.{suffix}").symlink_to(url)
    with pytest.raises(PathError, match="would replace the input"), guarding(tmp_path / f"link.{suffix}"):
        open_rows(url, "X")


def test_a_block_is_mapped_in_slices_that_fit_the_work_of_many_classes():
    row_map = RowMap(lambda block: np.full(len(block), len(block)), (), np.dtype(int), "", BLOCK_BYTES // 12)
    assert row_map.bounded(X).tolist() == [12] * 24 + [6] * 6


def test_an_unknown_format(tmp_path):
    with pytest.raises(InputError, match=r"\.zarr, \.npy"):
        write_blocks(tmp_path / "out.xlsx", [X], 30)


def test_workers_fill_one_array(tmp_path, client):
    url = str(tmp_path / "out.zarr")
    with (
        pytest.raises(StorageError, match=r"not written \(c/2/0\)"),
        shared_array(url, X.shape, X.dtype, 10) as writer,
    ):
        client.gather([client.submit(writer.write, start, X[start : start + 10]) for start in (0, 10)])
        with pytest.raises(StorageError, match="unfinished"):
            open_rows(url, "X")
    with shared_array(url, X.shape, X.dtype, 10) as writer:
        with pytest.raises(ValueError, match="not whole chunks"):
            writer.write(25, X[25:])
        writer.write(0, X)
    assert read(open_rows(url, "X")) == X.tolist()

    # Even a chunk of zeros was written, so its absence is loss, whatever the user accepts.
    (tmp_path / "out.zarr/c/1/0").unlink()
    with pytest.raises(StorageError, match="data has been lost"):
        open_rows(Input(writer.url, missing_chunks="fill"), "X")


def test_a_writer_that_cannot_see_its_array(tmp_path):
    with (
        pytest.raises(StorageError, match="cannot see"),
        shared_array(str(tmp_path / "out.zarr"), TEXT.shape, TEXT.dtype, 10) as writer,
    ):
        shutil.rmtree(writer.url)
        pickle.loads(pickle.dumps(writer)).write(0, TEXT)
    assert not list(tmp_path.iterdir())


def test_a_flipped_bit_is_noticed(tmp_path):
    url = write_blocks(tmp_path / "out.zarr", [X], 30)
    chunk = tmp_path / "out.zarr/c/0/0"
    damaged = bytearray(chunk.read_bytes())
    damaged[100] ^= 1
    chunk.write_bytes(damaged)
    with pytest.raises(StorageError, match="checksum"):
        read(open_rows(url, "X"))


@pytest.mark.parametrize("ending", FORMATS)
def test_structured_blocks_become_named_columns(tmp_path, ending):
    table = np.zeros(10, [("label", TEXT.dtype), ("confidence", float), ("set", object)])
    table["label"], table["confidence"], table["set"] = np.roll(TEXT, 1), X[:10, 0], ["[1]", "[1, 2]"] * 5
    table["label"][2] = "plain"
    path = tmp_path / f"out.{ending}"
    if ending == "npy":
        with pytest.raises(InputError, match="cannot hold named columns"):
            write_blocks(path, [table], 10, dtype=table.dtype)
        return
    write_blocks(path, [table[:3], table[3:]], 10, dtype=table.dtype, ids=open_column(np.arange(10), "ids"))
    if ending == "zarr":
        found = {name: array[:] for name, array in zarr.open_group(path).arrays()}
    elif ending == "parquet":
        found = pd.read_parquet(path)
    else:
        separator = "," if ending == "csv" else "\t"
        found = pd.read_csv(path, sep=separator, keep_default_na=False, float_precision="round_trip")
    assert list(found["ids" if ending == "zarr" else "id"]) == list(range(10))
    for name in table.dtype.names:
        assert list(found[name]) == table[name].tolist()
