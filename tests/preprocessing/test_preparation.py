"""Streamed preparation matches scikit-learn's, for any blocks, and is stored as plain arrays."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, StandardScaler

from sft_dask.errors import InputError
from sft_dask.execution import spans
from sft_dask.io.inputs import open_rows
from sft_dask.io.options import Input
from sft_dask.numerics.row_blocks import dense
from sft_dask.preprocessing import svd
from sft_dask.preprocessing.preparation import Preparation, open_for
from sft_dask.preprocessing.spec import frozen, parse_steps

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.gamma(0.3, 1, (300, 5)) @ RNG.gamma(0.2, 2, (5, 80))).astype(float)
COUNTS[7] = COUNTS[:, 3] = 0
HOLED = np.where(RNG.random(COUNTS.shape) < 0.05, np.nan, COUNTS)


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch):
    monkeypatch.setattr(spans, "BLOCK_BYTES", 1000)


def prepared(spec, data):
    rows = open_for(spec, data, "X")
    return Preparation.fit_with_pairs(spec, [rows])[0].apply(rows).read(0, rows.n_rows)


def exact_svd(rank):
    return TruncatedSVD(rank, algorithm="arpack", random_state=0)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array, lambda x: da.from_array(x, (70, 30))])
@pytest.mark.parametrize(
    ("spec", "data", "oracle"),
    [
        ("impute", HOLED, SimpleImputer()),
        ("log1p", COUNTS, FunctionTransformer(np.log1p)),
        ("sqrt", COUNTS, FunctionTransformer(np.sqrt)),
        ("normalize", COUNTS, Normalizer()),
        ("tfidf", COUNTS, TfidfTransformer()),
        ("svd:4", COUNTS, exact_svd(4)),
        ("impute, tfidf, svd:6", HOLED, make_pipeline(SimpleImputer(), TfidfTransformer(), exact_svd(6))),
    ],
)
def test_steps_match_scikit_learn(spec, data, oracle, wrap):
    given = wrap(data.copy())
    result = prepared(spec, given)
    np.testing.assert_allclose(dense(result), dense(oracle.fit_transform(data)), atol=1e-9)
    assert sparse.issparse(result) == (sparse.issparse(given) and "svd" not in spec)
    np.testing.assert_array_equal(dense(given), data)


@pytest.mark.parametrize("exact_width", [10, 79])
def test_wide_svd_matches_too_and_reports_its_error(monkeypatch, exact_width):
    monkeypatch.setattr(svd, "EXACT_WIDTH", exact_width)
    rows = open_rows(sparse.csr_array(COUNTS), "X")
    preparation = Preparation.fit_with_pairs("svd:4", [rows])[0]
    oracle = exact_svd(4).fit(COUNTS)
    np.testing.assert_allclose(preparation.apply(rows).read(0, 300), oracle.transform(COUNTS), atol=1e-4)
    error = np.linalg.norm(COUNTS - oracle.inverse_transform(oracle.transform(COUNTS))) / np.linalg.norm(
        COUNTS
    )
    assert f"relative error {error:.3f}" in preparation.describe()


def test_a_million_sparse_columns():
    narrow = sparse.csr_array(COUNTS)
    wide = sparse.csr_array((narrow.data, narrow.indices * 12_000, narrow.indptr), shape=(300, 10**6))
    np.testing.assert_allclose(prepared("tfidf,svd:4", wide), prepared("tfidf,svd:4", narrow), atol=1e-9)


def test_directions_beyond_the_rank_are_zero():
    result = prepared("svd:5", COUNTS[:3])
    assert result[:, :3].any(axis=0).all()
    assert not result[:, 3:].any()


def test_several_inputs_on_workers_equal_one_in_memory(tmp_path, client, monkeypatch):
    monkeypatch.setattr(svd, "EXACT_WIDTH", 10)
    zarr.create_array(tmp_path / "x.zarr", data=HOLED[:200], chunks=(50, 80))
    inputs = [open_rows(tmp_path / "x.zarr", "X"), open_rows(HOLED[200:], "more")]
    result = (
        Preparation.fit_with_pairs("impute,tfidf,svd:4", inputs)[0]
        .apply(open_rows(HOLED, "all"))
        .read(0, 300)
    )
    np.testing.assert_allclose(result, prepared("impute,tfidf,svd:4", HOLED), atol=1e-5)


def test_state_is_json_and_plain_arrays():
    rows = open_rows(HOLED, "X")
    spec = "impute,sqrt,log1p,tfidf,svd:4,normalize"
    preparation = Preparation.fit_with_pairs(spec, [rows])[0]
    attrs, arrays = preparation.state()
    assert all(array.dtype.kind in "if" for array in arrays.values())
    restored = Preparation.from_state(json.loads(json.dumps(attrs)), arrays)
    np.testing.assert_array_equal(restored.apply(rows).read(0, 300), preparation.apply(rows).read(0, 300))
    assert restored.describe() == preparation.describe()
    assert (Preparation.output_width(spec, 80), Preparation.passes(spec, 80)) == (4, 4)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tfdif", "no step 'tfdif'"),
        ("svd", "as in svd:200"),
        ("svd:0", "as in svd:200"),
        ("log1p:2", "no step"),
        ("tfidf,impute", "impute must come before tfidf"),
        (3, "but got 3"),
        ([StandardScaler()], "not fitted"),
    ],
)
def test_bad_specs(spec, message):
    with pytest.raises(InputError, match=f"source_prepare.*{message}"):
        parse_steps(spec, "source_prepare")


@pytest.mark.parametrize(
    ("spec", "data", "message"),
    [
        ("tfidf", HOLED, "X contains NaN.*'impute'"),
        ("impute", np.where(np.isnan(HOLED), np.inf, HOLED), "X contains infinity"),
        ("impute,sqrt", HOLED - 2, "X: sqrt needs values of 0 or more, but column"),
        ("impute,log1p", HOLED - 2, "X: log1p needs"),
        ("tfidf", -COUNTS, "X: tfidf needs"),
        ("svd:81", COUNTS, "X: svd:81 asks for more features than the 80"),
        ("svd:2", 0 * COUNTS, "X: svd needs values that are not all zero"),
        (StandardScaler().fit(HOLED), HOLED, "X: StandardScaler gave NaN"),
        (StandardScaler().fit(HOLED), HOLED[:, 1:], "X has 79 features, but StandardScaler"),
    ],
)
def test_bad_values(spec, data, message):
    with pytest.raises(InputError, match=message):
        prepared(spec, data)


def test_transformers_mix_with_steps():
    scaler = StandardScaler(copy=False).fit(HOLED.copy())
    filled = SimpleImputer().fit_transform(scaler.transform(HOLED.copy()))
    pca = PCA(3, random_state=0).fit(filled)
    data = HOLED.copy()
    spec = clone(frozen([scaler, "impute", pca]), safe=False)
    np.testing.assert_allclose(prepared(spec, data), pca.transform(filled), atol=1e-9)
    np.testing.assert_array_equal(data, HOLED)
    with pytest.raises(InputError, match="StandardScaler, which cannot be saved without pickle"):
        Preparation.fit_with_pairs(spec, [open_rows(data, "X")])[0].check_storable()


@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: dd.from_pandas(frame, npartitions=3)])
def test_a_frame_of_categories_dates_and_text(wrap, threshold):
    frame = pd.DataFrame(
        {
            "colour": pd.Categorical(["red", "blue", "red"] * 50),
            "day": pd.date_range("2024-01-01", periods=150),
            "note": ["a fine day", "rain", "rain again"] * 50,
        }
    )
    columns = make_column_transformer(
        (OneHotEncoder(), ["colour"]),
        (FunctionTransformer(lambda days: days.apply(lambda day: day.dt.day_of_week)), ["day"]),
        (HashingVectorizer(n_features=16), "note"),
        sparse_threshold=threshold,
    ).fit(frame)
    spec = [columns, "svd:3"]
    table = Input(wrap(frame.assign(y=range(150)).iloc[:, ::-1]), label_column="y")
    rows = open_for(spec, table, "X")
    assert rows.labels.read(0, 3).tolist() == [0, 1, 2]
    np.testing.assert_allclose(
        prepared(spec, rows), exact_svd(3).fit_transform(columns.transform(frame)), atol=1e-8
    )
