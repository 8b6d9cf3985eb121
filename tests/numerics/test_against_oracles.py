"""Each numerical idea against scikit-learn or SciPy."""

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from sft_dask.numerics.clustering import group_means, microaggregate
from sft_dask.numerics.duplicates import distinct_rows, row_hashes
from sft_dask.numerics.kernels import BANDWIDTH, KernelFeatures
from sft_dask.numerics.neighbours import nearest_neighbours, unit_rows
from sft_dask.numerics.pca import principal_axes, scores_and_residuals
from sft_dask.numerics.plain_maps import procrustes
from sft_dask.numerics.resampling import split_folds
from sft_dask.numerics.ridge import RIDGE_PENALTIES, RidgePath, ridge_weights

SHAPES = [(60, 8), (20, 50)]


def draw(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape) * 0.6 ** np.arange(shape[1]).clip(max=9)


@pytest.mark.parametrize("shape", SHAPES)
def test_ridge(shape):
    rows = draw(shape)
    outputs = rows @ draw((shape[1], 3), 1) + 0.1 * draw((shape[0], 3), 2) + 5
    path = RidgePath(rows)
    fit, expected = path.fit(outputs), RidgeCV(path.unit * RIDGE_PENALTIES).fit(rows, outputs)
    assert fit.penalty == pytest.approx(expected.alpha_)
    np.testing.assert_allclose(rows @ fit.weights + fit.bias, expected.predict(rows), atol=1e-8)
    plain = Ridge(0.3, fit_intercept=False).fit(rows, outputs)
    np.testing.assert_allclose(ridge_weights(rows, outputs, 0.3), plain.coef_.T, atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [None, 3])
def test_principal_axes_and_residuals(shape, count):
    rows = draw(shape) - draw(shape).mean(axis=0)
    (squares, axes), expected = principal_axes(rows, count), PCA(3).fit(rows)
    np.testing.assert_allclose(squares[:3], expected.singular_values_**2, rtol=1e-4)
    scores, residuals = scores_and_residuals(rows, axes[:, :3])
    np.testing.assert_allclose(abs(scores), abs(expected.transform(rows)), atol=1e-3)
    left = rows - expected.inverse_transform(expected.transform(rows))
    np.testing.assert_allclose(residuals, (left**2).sum(axis=1), atol=1e-3)


@pytest.mark.parametrize(
    ("n_queries", "n_rows", "count"), [(1, 40, 5), (300, 2007, 11), (50, 30, 1), (4, 3, 3)]
)
def test_nearest_neighbours(n_queries, n_rows, count):
    queries, rows = draw((n_queries, 6)), draw((n_rows, 6), 1)
    distances, positions = NearestNeighbors(n_neighbors=count).fit(rows).kneighbors(queries)
    found = nearest_neighbours(queries, rows, count)
    np.testing.assert_array_equal(found[0], positions)
    np.testing.assert_allclose(found[1], distances**2, atol=1e-12)


def test_unit_rows_at_any_scale():
    rows = np.vstack([draw((5, 4)), np.zeros(4)])
    np.testing.assert_allclose(unit_rows(1e200 * rows), normalize(rows))


def test_procrustes():
    source, target = draw((40, 6)), draw((40, 6), 1)
    np.testing.assert_allclose(
        procrustes(source.T @ target), orthogonal_procrustes(source, target)[0], atol=1e-8
    )


def test_kernel_features_give_the_kernel_on_their_landmarks():
    features = KernelFeatures(rows := draw((30, 5)))(rows)
    np.testing.assert_allclose(features @ features.T, rbf_kernel(rows, gamma=1 / (10 * BANDWIDTH)), atol=2e-4)


def test_distinct_rows_are_numpys():
    rows = np.random.default_rng(0).integers(-1, 2, (200, 3)) * 0.1
    first = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    np.testing.assert_array_equal(distinct_rows(rows), first)
    np.testing.assert_array_equal(distinct_rows(rows, row_hashes(rows[:1])), first[1:])


def test_stratified_folds_share_each_stratum_evenly():
    strata = np.repeat([0, 1, 2], [30, 9, 3])
    folds = split_folds(42, 3, 0, strata)
    assert sorted(np.concatenate(folds)) == list(range(42))
    assert [np.bincount(strata[fold]).tolist() for fold in folds] == [[10, 3, 1]] * 3


@pytest.mark.parametrize("count", [4, 5, 9, 10, 333])
def test_no_group_has_under_five_distinct_rows(count):
    rows = np.repeat(draw((count, 3)), 6, axis=0)
    groups = microaggregate(rows, 1000)
    assert all(len(np.unique(rows[group], axis=0)) in range(5, 10) for group in groups)
    assert sum(map(len, groups)) == (count if count >= 5 else 0)


def test_group_means_find_clusters():
    centres = 20 * np.eye(4)
    rows = np.repeat(centres, [200, 50, 10, 6], axis=0) + draw((266, 4))
    np.testing.assert_allclose(group_means(rows, 4), centres, atol=1)
