import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from problems import as_zarr
from scipy import sparse

from sft_dask import Input, InputError, pick_pairs
from sft_dask.cli.main import run
from sft_dask.pipeline import picking

SIZES = [400, 200, 100, 50, 30, 20]
GROUPS = np.repeat(np.arange(len(SIZES)), SIZES)
CENTRES = 10 * np.random.default_rng(0).normal(size=(len(SIZES), 8))
ROWS = CENTRES[GROUPS] + np.random.default_rng(1).normal(size=(len(GROUPS), 8))


def test_each_group_gives_one_typical_row():
    picked = pick_pairs(ROWS, 6)
    assert GROUPS[picked].tolist() == [0, 1, 2, 3, 4, 5]
    distances = np.linalg.norm(ROWS - CENTRES[GROUPS], axis=1)
    assert distances[picked].max() < np.quantile(distances, 0.3)


def test_new_rows_cover_what_the_earlier_ones_do_not():
    assert GROUPS[pick_pairs(ROWS, 3, already=[0, 450, 650])].tolist() == [3, 4, 5]


def test_outliers_are_not_picked_and_do_not_set_the_scale():
    wild = np.random.default_rng(2).normal(size=(12, 8)) * np.logspace(1.5, 9, 12)[:, None]
    picked = pick_pairs(np.vstack([ROWS, wild]), 20)
    assert picked.max() < len(ROWS)
    assert set(GROUPS[picked]) == set(GROUPS)


def test_a_feature_in_large_units_does_not_hide_the_others():
    noise = 1e6 * np.random.default_rng(2).normal(size=len(ROWS))
    assert set(GROUPS[pick_pairs(np.column_stack([ROWS, noise]), 20)]) == set(GROUPS)


def test_copies_are_picked_once():
    rows = np.tile(ROWS[::80], (5, 1))
    assert len(np.unique(rows[pick_pairs(rows, 8, already=[0, 1])], axis=0)) == 8
    with pytest.raises(InputError, match="only 8 distinct rows"):
        pick_pairs(rows, 9, already=[0, 1])


def test_every_row_can_be_picked():
    assert pick_pairs(ROWS[:7], 7).tolist() == list(range(7))
    assert pick_pairs(ROWS[:1], 1).tolist() == [0]


def test_chunks_and_workers_change_nothing(client, tmp_path, monkeypatch):
    monkeypatch.setattr(picking, "SAMPLE_ROWS", 300)
    expected = pick_pairs(ROWS, 9, already=[5, 799], random_state=3)
    for data in as_zarr(tmp_path / "rows.zarr", ROWS, 37), da.from_array(ROWS, chunks=(111, 3)):
        np.testing.assert_array_equal(pick_pairs(data, 9, already=[799, 5], random_state=3), expected)


def test_very_wide_sparse_rows():
    columns = np.random.default_rng(0).choice(10**6, 8, replace=False)
    narrow = sparse.csr_array(ROWS)
    wide = sparse.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), shape=(len(ROWS), 10**6))
    assert set(GROUPS[pick_pairs(wide, 6)]) == set(GROUPS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 0}, "count must be an integer of at least 1"),
        ({"count": 2.5}, "count must be an integer"),
        ({"count": 800, "already": [3]}, "only 799 rows that are not paired already"),
        ({"count": 2, "already": [800]}, "position 800"),
        ({"count": 2, "already": [-1]}, "position -1"),
        ({"count": 2, "already": [True, False]}, "whole numbers"),
        ({"count": 2, "already": ["a"]}, "data has none"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        pick_pairs(ROWS, **arguments)


@pytest.mark.parametrize("ids", [[f"s{row}" for row in range(800)], list(range(900, 100, -1)), None])
def test_the_command_extends_its_own_output(ids, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(ROWS).add_prefix("band ")
    (table if ids is None else table.assign(sample=ids)).to_csv("rows.csv", index=False)
    command = ["pick", "rows.csv", "--count", "3", *(["--id-column", "sample"] if ids else [])]
    assert run([*command, "--out", "first.csv"]) == 0
    assert run([*command, "--already", "first.csv", "--out", "more.csv"]) == 0
    first, more = pd.read_csv("first.csv"), pd.read_csv("more.csv")
    np.testing.assert_array_equal(more["row"], pick_pairs(ROWS, 3, already=first["row"]))
    first.iloc[:, 0].to_csv("list.txt", index=False, header=False)
    assert run([*command, "--already", "list.txt", "--out", "again.csv"]) == 0
    assert pd.read_csv("again.csv").equals(more)
    if ids:
        assert more["sample"].tolist() == [ids[row] for row in more["row"]]


def test_text_in_already_names_rows_by_id():
    data = Input(pd.DataFrame(ROWS).assign(id=[f"s{row}" for row in range(800)]), id_column="id")
    assert GROUPS[pick_pairs(data, 3, already=["s0", "s450", "s650"])].tolist() == [3, 4, 5]
    with pytest.raises(InputError, match="the id 'other', which is not in data"):
        pick_pairs(data, 3, already=["s0", "other"])


@pytest.mark.parametrize("out", ["first.csv", "first.parquet", "first.zarr"])
@pytest.mark.parametrize("first_has_ids", [False, True])
def test_the_positions_in_an_output_are_never_taken_for_ids(out, first_has_ids, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(ROWS).add_prefix("band ").assign(scan=range(800, 0, -1)).to_csv("rows.csv", index=False)
    command = ["pick", "rows.csv", "--count", "3"]
    assert run([*command, "--id-column" if first_has_ids else "--ignore-columns", "scan", "--out", out]) == 0
    assert run([*command, "--id-column", "scan", "--already", out, "--out", "more.csv"]) == 0
    expected = pick_pairs(ROWS, 3, already=pick_pairs(ROWS, 3))
    np.testing.assert_array_equal(pd.read_csv("more.csv")["row"], expected)


@pytest.mark.parametrize(("flags", "column"), [([], "id"), (["--id-column", "obs_names"], "obs_names")])
def test_cells_are_picked_with_their_barcodes(flags, column, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = anndata.AnnData(ROWS, pd.DataFrame(index=pd.Index([f"AC{row}" for row in range(800)], object)))
    cells.write_h5ad("cells.h5ad")
    assert run(["pick", "cells.h5ad", "--count", "3", *flags, "--out", "first.csv"]) == 0
    first = pd.read_csv("first.csv")
    assert first[column].tolist() == [f"AC{row}" for row in first["row"]]
    np.testing.assert_array_equal(
        pick_pairs(cells, 3, already=first[column]), pick_pairs(ROWS, 3, already=first["row"])
    )
