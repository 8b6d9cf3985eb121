"""The closed forms behind the built-in classifier, against refits and scikit-learn."""

from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from sklearn import linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sft_dask.classification.base_learners import class_means
from sft_dask.classification.discriminant import Discriminant, Precision, mapped_discriminant
from sft_dask.numerics.kernels import KernelFeatures, gaussian
from sft_dask.numerics.plain_maps import FactoredMap, plain_maps, scaled_procrustes
from sft_dask.numerics.ridge import RidgePath
from sft_dask.numerics.stacking import stacking_weights
from sft_dask.stats.classes import ClassMeans
from sft_dask.stats.moments import moments_of
from sft_dask.stats.sampling import Sample
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Labelled, Summary

tall_and_wide = pytest.mark.parametrize("width", [5, 70])


def labelled(width, n=40):
    rng = np.random.default_rng(width)
    y = np.arange(n) % 3 * (np.arange(n) > 8)
    X = rng.standard_normal((n, width)) + rng.standard_normal((3, width))[y]
    X -= X.mean(axis=0)
    classes = ClassMeans(np.arange(3), np.bincount(y), np.array([X[y == c].mean(axis=0) for c in range(3)]))
    return X, y, Summary(moments_of(X), Sample(np.arange(n), X, y), classes)


def unscaled(width):
    return Scale(np.zeros(width), np.ones(width))


def centred(scores):
    return scores - scores.mean(axis=-1, keepdims=True)


@tall_and_wide
@pytest.mark.parametrize("fixed", [False, True])
def test_left_out_ridge_predictions_equal_refits(width, fixed):
    X, y, _ = labelled(width)
    X, outputs = X + 3, np.eye(3)[y]
    fit = RidgePath(X).fit(outputs, np.array([0.5])) if fixed else RidgePath(X).fit(outputs)
    oracle = linear_model.Ridge(fit.penalty)
    np.testing.assert_allclose(X @ fit.weights + fit.bias, oracle.fit(X, outputs).predict(X), atol=1e-8)
    for row in (0, 17):
        oracle.fit(np.delete(X, row, 0), np.delete(outputs, row, 0))
        np.testing.assert_allclose(fit.left_out[row], oracle.predict(X[[row]])[0], atol=1e-8)


@tall_and_wide
def test_left_out_directions_equal_those_of_a_map_refitted_without_the_pair(width):
    X, _, summary = labelled(width)
    rng = np.random.default_rng(0)
    source, queries = X @ rng.standard_normal((width, 8)), rng.standard_normal((3, 8))
    precision, ridge = Precision(summary, unscaled(width), 0.5), RidgePath(source)
    fit, even = ridge.fit(X), np.full(3, 1 / 3)
    influence = centred(ridge.influence(queries, fit.penalty))
    held_out = class_means._left_out(precision, X, influence, X - fit.left_out)[1]
    means = linear_model.Ridge(fit.penalty).fit(source[1:], X[1:]).predict(queries)
    solved = precision(means := means - even @ means)
    np.testing.assert_allclose(held_out[0], solved @ X[0] / np.sqrt(np.vecdot(solved, means)), rtol=1e-5)


@tall_and_wide
def test_discriminant_scores_are_gaussian_log_likelihoods_and_leave_rows_out(width):
    X, y, summary = labelled(width)
    n, classes = len(X), summary.classes
    model = Discriminant(Precision(summary, unscaled(width), 0.3), classes.means, classes.counts)
    between = (classes.means.T * classes.counts) @ classes.means

    def scores(rows, labels):
        means = np.array([rows[labels == c].mean(axis=0) for c in range(3)])
        scatter = (rows - means[labels]).T @ (rows - means[labels])
        covariance = 0.7 * ((scatter + between) / (n - 1) - between / n) + 0.3 * np.eye(width)
        return centred(
            -np.einsum("kd,dk->k", X[0] - means, np.linalg.solve(covariance, (X[0] - means).T)) / 2
        )

    np.testing.assert_allclose(centred(model.scores(X)[0]), scores(X, y), atol=1e-8)
    np.testing.assert_allclose(centred(model.left_out_scores(X, y)[0]), scores(X[1:], y[1:]), atol=1e-8)


@tall_and_wide
def test_the_plain_classifier_and_the_benchmarks_peer_are_scikit_learns_lda(width, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from peers import ShrinkageLDA

    X, y, summary = labelled(12)
    mapping = np.random.default_rng(0).standard_normal((12, width))
    mapped = X @ mapping
    expected = (
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5).fit(mapped, y).decision_function(mapped)
    )
    peer = ShrinkageLDA(0.5).fit(mapped, y)
    whole = Labelled(summary.moments, summary.classes, X, y)
    basis = np.linalg.qr(mapping.T)[0]
    forms = [
        mapped_discriminant(known, unscaled(12), factored)
        for known in (whole, whole.thinned(20))
        for factored in (FactoredMap(mapping), FactoredMap(mapping @ basis, basis))
    ]
    for weights, bias in [*forms, (peer.weights, peer.bias)]:
        np.testing.assert_allclose(centred(mapped @ weights + bias), centred(expected), atol=1e-8)


def test_kernel_features_reproduce_the_kernel_even_with_repeated_rows():
    X = np.vstack([labelled(5)[0]] * 2)
    features = KernelFeatures(X)
    np.testing.assert_allclose(features(X) @ features(X).T, gaussian(X, X), atol=1e-3)
    weights = np.random.default_rng(0).standard_normal((len(X), 2))
    np.testing.assert_allclose(
        gaussian(X, X) @ features.landmark_weights(weights), features(X) @ weights, atol=1e-8
    )


def test_blending_recovers_the_scale_of_true_scores_and_ignores_noise():
    rng = np.random.default_rng(0)
    true, noise = 2 * rng.standard_normal((2, 4000, 4))
    labels = np.eye(4)[(true + rng.gumbel(size=true.shape)).argmax(axis=1)]
    weights = stacking_weights([true / 50, noise, np.ones_like(true)], labels)
    np.testing.assert_allclose(weights / [50, 1, 1], [1, 0, 0], atol=0.06)


def test_procrustes_is_scipys():
    source, target = np.random.default_rng(0).standard_normal((2, 60, 30))
    rotation, total = orthogonal_procrustes(source, target)
    found = scaled_procrustes(source.T @ source, source.T @ target)
    np.testing.assert_allclose(found, rotation * total / (source**2).sum(), atol=1e-10)


def test_plain_maps_are_the_same_in_the_span_of_few_pairs():
    source, target = np.random.default_rng(0).standard_normal((2, 8, 30))
    sums = source.T @ source, source.T @ target, 0.5, 8
    for thin, whole in zip(plain_maps(*sums, target), plain_maps(*sums, None), strict=True):
        assert thin.weights.shape == (30, 8)
        np.testing.assert_allclose(thin(np.eye(30)), whole.weights, atol=1e-10)
