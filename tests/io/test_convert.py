"""Converting keeps values, types, names, labels and ids, and samples are seeded."""

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from typer.testing import CliRunner

from sft_dask.cli.main import app
from sft_dask.errors import DataWarning, InputError
from sft_dask.inputs.subsets import sample_rows
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.labels import missing_labels
from sft_dask.io.readers import base

X = np.random.default_rng(0).integers(0, 4, (100, 3))
Y = np.repeat(["007", "b", "c"], [79, 20, 1])


@pytest.fixture(autouse=True)
def many_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(base, "BLOCK_BYTES", 300)
    monkeypatch.setattr("sft_dask.io.writers.zarr_arrays.BLOCK_BYTES", 2048)


def run(command):
    return CliRunner().invoke(app, ["convert", *command.split()], catch_exceptions=False).stdout


def read(opened):
    return opened.read(0, opened.n_rows)


def test_a_table_keeps_everything():
    table = pd.DataFrame(X / 2, columns=list("abc")).assign(kind=Y, key=range(100), note="x")
    table.to_csv("t.csv", sep=";", decimal=",")
    said = run("t.csv --out t.zarr --label-column kind --id-column key --ignore-columns note")
    assert "100 rows of 3 features, with labels, with ids" in said
    rows = open_rows("t.zarr", "X")
    assert rows.feature_names == ("a", "b", "c")
    np.testing.assert_array_equal(read(rows), X / 2)
    assert read(rows.labels).tolist() == read(open_column("t.zarr", "y")).tolist() == Y.tolist()
    assert read(rows.ids).tolist() == list(range(100))


def test_column_chunks_become_row_chunks_of_the_same_type():
    zarr.create_array("in.zarr", data=X.astype("u1"), chunks=(100, 1))
    run("in.zarr --out out.zarr")
    out = zarr.open_array("out.zarr", mode="r")
    assert (out.dtype, out.chunks) == ("u1", (32, 3))
    np.testing.assert_array_equal(out[:], X)


def test_sparse_stays_sparse():
    sparse.save_npz("in.npz", sparse.csr_array(X))
    run("in.npz --out out.zarr")
    np.testing.assert_array_equal(read(open_rows("out.zarr", "X")).toarray(), X)


def test_missing_values_are_kept_for_imputation():
    np.save("in.npy", np.where(X == 0, np.nan, X))
    run("in.npy --out out.zarr")
    np.testing.assert_array_equal(np.isnan(zarr.open_array("out.zarr", mode="r")[:]), X == 0)


@pytest.mark.parametrize("labels", [Y, np.array(["007", "7"]), X[:, 0]])
def test_labels_alone(labels):
    pd.Series(labels, name="label").to_csv("y.csv", index=False)
    np.save("y.npy", labels)
    for name in ("y.csv", "y.npy"):
        run(f"{name} --out y.zarr --overwrite")
        assert read(open_column("y.zarr", "y")).tolist() == labels.tolist()


@pytest.mark.parametrize("labels", [Y, X[:, 0]])
def test_missing_labels_are_kept(labels):
    missing = np.arange(100) % 50 < 20
    pd.DataFrame({"a": X[:, 1] / 2, "kind": pd.Series(labels).mask(missing)}).to_csv("t.csv", index=False)
    run("t.csv --out t.zarr --label-column kind")
    found = open_column("t.zarr", "y")
    np.testing.assert_array_equal(missing_labels(found), missing)
    assert found.read(20, 50).tolist() == labels[20:50].tolist()


def test_ids_are_not_dropped_in_silence():
    pd.DataFrame(X / 2, columns=list("abc")).rename(index="cell{}".format).to_csv("t.csv")
    with pytest.warns(DataWarning, match="pass --id-column index"):
        run("t.csv --out t.zarr")
    run("t.csv --out t.zarr --id-column index --overwrite")
    assert read(open_rows("t.zarr", "X").ids)[7] == "cell7"


def test_bad_features_are_not_taken_for_labels():
    pd.DataFrame({"a": [1, "x"], "kind": ["p", "q"]}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="'a' is not numeric"):
        run("t.csv --out t.zarr --label-column kind")


def test_a_stratified_sample_keeps_shares_and_rare_classes():
    np.savez("in.npz", x=np.c_[np.arange(100), X], y=Y)
    run("in.npz --out out.zarr --label-column y --sample 20 --seed 3")
    rows = open_rows("out.zarr", "X")
    chosen = read(rows)[:, 0].astype(int)
    assert np.all(np.diff(chosen) > 0)
    assert read(rows.labels).tolist() == Y[chosen].tolist()
    assert np.unique(Y[chosen], return_counts=True)[1].tolist() == [15, 4, 1]


@pytest.mark.parametrize("labels", [None, open_column(Y, "y")])
def test_samples_depend_on_the_seed_and_not_on_the_blocks(monkeypatch, labels):
    rows = open_rows(np.c_[np.arange(100), X], "X")
    first = read(sample_rows(rows, 10, 0, labels))
    monkeypatch.setattr(base, "BLOCK_BYTES", 10**6)
    np.testing.assert_array_equal(read(sample_rows(rows, 10, 0, labels)), first)
    assert not np.array_equal(read(sample_rows(rows, 10, 1, labels)), first)
    assert sample_rows(rows, 500, 0, labels).n_rows == 100


def test_a_sample_too_small_for_the_classes():
    with pytest.raises(InputError, match="all 3 classes"):
        sample_rows(open_rows(X, "X"), 2, 0, open_column(Y, "y"))
