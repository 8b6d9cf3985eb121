"""A first classifier of target rows: several ways to carry the classes over, blended on held-out pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from sft_dask.core.classes import ClassMeans
from sft_dask.core.scaling import Scale
from sft_dask.core.summary import Evidence
from sft_dask.transfer.blending import blend
from sft_dask.transfer.discriminant import Precision
from sft_dask.transfer.kernels import KernelFeatures, Ridge, spread
from sft_dask.transfer.repeats import copies_among
from sft_dask.transfer.space import Member, Space, combine

SHRINKAGES = (0.5, 0.97)
EVENNESS = 0.3
PROBE_PAIRS = 500
TEMPER = 3.0
"""Divides the log-likelihoods, since left-out scores are not independent."""


@dataclass(frozen=True)
class MappedMeans:
    """Class means mapped into the target's units, less its mean: from all pairs, and without each fold."""

    means: np.ndarray
    folds: Sequence[tuple[np.ndarray, np.ndarray]]  # the positions of the held-out pairs, and the means


def target_space(evidence: Evidence, labels: np.ndarray, scalings: Sequence[str]) -> Space:
    """Mix the scalings' distances, each by how well near pairs share `labels` under it."""
    probe = spread(len(labels), PROBE_PAIRS)
    scales = [Scale.of(evidence.target.moments, scaling) for scaling in scalings]
    likelihoods = []
    for scale in scales:
        rows = scale.apply(evidence.pairs.target[probe])
        scores = Ridge(KernelFeatures(rows)(rows)).fit(labels[probe]).left_out
        scores *= blend([scores], labels[probe])[0]
        likelihoods.append(np.vdot(labels[probe], log_softmax(scores, axis=1)))
    shares = softmax(np.array(likelihoods) / TEMPER)
    divisor = sum(share / scale.divisor**2 for share, scale in zip(shares, scales, strict=True)) ** -0.5
    return Space(
        Scale(scales[0].offset, divisor), _unpaired_rows(evidence), evidence.pairs.target, labels.shape[1]
    )


def _unpaired_rows(evidence: Evidence) -> np.ndarray:
    """A pair that is also a target row would hand its own label back to itself."""
    sample, paired = evidence.target.sample, evidence.pairs.target
    if sample is None:
        return paired[:0]
    seen = {row.tobytes() for row in paired.astype(sample.rows.dtype)}
    rows = sample.rows[[row.tobytes() not in seen for row in sample.rows]]
    copies = copies_among(rows, paired)
    # A few rows are close to a pair by nature, and hardly flatter the verdict.
    return rows[~copies] if copies.sum() >= len(paired) / 10 else rows


def distil(
    evidence: Evidence,
    classes: ClassMeans,
    space: Space,
    labels: np.ndarray,
    mapped: MappedMeans | None,
    scalings: Sequence[str],
) -> Member:
    """Return the blend. `labels` are the source classifier's probabilities for the pairs."""
    members = [_kernel_member(space, labels)]
    for scaling in scalings:
        members += _linear_members(evidence, classes, space, labels, mapped, scaling)
    prior = np.log(classes.counts / classes.counts.sum())
    weights = blend([member.held_out for member in members], labels, EVENNESS, prior)
    return combine(weights, members).shifted(prior)


def _kernel_member(space: Space, labels: np.ndarray) -> Member:
    fit = Ridge(space.features[space.n_target :]).fit(labels - labels.mean(axis=0))
    on_target = space.features[: space.n_target] @ fit.weights + fit.bias
    return space.nonlinear(fit.weights, fit.bias, on_target, fit.left_out)


def _linear_members(
    evidence: Evidence,
    classes: ClassMeans,
    space: Space,
    labels: np.ndarray,
    mapped: MappedMeans | None,
    scaling: str,
) -> Iterator[Member]:
    """Most of these score a row by its length along the direction of each class's mean."""
    proportions = classes.counts / classes.counts.sum()
    source, target = evidence.scales(scaling)
    pairs = target.apply(evidence.pairs.target)

    # Regression and averaging both give the means as influence' @ pairs.
    ridge = Ridge(source.apply(evidence.pairs.source))
    fit = ridge.fit(pairs)
    regression = ridge.influence(source.apply(classes.means), fit.penalty)
    regression -= (regression @ proportions)[:, None]
    averaging = (labels - labels.mean(axis=0)) / (labels.sum(axis=0) + 1e-3)
    deviations = (pairs - pairs.mean(axis=0)) * (len(pairs) / max(len(pairs) - 1, 1))

    def member(directions: np.ndarray, held_out: np.ndarray) -> Member:
        weights = (directions * (space.scale.divisor / target.divisor)).T
        return space.linear(weights, np.zeros(len(directions)), held_out)

    # The reverse direction. Unlike the others it does not take the target's centre for the source's.
    odds = np.log((labels + 1e-8) / proportions)
    back = Ridge(pairs).fit(odds - odds.mean(axis=1, keepdims=True))
    yield member(back.weights.T, back.left_out - back.bias).shifted(back.bias)

    for shrinkage in SHRINKAGES:
        precision = Precision(evidence.target, target, shrinkage)
        yield member(*_left_out(precision, pairs, regression, pairs - fit.left_out))
        if shrinkage == SHRINKAGES[-1]:
            yield member(*_left_out(precision, pairs, averaging, deviations))
        if mapped is not None:
            held_out = np.zeros_like(labels)
            for rows, means in mapped.folds:
                held_out[rows] = pairs[rows] @ _directions(precision, means / target.divisor, proportions).T
            yield member(_directions(precision, mapped.means / target.divisor, proportions), held_out)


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
