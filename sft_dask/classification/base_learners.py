"""A first classifier of target rows: several ways to carry the classes over, blended on held-out pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sft_dask.classification.discriminant import Precision
from sft_dask.classification.feature_space import FeatureSpace, Learner, combine
from sft_dask.classification.source_classifier import Boundaries, PseudoLabels
from sft_dask.numerics.ridge import Ridge
from sft_dask.numerics.stacking import stacking_weights, weighted
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import SufficientStatistics

SHRINKAGE = 0.9
EVENNESS = 0.3
ROTATION_FOLDS, ROTATED_PAIRS = 5, 500
"""A rotation is of most use with few pairs, and is dear with many."""


@dataclass(frozen=True)
class MappedVectors:
    """A vector for each class, taken through the map into the target: by all pairs, and without each fold."""

    vectors: np.ndarray
    folds: Sequence[tuple[np.ndarray, np.ndarray]]  # the positions of the held-out pairs, and the vectors


@dataclass(frozen=True)
class Classes:
    """What is known of the classes beside the pairs' labels. Means are None without unpaired source rows."""

    proportions: np.ndarray
    means: np.ndarray | None  # in the source's units
    mapped_means: MappedVectors | None  # in the target's units, less its mean
    mapped_boundaries: MappedVectors | None  # weights on the target's units


@dataclass(frozen=True)
class LinearScores:
    """(row - the target's mean) @ weights + bias, with each pair's scores as if it had been left out."""

    weights: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray


def stack(
    space: FeatureSpace, linear: Sequence[LinearScores], labels: np.ndarray, proportions: np.ndarray
) -> Learner:
    """Blend the linear members with a kernel one. `labels` are the source classifier's, for the pairs."""
    fit, prior = Ridge(space.features[space.paired]).fit(labels - labels.mean(axis=0)), np.log(proportions)
    held_out = [fit.left_out, *(learner.held_out for learner in linear)]
    shares = stacking_weights(held_out, labels, EVENNESS, prior)
    weights = weighted(shares[1:], [learner.weights for learner in linear]) * space.scale.divisor[:, None]
    bias = weighted(shares[1:], [learner.bias for learner in linear])
    total = combine([shares[0], 1], [space.nonlinear(fit.weights, fit.bias), space.linear(weights, bias)])
    return space.with_pairs_left_out(total, weighted(shares, held_out)).shifted(prior)


def linear_learners(
    sufficient: SufficientStatistics, classes: Classes, pseudo_labels: PseudoLabels, scaling: str
) -> list[LinearScores]:
    """Return the members of one scaling. Those of different scalings are independent of each other."""
    source, target = sufficient.scales(scaling)
    pairs = target.apply(sufficient.pairs.target)
    boundaries = pseudo_labels.boundaries_under(scaling)
    learners = [
        *_reverse_learners(
            boundaries.scale.apply(sufficient.pairs.source), pairs, classes, pseudo_labels, boundaries
        ),
        *_mean_learners(sufficient, source, target, classes, pseudo_labels.probabilities),
    ]
    return [LinearScores(m.weights / target.divisor[:, None], m.bias, m.held_out) for m in learners]


def map_learners(sufficient: SufficientStatistics, classes: Classes) -> list[LinearScores]:
    """The source's boundaries, as the map carries them over. They hold as far as it is a rotation."""
    if (mapped := classes.mapped_boundaries) is None:
        return []
    centre = sufficient.pairs.target.mean(axis=0)
    held_out = np.zeros((len(sufficient.pairs.target), len(mapped.vectors)))
    for held, vectors in mapped.folds:
        held_out[held] = (sufficient.pairs.target[held] - centre) @ vectors.T
    return [
        LinearScores(mapped.vectors.T, mapped.vectors @ (sufficient.target.moments.mean - centre), held_out)
    ]


def _reverse_learners(
    source: np.ndarray,
    target: np.ndarray,
    classes: Classes,
    pseudo_labels: PseudoLabels,
    boundaries: Boundaries,
) -> Iterator[LinearScores]:
    """These predict from a target row the scores that its source row would get."""
    ridge, odds = Ridge(target), np.log((pseudo_labels.probabilities + 1e-8) / classes.proportions)
    scores = source @ boundaries.weights + boundaries.bias - np.log(classes.proportions)
    for wanted in (odds, scores):
        fit = ridge.fit(wanted - wanted.mean(axis=1, keepdims=True))
        yield LinearScores(fit.weights, fit.bias, fit.left_out)
    if len(target) <= ROTATED_PAIRS:
        yield _rotated(source, target, boundaries.weights, scores)


def _rotated(source: np.ndarray, target: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> LinearScores:
    """Turn the source's `weights` by the Procrustes rotation, which is found within the span of the pairs."""
    source_basis, ours = np.linalg.qr((source - source.mean(axis=0)).T)
    target_basis, theirs = np.linalg.qr((target - target.mean(axis=0)).T)
    weights, bias = source_basis.T @ weights, scores.mean(axis=0)

    def turned(kept: np.ndarray) -> np.ndarray:
        cross = theirs[:, kept] @ ours[:, kept].T
        squares, vectors = np.linalg.eigh(cross.T @ cross)
        strong = squares > 1e-10 * squares[-1]
        vectors = vectors[:, strong]
        return cross @ ((vectors / np.sqrt(squares[strong])) @ (vectors.T @ weights))

    folds = np.random.default_rng(0).permutation(len(target)) % ROTATION_FOLDS
    held_out = np.zeros_like(scores)
    for fold in np.unique(folds):
        held_out[folds == fold] = theirs[:, folds == fold].T @ turned(folds != fold)
    gain = max(np.vdot(held_out, scores - bias), 0) / (np.vdot(held_out, held_out) + 1e-30)
    whole = gain * target_basis @ turned(folds >= 0)
    return LinearScores(whole, bias - target.mean(axis=0) @ whole, gain * held_out + bias)


def _mean_learners(
    sufficient: SufficientStatistics, source: Scale, target: Scale, classes: Classes, labels: np.ndarray
) -> Iterator[LinearScores]:
    """These score a row by its length along the direction of each class's mean."""
    pairs, proportions = target.apply(sufficient.pairs.target), classes.proportions
    centre = pairs.mean(axis=0)

    def learner(directions: np.ndarray, held_out: np.ndarray) -> LinearScores:
        # The target's own centre would move with its class proportions.
        bias = -directions @ centre
        return LinearScores(directions.T, bias, held_out + bias)

    # Averaging and regression both give the means as influence' @ pairs.
    averaging = (labels - labels.mean(axis=0)) / (labels.sum(axis=0) + 1e-3)
    deviations = (pairs - centre) * (len(pairs) / max(len(pairs) - 1, 1))
    precision = Precision(sufficient.target, target, SHRINKAGE)
    yield learner(*_left_out(precision, pairs, averaging, deviations))
    if classes.means is not None:
        ridge = Ridge(source.apply(sufficient.pairs.source))
        fit = ridge.fit(pairs)
        regression = ridge.influence(source.apply(classes.means), fit.penalty)
        regression -= (regression @ proportions)[:, None]
        yield learner(*_left_out(precision, pairs, regression, pairs - fit.left_out))
    if (mapped := classes.mapped_means) is not None:
        held_out = np.zeros_like(labels)
        for rows, means in mapped.folds:
            held_out[rows] = pairs[rows] @ _directions(precision, means / target.divisor, proportions).T
        yield learner(_directions(precision, mapped.vectors / target.divisor, proportions), held_out)


def _directions(precision: Precision, means: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Regression shrinks the means, some more than others, so only their directions are used."""
    means = means - proportions @ means
    solved = precision(means)
    return solved / _lengths(np.einsum("kd,kd->k", solved, means))[:, None]


def _left_out(
    precision: Precision, pairs: np.ndarray, influence: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the directions, and held-out scores: without pair i the means lose influence[i] residual[i]."""
    means = influence.T @ pairs
    solved, solved_residuals = precision(means), precision(residuals)
    squares = np.einsum("kd,kd->k", solved, means)
    dots = pairs @ solved.T - influence * np.einsum("nd,nd->n", pairs, solved_residuals)[:, None]
    residual_squares = np.einsum("nd,nd->n", residuals, solved_residuals)[:, None]
    left_out_squares = squares - 2 * influence * (residuals @ solved.T) + influence**2 * residual_squares
    return solved / _lengths(squares)[:, None], dots / _lengths(left_out_squares)


def _lengths(squares: np.ndarray) -> np.ndarray:
    """The floor keeps a mean that is only rounding from being given a direction."""
    return np.sqrt(np.maximum(squares, 0) + 1e-8)
