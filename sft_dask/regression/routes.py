"""Routes to a linear model of the target's features that need no correspondence with the source's.

Each route gives its errors on held-out anchors. An anchor is a target row with a value: a pair that the
source's calibration has labelled, or a row that the user has.
"""

from collections.abc import Sequence

import numpy as np

from sft_dask.numerics.pca import eigenpairs
from sft_dask.regression.model_averaging import LinearFit, RidgeTrials, Trials
from sft_dask.regression.ridge_calibration import scalings
from sft_dask.stats.moments import Moments
from sft_dask.stats.values import Measured

ANCHOR_PENALTIES = np.logspace(-5, 2, 15)
MAP_PENALTIES = np.logspace(-3, 1, 5)
"""In units of the target's mean variance."""
POWERS = (-0.75, 0.5)
"""A direction's weight is expected to have the target's variance in that direction to these powers."""
MARGINAL = 0.5
"""The share of a score that comes from the marginal likelihood, which is steadier on a few anchors."""

Axes = list[tuple[np.ndarray, np.ndarray]]


def target_axes(moments: Moments) -> Axes:
    """Return the variances and directions of all the target's rows, under each scaling worth trying."""
    axes = []
    for view in scalings(moments):
        variances, directions = eigenpairs(view @ moments.covariance @ view, moments.count)
        axes.append((variances, view @ directions))
    return axes


def from_anchors(anchors: Measured, axes: Axes) -> list[LinearFit]:
    """Regress on the anchors alone. The unpaired rows say which directions are likely to matter."""
    paths = [
        RidgeTrials(anchors, directions * variances ** (power / 2))
        for variances, directions in axes
        for power in POWERS
    ]
    return [
        Trials.joined([path.trials(column, ANCHOR_PENALTIES, MARGINAL) for path in paths]).average()
        for column in range(anchors.values.shape[1])
    ]


def through_map(
    anchors: Measured, axes: Axes, covariance: np.ndarray, folds: Sequence[tuple[np.ndarray, np.ndarray]]
) -> list[LinearFit]:
    """Regress on the `covariance` of target features with the values, (d_t, k), that the map carries over.

    Each of `folds` marks some pairs, and has the covariance by a map that did not see them.
    The anchors set only a slope and an intercept.
    """
    fits: list[list[LinearFit]] = [[] for _ in anchors.values.T]
    centred = anchors.rows - anchors.rows.mean(axis=0)
    for variances, directions in axes:
        rows, whole = centred @ directions, directions.T @ covariance
        for penalty in MAP_PENALTIES:
            inverse = 1 / (variances + penalty * variances.sum() / len(directions))[:, None]
            held_out = rows @ (inverse * whole)  # no map saw the anchors that are not pairs
            for fold, carried in folds:
                held_out[fold] = rows[fold] @ (inverse * (directions.T @ carried))
            weights = directions @ (inverse * whole)
            for column, values in enumerate(anchors.values.T):
                points = Measured.of(held_out[:, [column]], values[:, None], anchors.samples)
                line = RidgeTrials(points, np.eye(1)).trials(0, np.array([0.1])).average()
                sloped = line.weights[0] * weights[:, column]
                bias = float(np.mean(values - anchors.rows @ sloped))
                fits[column].append(LinearFit(sloped, bias, line.errors))
    return [Trials.of(parts, samples=anchors.samples).average() for parts in fits]
