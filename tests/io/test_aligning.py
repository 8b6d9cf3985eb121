"""Features line up by name, and rows by id."""

import pickle

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sft_dask.errors import DataWarning, InputError
from sft_dask.io.aligning import match_domain, match_features, match_labels, match_pairs
from sft_dask.io.ids import sample_groups
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.labels import missing_labels
from sft_dask.io.options import Input
from sft_dask.io.readers import base
from sft_dask.io.readers.taken import at_most, join_rows, take_rows
from sft_dask.numerics.row_blocks import dense

FRAME = pd.DataFrame(np.arange(12.0).reshape(4, 3), columns=list("abc"))


def read(opened):
    return dense(opened.read(0, opened.n_rows)).tolist()


def keyed(ids, name):
    return open_rows(Input(pd.DataFrame({"key": ids, "x": np.array(ids, float)}), id_column="key"), name)


def test_features_are_reordered_by_name():
    rows = match_features(open_rows(FRAME[["c", "a", "b"]], "X"), list("abc"), 3, "the model")
    assert read(pickle.loads(pickle.dumps(rows))) == FRAME.to_numpy().tolist()


def test_names_hold_a_domain_together_when_its_first_input_has_none():
    inputs = FRAME.to_numpy(), FRAME, FRAME[["b", "c", "a"]]
    for rows in match_domain(*(open_rows(data, "X") for data in inputs)):
        assert read(rows) == FRAME.to_numpy().tolist()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.rename(columns={"b": "B"}), "X are not those of the model: it lacks 'b', and it adds 'B'"),
        (FRAME.assign(d=1), "it adds 'd'"),
        (FRAME[["a", "b", "c", "a"]], "X repeats the feature 'a'"),
        (np.ones((2, 4)), "X has 4 features, but the model is expecting 3"),
    ],
)
def test_other_features_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        match_features(open_rows(data, "X"), list("abc"), 3, "the model")


def test_svmlight_files_agree_on_their_columns(tmp_path):
    (tmp_path / "full").write_text("1 0:5 3:7\n")
    (tmp_path / "short").write_text("1 1:2 2:4\n")
    full, short = (open_rows(tmp_path / name, name) for name in ("full", "short"))
    assert [read(rows) for rows in match_domain(short, full)] == [[[0, 2, 4, 0]], [[5, 0, 0, 7]]]
    with pytest.raises(InputError, match="--index-base"):
        match_features(short, None, 4, "the model")
    short = open_rows(Input(tmp_path / "short", index_base=1), "short")
    assert read(match_features(short, None, 4, "the model")) == [[2, 4, 0, 0]]


def test_pairs_are_matched_by_id_whether_numbers_or_text():
    source, target = match_pairs(keyed([3, 1, 2], "source"), keyed(["1", "2", "3"], "target"))
    assert read(source) == read(target) == [[3], [1], [2]]


def test_rows_without_a_partner_are_left_out_with_a_warning():
    with pytest.warns(DataWarning) as caught:
        source, target = match_pairs(keyed([3, 9, 2], "source"), keyed([1, 2, 3, 4], "target"))
    assert read(source) == read(target) == [[3], [2]]
    assert [str(warning.message)[:16] for warning in caught] == ["1 rows of source", "2 rows of target"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (keyed([7, 8], "target"), "no id in common"),
        (open_rows(FRAME, "target"), "source has 2 rows, but target has 4"),
    ],
)
def test_pairs_that_cannot_be_matched(target, message):
    with pytest.raises(InputError, match=message):
        match_pairs(keyed([1, 2], "source"), target)


def test_ids_on_one_side_only():
    with pytest.warns(DataWarning, match="only source has ids"):
        match_pairs(keyed([4, 3, 2, 1], "source"), open_rows(FRAME, "target"))


def test_labels_are_matched_by_id():
    table = pd.DataFrame({"key": [1, 2, 3], "y": ["one", "two", "three"]})
    labels = open_column(Input(table, id_column="key"), "y")
    assert read(match_labels(keyed([3, 1, 3], "X"), labels)) == ["three", "one", "three"]
    assert missing_labels(match_labels(keyed([3, 5], "X"), labels)).tolist() == [False, True]
    with pytest.raises(InputError, match="no id in common"):
        match_labels(keyed([4, 5], "X"), labels)
    with pytest.raises(InputError, match="X has 4 rows, but y has 3"):
        match_labels(open_rows(FRAME, "X"), labels)


def test_the_header_of_an_unnamed_series_is_not_a_label(tmp_path):
    pd.Series([2, 0, 1, 0]).to_csv(tmp_path / "y.csv", index=False)
    with pytest.warns(DataWarning, match="header"):
        assert read(match_labels(open_rows(FRAME, "X"), open_column(tmp_path / "y.csv", "y"))) == [2, 0, 1, 0]


@given(st.lists(st.integers(0, 49), min_size=4), st.sampled_from([np.asarray, sparse.csr_array]))
def test_rows_in_any_order_from_many_blocks(order, wrap):
    values = np.arange(150.0).reshape(50, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "BLOCK_BYTES", 200)
        rows = take_rows(open_rows(wrap(values), "X"), np.array(order), "taken")
        np.testing.assert_array_equal(dense(rows.read(2, len(order))), values[order[2:]])


@given(st.integers(1, 100), st.integers(0, 100), st.integers(1, 100))
def test_stretches_of_joined_inputs(count, start, size):
    values = np.arange(101)[:, None]
    joined = join_rows(open_rows(values[:40], "a"), open_rows(sparse.csr_array(values[40:]), "b"))
    assert joined.read(start, start + size).tolist() == values[start : start + size].tolist()
    rows, start = at_most(joined, count), start % count
    kept = read(rows)
    assert len(kept) == count and np.all(np.diff(kept, axis=0) > 0) and kept[-1] == [100]
    assert rows.read(start, start + size).tolist() == kept[start : start + size]


def indexed(index, name, wrap=lambda frame: frame):
    return open_rows(wrap(pd.DataFrame({"x": [float(str(key)[-1]) for key in index]}, index)), name)


def through(path, write):
    return lambda frame: write(frame, path) or path


@pytest.mark.parametrize("form", ["frame", "dask", "csv", "parquet", "anndata", "xarray"])
def test_ids_that_the_data_holds_line_up_pairs_and_labels(tmp_path, form):
    def wrap(name):
        return {
            "frame": lambda frame: frame,
            "dask": lambda frame: dd.from_pandas(frame, npartitions=2, sort=False),
            "csv": through(tmp_path / name, pd.DataFrame.to_csv),
            "parquet": through(tmp_path / name, pd.DataFrame.to_parquet),
            "anndata": anndata.AnnData,
            "xarray": xr.DataArray,
        }[form]

    ours, theirs = (
        indexed(["c3", "c1", "c2"], "source", wrap("a")),
        indexed(["c1", "c2", "c3"], "target", wrap("b")),
    )
    assert [read(rows) for rows in match_pairs(ours, theirs)] == 2 * [[[3], [1], [2]]]
    assert read(match_labels(ours, open_column(pd.Series([1, 2, 3], ["c1", "c2", "c3"]), "y"))) == [3, 1, 2]
    assert ours.ids is None  # so outputs keep their columns


def test_different_ids_leave_rows_in_place_with_a_warning():
    source, target = indexed(["a1", "a2", "a3"], "source"), indexed(["b3", "b2", "b1"], "target")
    with pytest.warns(DataWarning, match="different ids"):
        assert match_pairs(source, target) == (source, target)


def test_the_same_row_numbers_in_another_order():
    source = indexed([2, 0, 1], "source")
    with pytest.warns(DataWarning, match="go by it"):
        assert read(match_pairs(source, indexed([0, 1, 2], "target"))[1]) == [[2], [0], [1]]
    with pytest.warns(DataWarning, match="go by it"):
        assert read(match_labels(source, open_column(pd.Series([1, 2, 0], [1, 2, 0]), "y"))) == [2, 0, 1]
    with pytest.raises(InputError, match=r"--id-column index.*to_numpy"):
        match_labels(source, open_column(pd.Series([0, 1, 2]), "y"))


def test_barcodes_match_with_and_without_their_suffix():
    ours, theirs = (
        pd.DataFrame({"x": x}, ids) for x, ids in (([1, 2], ["AC-1", "GT-1"]), ([2, 1], ["GT", "AC"]))
    )
    assert read(match_pairs(open_rows(ours, "source"), open_rows(theirs, "target"))[1]) == [[1], [2]]


def scans(ids):
    return open_rows(pd.DataFrame({"sample": list(ids), "x": range(len(ids))}), "X")


def test_scans_meet_in_turn_and_none_is_lost():
    source, target = match_pairs(scans("aaabc"), scans("bbacab"))
    assert np.hstack([read(source), read(target)]).tolist() == [
        [0, 2],
        [1, 4],
        [2, 2],
        [3, 0],
        [3, 1],
        [3, 5],
        [4, 3],
    ]
    assert sample_groups(source).tolist() == sample_groups(target).tolist() == [0, 0, 0, 1, 1, 1, 2]


def test_what_does_not_group_rows():
    assert sample_groups(scans("abc")) is sample_groups(scans("ab" * 30)) is None
    assert sample_groups(open_rows(pd.concat([FRAME, FRAME]), "X")) is None
    assert sample_groups(scans(["a", "", "", "a"])).tolist() == [0, 1, 2, 0]


def test_a_label_goes_to_every_scan_of_its_sample():
    def labels(ids, values):
        return open_column(pd.DataFrame({"sample": list(ids), "y": values}), "y")

    assert read(match_labels(scans("abab"), labels("ba", [2, 1]))) == [1, 2, 1, 2]
    assert read(match_labels(scans("abab"), labels("bbba", [2, 2, 2, 1]))) == [1, 2, 1, 2]
    assert read(match_labels(scans("abab"), labels("bba", [2, 3, 1]))) == [1, 2, 1, 3]
    with pytest.raises(InputError, match="repeats the id 'b' with different labels"):
        match_labels(scans("ab"), labels("bba", [2, 3, 1]))


@pytest.mark.parametrize(
    ("labels", "marks", "missing"),
    [
        ([-1, 0, 1, 2], None, [0]),
        ([1.0, -1.0, 2.0, np.nan], None, [1, 3]),
        (["cat", -1, "dog", "NA"], None, [1, 3]),
        (np.array(["Na", "None", "n/a", "K"], "S"), None, [2]),
        ([-1, 1, 1, -1], None, []),
        ([-2, -1, 0, 1], None, []),
        ([-1, 0, 1, 1], (), []),
        ([-1, 0, 1, 1], -1, [0]),
        (["a", "unknown", "NA", "b"], "unknown", [1]),
    ],
)
def test_marks_of_unlabelled_rows(labels, marks, missing):
    found = missing_labels(
        match_labels(open_rows(FRAME, "X"), open_column(Input(labels, missing_labels=marks), "y"))
    )
    assert ([] if found is None else np.flatnonzero(found).tolist()) == missing


@pytest.mark.parametrize("labels", [[-1, 0, 1, 1], ["EU", "NA", "AS", "EU"]])
def test_a_mark_that_may_be_a_class_is_refused(labels):
    with pytest.raises(InputError, match=r"--missing-labels none.*--missing-labels="):
        match_labels(open_rows(FRAME, "X"), open_column(labels, "y"))


def test_unrelated_row_numbers_mean_nothing():
    source, target = indexed([5, 0, 7], "source"), indexed([0, 1, 2], "target")
    assert match_pairs(source, target) == (source, target)


def test_large_ids_stay_exact_in_any_type():
    ids = 2**62 + np.arange(3)
    first = open_rows(pd.DataFrame({"x": [0, 1, 2]}, pd.Index(ids, name="key")), "source")
    for dtype in (">i8", "u8", "U19", "S19"):
        table = xr.Dataset({"X": (("row", "x"), [[2], [1], [0]]), "key": ("row", ids[::-1].astype(dtype))})
        assert read(match_pairs(first, open_rows(Input(table, id_column="key"), "target"))[1]) == read(first)


def test_times_are_compared_as_dates_and_not_as_each_file_counts_them(tmp_path):
    for name, days in (("source", [1, 2, 3, 4]), ("target", [2, 3, 4])):
        times = pd.to_datetime([f"2020-01-0{day}" for day in days])
        xr.DataArray(np.c_[days], {"time": times}, ("time", "x"), "X").to_netcdf(tmp_path / name)
    with pytest.warns(DataWarning, match="no partner.*2020-01-01"):
        paired = match_pairs(*(open_rows(tmp_path / name, name) for name in ("source", "target")))
    assert [read(rows) for rows in paired] == 2 * [[[2], [3], [4]]]


def test_coordinates_that_only_count_do_not_excuse_a_lost_row():
    inputs = [xr.DataArray(np.ones((n, 1)), {"row": range(n)}, ("row", "x")) for n in (4, 3)]
    with pytest.raises(InputError, match="has 4 rows, but"):
        match_pairs(*(open_rows(data, "X") for data in inputs))


@pytest.mark.parametrize("stored", [(True, True), (True, False)])
def test_every_level_of_an_index_counts(tmp_path, stored):
    table = pd.DataFrame(
        {"x": np.arange(4.0)}, pd.MultiIndex.from_product([["p", "q"], [1, 2]], names=["plate", "well"])
    )
    sides = [
        open_rows(through(tmp_path / name, pd.DataFrame.to_parquet)(frame) if in_file else frame, name)
        for frame, name, in_file in zip((table, table.iloc[[1, 0, 3, 2]]), "ab", stored, strict=True)
    ]
    assert [read(rows) for rows in match_pairs(*sides)] == 2 * [[[0], [1], [2], [3]]]


@pytest.mark.parametrize(("name", "attrs"), [("sample_id", {}), ("station", {"cf_role": "timeseries_id"})])
def test_the_ids_are_found_among_several_coordinates(tmp_path, name, attrs):
    def side(order, path):
        coordinates = {name: ("row", np.array(list("abc"))[order], attrs), "depth": ("row", [5.0, 5.0, 5.0])}
        xr.DataArray(np.array(order, float)[:, None], coordinates, ("row", "x"), "X").to_netcdf(path)
        return open_rows(path, path.name)

    sides = match_pairs(side([2, 0, 1], tmp_path / "a.nc"), side([0, 1, 2], tmp_path / "b.nc"))
    assert [read(rows) for rows in sides] == 2 * [[[2], [0], [1]]]
