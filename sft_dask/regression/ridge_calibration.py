"""The source's built-in calibration: ridge regression, averaged over penalties and views of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d

from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.regression.model_averaging import LinearFit, RidgeTrials, Trials
from sft_dask.stats.moments import Moments
from sft_dask.stats.scaling import Scale
from sft_dask.stats.values import Measured

PENALTIES = np.logspace(-9.5, 2, 24)
"""Like all ridge penalties here, in units of the mean squared length of a centred row."""
EVEN_SPREADS = 1.5
"""Features whose spreads are within this ratio gain nothing from being standardised."""
SMOOTHING = 1 / 130
"""The share of the axis over which a derivative is smoothed."""


@dataclass(frozen=True)
class RidgeCalibration:
    """A linear model of one value in the source space, and how far each weight was free to move.

    Each row of `freedoms` is a ridge prior to consider: for each view, the rows' count over its penalty.
    """

    weights: np.ndarray  # (d_s,)
    views: Sequence[Block]
    freedoms: np.ndarray  # (trials, views)

    def penalties(self) -> list[np.ndarray]:
        """Return each trial's penalty on the weights, (d_s, d_s), on the scale of the rows' covariance."""
        priors = np.tensordot(self.freedoms, [dense(view @ view.T) for view in self.views], 1)
        # Derivatives alone leave a baseline no freedom at all.
        return [np.linalg.inv(prior + 1e-8 * np.diag(prior.diagonal())) for prior in priors]


def calibrate(measured: Measured, axis: np.ndarray | None) -> tuple[list[LinearFit], list[RidgeCalibration]]:
    """Fit each column of values. Spectra have an `axis`, and are also seen through their derivatives."""
    views = [*scalings(measured.moments), *(() if axis is None else derivatives(axis))]
    ridges, fits, calibrations = [RidgeTrials(measured, view) for view in views], [], []
    log_freedoms = np.log([measured.moments.count / ridge.path.unit / PENALTIES for ridge in ridges])
    for column in range(measured.values.shape[1]):
        trials = Trials.joined([ridge.trials(column, PENALTIES) for ridge in ridges])
        fits.append(trials.average())
        shares = trials.shares().reshape(len(views), -1) + 1e-100
        freedoms = shares.sum(axis=1) * np.exp(np.average(log_freedoms, axis=1, weights=shares))
        calibrations.append(RidgeCalibration(fits[-1].weights, views, freedoms[None]))
    return fits, calibrations


def scalings(moments: Moments) -> list[Block]:
    """Return the diagonal views worth trying: all features on one scale, and each standardised."""
    even, standard = (Scale.of(moments, scaling).divisor for scaling in ("global", "standard"))
    divisors = [even, standard] if standard.max() > EVEN_SPREADS * standard.min() else [even]
    return [sparse.diags_array(1 / divisor) for divisor in divisors]


def derivatives(axis: np.ndarray) -> list[np.ndarray]:
    """Return the matrices, (d, d), by which rows give their smoothed first and second derivatives."""
    ranks = axis.argsort().argsort()
    first = np.gradient(gaussian_filter1d(np.eye(len(axis)), SMOOTHING * len(axis), mode="nearest"), axis=1)
    return [matrix[np.ix_(ranks, ranks)] for matrix in (first, np.gradient(first, axis=1))]
