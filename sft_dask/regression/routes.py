"""Carry a linear calibration from the source to the target, by several routes.

Each route gives a linear model of the target's features, with its errors on held-out anchors.
An anchor is a target row with a value: a pair that the source's calibration has labelled, or a row that
the user has.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sft_dask.mapping.prior import Prior
from sft_dask.numerics.pca import eigenpairs, principal_axes
from sft_dask.numerics.resampling import split_folds
from sft_dask.numerics.ridge import RidgePath
from sft_dask.regression.model_averaging import LinearFit, RidgeTrials, Trials
from sft_dask.stats.moments import Moments
from sft_dask.stats.scaling import Scale
from sft_dask.stats.values import Measured

SOURCE_PENALTIES = np.logspace(-8.5, 2, 22)
ANCHOR_PENALTIES = np.logspace(-5, 2, 15)
"""Like all ridge penalties here, in units of the mean squared length of a centred row."""
CORRECTION_PENALTIES = np.array([1e9, 1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5])
CORRECTION_ODDS = np.array([1000.0, 1, 1, 1, 1, 1, 1])
"""The first penalty means no correction. Pairs reward copying the source's own errors, so it is favoured."""
FIRMNESS = (1e-3, 1e-1, 1e2)
"""Penalties to try for leaving the weights of a model whose own penalty is not known."""
MAP_PENALTIES = np.logspace(-3, 1, 5)
"""In units of the target's mean variance."""
POWERS = (-0.75, -0.25, 0.5)
"""A direction's weight is expected to have the target's variance in that direction to these powers."""
EVEN_SPREADS = 1.5
"""Features whose spreads are within this ratio gain nothing from being standardised."""
FEW_ANCHORS, MORE_FOLDS, FOLDS = 30, 8, 4
OWN_NOISE, LOCAL_NOISE, TYPICAL_PAIRS = 0.5, 0.4, 15
NOISE_REACH = 0.15
"""The share of the axis over which local noise stays correlated."""
MAX_UNSEEN = 1.5
"""The unseen noise may move a calibration's values by this many times the variance that the pairs show."""
ROUTE_ODDS = {"prior": 1e4, "slope": 30.0, "map": 1.0, "anchors": 1.0}
"""The routes that keep the source's weights have a head start. The others choose among many models on a few
anchors, and their held-out errors are now and then several times too small."""


@dataclass(frozen=True)
class RidgeCalibration:
    """A linear model of one value in the source space, and how firmly its rows hold each weight.

    `penalties` has a row for each ridge penalty to consider, with an entry for each feature.
    """

    weights: np.ndarray  # (d_s,)
    penalties: np.ndarray  # (trials, d_s)


@dataclass(frozen=True)
class MappedCovariance:
    """The covariance of the target's features with the values, (d_t, k), as a map carries it over.

    `folds` holds the positions of some pairs, and the covariance by a map that did not see them.
    """

    covariance: np.ndarray
    folds: Sequence[tuple[np.ndarray, np.ndarray]]


def calibrate(measured: Measured) -> tuple[list[LinearFit], list[RidgeCalibration]]:
    """Fit each column of values on the labelled source rows."""
    views = [1 / divisor for divisor in _divisors(measured.moments)]
    ridges = [RidgeTrials(measured, view) for view in views]
    penalties = np.concatenate(
        [np.outer(ridge.path.unit * SOURCE_PENALTIES, ridge.view**-2.0) for ridge in ridges]
    )
    fits, calibrations = [], []
    for column in range(measured.values.shape[1]):
        trials = Trials.joined([ridge.trials(column, SOURCE_PENALTIES) for ridge in ridges])
        fits.append(trials.average())
        calibrations.append(
            RidgeCalibration(fits[-1].weights, np.exp(trials.shares() @ np.log(penalties))[None])
        )
    return fits, calibrations


def adopt(weights: np.ndarray, moments: Moments) -> list[RidgeCalibration]:
    """Take the weights, (d_s, k), of a model that was fitted elsewhere, on rows like those of `moments`."""
    penalties = np.outer(FIRMNESS, np.full(len(weights), moments.covariance.trace() or 1.0))
    return [RidgeCalibration(column, penalties) for column in weights.T]


class TargetAxes:
    """The principal axes of all the target's rows, under each scaling worth trying."""

    def __init__(self, moments: Moments) -> None:
        self.scalings = []
        for divisor in _divisors(moments):
            covariance = moments.covariance / divisor / divisor[:, None]
            variances, directions = eigenpairs(covariance, moments.count)
            self.scalings.append((variances, directions / divisor[:, None]))


def from_anchors(anchors: Measured, axes: TargetAxes) -> list[LinearFit]:
    """Regress on the anchors alone. The unpaired rows say which directions are likely to matter."""
    columns = range(anchors.values.shape[1])
    trials: list[list[Trials]] = [[] for _ in columns]
    for variances, directions in axes.scalings:
        for power in POWERS:
            view = directions * variances ** (power / 2)
            path = RidgeTrials(anchors, view)
            for column in columns:
                trials[column].append(path.trials(column, ANCHOR_PENALTIES, marginal=0.5))
    return [Trials.joined(parts).average() for parts in trials]


def through_map(anchors: Measured, axes: TargetAxes, carried: MappedCovariance) -> list[LinearFit]:
    """Regress on the covariance that the map carries over. The anchors set only a slope and an intercept."""
    fits: list[list[LinearFit]] = [[] for _ in anchors.values.T]
    centred = anchors.rows - anchors.rows.mean(axis=0)
    for variances, directions in axes.scalings:
        rows, whole = centred @ directions, directions.T @ carried.covariance
        folds = [(fold, directions.T @ covariance) for fold, covariance in carried.folds]
        for penalty in MAP_PENALTIES:
            inverse = 1 / (variances + penalty * variances.sum() / len(directions))[:, None]
            held_out = rows @ (inverse * whole)  # no map saw the anchors that are not pairs
            for fold, covariance in folds:
                held_out[fold] = rows[fold] @ (inverse * covariance)
            weights = directions @ (inverse * whole)
            for column, values in enumerate(anchors.values.T):
                line = _line(held_out[:, column], values, anchors.samples, 0.1)
                sloped = line.weights[0] * weights[:, column]
                bias = float(np.mean(values - anchors.rows @ sloped))
                fits[column].append(LinearFit(sloped, bias, line.errors))
    return [Trials.of(parts, samples=anchors.samples).average() for parts in fits]


def through_prior(
    anchors: Measured,
    paired_source: np.ndarray,
    prior: Prior,
    calibrations: Sequence[RidgeCalibration],
    source: Moments,
) -> list[LinearFit]:
    """Refit each calibration to ignore how the pairs differ, then correct what it still misses.

    With the source's scatter S, the penalty L and the scatter N of the pairs' differences, the weights w
    become (S + L + N)^-1 (S + L) w. The first anchors are the target halves of `paired_source`.
    """
    shared, n_anchors = prior.source_shared(), len(anchors.rows)
    backward = prior.backward()[:, shared].multiply(1 / prior.gain[:, None]).tocsr()
    moved, divisor = anchors.rows @ backward, np.abs(prior.gain)
    differences = moved[: len(paired_source)] - paired_source[:, shared]
    scatter, nearness = (
        source.count * source.covariance[shared],
        prior.nearness(NOISE_REACH)[shared][:, shared],
    )

    def fitted(training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, (k, trials, d_t), and the biases, (k, trials), from these anchors."""
        rows, correction = anchors.rows[training], RidgePath(anchors.rows[training] / divisor)
        kept = correction.shrinkage(CORRECTION_PENALTIES)[0]
        paired, weights = training[training < len(differences)], []
        seen, unseen = _noise(differences[paired], len(np.unique(anchors.codes[paired])), nearness)
        for calibration, values in zip(calibrations, anchors.values[training].T, strict=True):
            # Smooth spectra need large weights that cancel, which a rough guess at the noise would forbid.
            own = calibration.weights[shared]
            share = min(1.0, MAX_UNSEEN * (own @ seen @ own) / (own @ unseen @ own or 1.0))
            stiffness = scatter[:, shared] + source.count * (seen + share * unseen)
            for penalty in calibration.penalties[:, shared]:
                pull = scatter @ calibration.weights + penalty * own
                base = np.linalg.solve(stiffness + np.diag(penalty), pull)
                missed = kept * ((values - moved[training] @ base) @ correction.basis)
                weights.append(backward @ base + correction.weights(missed.T).T / divisor)
        stacked = np.reshape(weights, (len(calibrations), -1, rows.shape[1]))
        return stacked, anchors.values[training].mean(axis=0)[:, None] - stacked @ rows.mean(axis=0)

    weights, biases = fitted(np.arange(n_anchors))
    errors = np.empty((*biases.shape, n_anchors))
    for held in split_folds(anchors.n_samples, MORE_FOLDS if anchors.n_samples <= FEW_ANCHORS else FOLDS, 0):
        fold = np.flatnonzero(np.isin(anchors.codes, held))
        of_fold = fitted(np.delete(np.arange(n_anchors), fold))
        errors[..., fold] = (
            of_fold[0] @ anchors.rows[fold].T + of_fold[1][..., None] - anchors.values[fold].T[:, None]
        )
    odds = np.resize(CORRECTION_ODDS, biases.shape[1])
    return [
        Trials.of([LinearFit(*fit) for fit in zip(*of_column, strict=True)], odds, anchors.samples).average()
        for of_column in zip(weights, biases, errors, strict=True)
    ]


def by_slope_and_bias(
    anchors: Measured, prior: Prior, calibrations: Sequence[RidgeCalibration]
) -> list[LinearFit]:
    """Keep each calibration as it is. Between instruments of one make, refitting it only adds noise."""
    fits = []
    for calibration, values in zip(calibrations, anchors.values.T, strict=True):
        weights = prior.backward() @ calibration.weights / prior.gain
        line = _line(anchors.rows @ weights, values, anchors.samples, 1e-9)
        fits.append(LinearFit(line.weights[0] * weights, line.bias, line.errors))
    return fits


def _line(predicted: np.ndarray, values: np.ndarray, samples: np.ndarray | None, penalty: float) -> LinearFit:
    line = RidgeTrials(Measured.of(predicted[:, None], values[:, None], samples), np.ones(1))
    return line.trials(0, np.array([penalty])).average()


def average_routes(routes: dict[str, LinearFit], samples: np.ndarray | None) -> LinearFit:
    odds = np.array([ROUTE_ODDS[name] for name in routes])
    return Trials.of(list(routes.values()), odds, samples).average()


def drift(misses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each column, as far as it stands out from its noise, and the share of it kept."""
    table = pd.DataFrame(misses)  # whose statistics skip gaps
    mean, noise = table.mean().fillna(0).to_numpy(), table.sem().to_numpy() ** 2
    kept = np.where(table.count() < 3, 0, np.maximum(1 - noise / np.where(mean != 0, mean**2, np.inf), 0))
    return kept * mean, kept


def _noise(differences: np.ndarray, count: int, nearness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariance of the differences that `count` samples show, and a guess at the rest of it.

    A few pairs show only a few of its directions. Two terms stand for the others, and fade as pairs are
    added: noise of each feature alone, and patterns that hold only among features near each other.
    """
    if count < 2:
        return np.zeros_like(nearness), np.zeros_like(nearness)
    squares, directions = principal_axes(differences - differences.mean(axis=0))
    patterns = directions * np.sqrt(squares / (len(differences) - 1))
    local, own = (patterns[:, largest:] for largest in (count // 7, count // 3))
    unseen = LOCAL_NOISE * (local @ local.T) * nearness + np.diag(OWN_NOISE * (own**2).sum(axis=1))
    return patterns @ patterns.T, min(TYPICAL_PAIRS / count, 1) * unseen


def _divisors(moments: Moments) -> list[np.ndarray]:
    even, standard = (Scale.of(moments, scaling).divisor for scaling in ("global", "standard"))
    return [even, standard] if standard.max() > EVEN_SPREADS * standard.min() else [even]
