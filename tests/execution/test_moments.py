import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream
from hypothesis import given
from hypothesis import strategies as st
from problems import as_zarr
from scipy import sparse

import sft_dask
from sft_dask import moments
from sft_dask.execution import passes, spans, summaries
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Pairs


def assert_moments(found, rows, atol=1e-10):
    rows = rows.astype(np.float64)
    assert found.count == len(rows)
    np.testing.assert_allclose(found.mean, rows.mean(axis=0), rtol=1e-12, atol=atol)
    np.testing.assert_allclose(found.covariance, np.atleast_2d(np.cov(rows.T)), rtol=0, atol=atol)
    np.testing.assert_array_equal(found.covariance, found.covariance.T)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(spans, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(passes, "TASK_BYTES", 2**14)


@given(st.integers(0, 10**6), st.integers(2, 400), st.integers(1, 12), st.integers(5, 90), st.integers(1, 12))
def test_any_chunking_gives_numpys_answer(seed, n, width, chunk_rows, chunk_columns):
    rows = 1e3 + np.random.default_rng(seed).standard_normal((n, width))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spans, "BLOCK_BYTES", 1)
        assert_moments(moments(rows), rows)
        assert_moments(moments(da.from_array(rows, chunks=(chunk_rows, chunk_columns))), rows)


@given(st.integers(0, 10**6), st.lists(st.integers(1, 30), min_size=3, max_size=3))
def test_merges_associate_and_equal_one_pass(seed, sizes):
    rng = np.random.default_rng(seed)
    parts = [rng.standard_normal((size, 4)) + 50 * number for number, size in enumerate(sizes)]
    a, b, c = map(moments, parts)
    for merged in ((a + b) + c, a + (b + c), moments(a, parts[1], c)):
        assert_moments(merged, np.vstack(parts))


@pytest.mark.parametrize(("offset", "unit"), [(1e4, 1), (0, 1e-25), (0, 1e25)])
def test_float32_products_stay_accurate(monkeypatch, offset, unit):
    monkeypatch.setattr(summaries, "SINGLE_PRECISION_WORK", 0)
    rows = (offset + unit * np.random.default_rng(0).standard_normal((20_000, 600))).astype(np.float32)
    rows[:, 3] = 0.1
    found = moments(rows)
    assert_moments(found, rows, atol=1e-5 * max(unit, unit**2))
    np.testing.assert_allclose(found.covariance[0, 0], rows[:, 0].astype(np.float64).var(ddof=1), rtol=1e-5)
    assert not found.covariance[3].any()


def test_one_outlier_beyond_float32s_square_is_summed_in_float64(monkeypatch):
    monkeypatch.setattr(summaries, "SINGLE_PRECISION_WORK", 0)
    rows = np.random.default_rng(0).standard_normal((1000, 3)).astype(np.float32)
    rows[1, 1] = 1e30
    np.testing.assert_allclose(moments(rows).covariance[1, 1], 1e57, rtol=1e-5)


def test_sparse_rows_with_a_filled_column_far_from_zero(small_blocks):
    rows = sparse.random_array((500, 700), density=0.02, rng=0).toarray()
    rows[:, 600] = 1e8 + np.random.default_rng(0).standard_normal(500)
    assert_moments(moments(sparse.csr_array(rows)), rows, atol=1e-7)


def test_tasks_do_not_multiply_with_chunks(tmp_path, client):
    rows = np.random.default_rng(0).standard_normal((70_000, 40))
    counts = []
    for chunk_rows in (10_000, 200):
        path = as_zarr(tmp_path / f"{chunk_rows}.zarr", rows, chunk_rows)
        with get_task_stream() as stream:
            assert_moments(moments(path), rows)
        counts.append(len(stream.data))
    assert 1 <= counts[0] <= 2
    assert 1 <= counts[1] <= 2


def test_persisted_and_derived_dask_arrays_on_workers(client, small_blocks):
    rows = np.random.default_rng(0).standard_normal((900, 5))
    lazy = da.from_array(rows, chunks=(70, 3)).persist()
    assert_moments(moments(lazy - lazy.mean(axis=0)), rows - rows.mean(axis=0))


def test_bands_give_the_whole_covariance(tmp_path, client, monkeypatch):
    monkeypatch.setattr(summaries, "covariance_bands", lambda *_: [(0, 64), (64, 640), (640, 700)])
    rows = np.random.default_rng(0).standard_normal((90, 700))
    assert_moments(moments(as_zarr(tmp_path / "wide.zarr", rows, 20)), rows)


def test_class_means_and_the_stratified_sample_do_not_depend_on_where_they_run(
    tmp_path, client, small_blocks
):
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((4000, 5)), rng.choice(["a", "bb"], 4000, p=[0.8, 0.2]).astype("U4")
    labels[[7, 3999]] = "rare"
    forms = [rows, da.from_array(rows, chunks=333), as_zarr(tmp_path / "rows.zarr", rows)]
    found = [summaries.summarise(open_rows(form, "X"), open_column(labels, "y"), 200) for form in forms]
    for summary in found:
        np.testing.assert_allclose(
            summary.classes.means, [rows[labels == c].mean(axis=0) for c in np.unique(labels)]
        )
        np.testing.assert_array_equal(summary.sample.index, found[0].sample.index)
        np.testing.assert_array_equal(summary.sample.rows, rows[summary.sample.index])
        np.testing.assert_array_equal(summary.sample.labels, labels[summary.sample.index])
    counts = np.unique(found[0].sample.labels, return_counts=True)[1]
    assert counts.tolist() == [*np.round(found[0].classes.counts[:2] / 20), 2]


def test_streamed_pairs_give_the_products_of_pairs_in_memory():
    rng = np.random.default_rng(0)
    source, target = 5 + rng.standard_normal((300, 4)), rng.standard_normal((300, 3)) - 2
    streamed = summaries.summarise_pairs(open_rows(source, "s"), open_rows(target, "t"), 50)
    assert (streamed.count, len(streamed.source)) == (300, 50)
    scales = Scale(rng.random(4), 1 + rng.random(4)), Scale(rng.random(3), 1 + rng.random(3))
    kept = ~np.isin(source[:, 0], streamed.source[:10, 0])
    for pairs, rows in ((streamed, slice(None)), (streamed.without(np.arange(10)), kept)):
        expected = Pairs(source[rows], target[rows]).products(*scales)
        for found, wanted in zip(pairs.products(*scales), expected, strict=True):
            np.testing.assert_allclose(found, wanted)


def test_stored_moments_take_new_rows_by_feature_name(tmp_path):
    import pandas as pd

    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((50, 3)), columns=["a", "b", "c"])
    sft_dask.save(moments(frame[:30]), tmp_path / "old.zarr")
    assert_moments(moments(tmp_path / "old.zarr", frame[30:][["c", "a", "b"]]), frame.to_numpy())
    with pytest.raises(ValueError, match="lacks the feature 'c'"):
        moments(tmp_path / "old.zarr", frame.rename(columns={"c": "d"}))


def test_a_bad_value_is_located_on_workers(tmp_path, client, small_blocks):
    rows = np.ones((900, 5))
    rows[777, 3] = np.inf
    for form in (as_zarr(tmp_path / "rows.zarr", rows), da.from_array(rows, chunks=50)):
        with pytest.raises(ValueError, match="data contains infinity at row 777, column 3"):
            moments(form)
