"""Align instruments whose features correspond, and refit the calibration to ignore what still differs."""

from collections.abc import Sequence

import numpy as np

from sft_dask.mapping.prior import Prior
from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.resampling import split_folds
from sft_dask.regression.model_averaging import LinearFit, Trials
from sft_dask.regression.ridge_calibration import RidgeCalibration, derivatives
from sft_dask.stats.values import Measured

FEW_ANCHORS, MORE_FOLDS, FOLDS = 30, 8, 4
ODDS = {"mean difference": 0.3, "gain and shift": 1.0, "own gains": 0.3}
"""Between instruments that differ by an offset alone, aligning and refitting only add noise."""
LOCAL_NOISE = 6.0
"""Over the number of pairs, this is the weight of the noise that they do not show."""
NOISE_REACH = 0.15
"""The share of the axis over which local noise stays correlated."""
MAX_UNSEEN = 0.3
"""The unseen noise may move a calibration's values by this share of the variance that the pairs show."""


class Alignment:
    """Moves target rows to the source's, by a gain and a shift along the axis or by a gain for each feature.

    `patterns`, (d, r), are the principal axes of what then still differs in these pairs of `count` samples.
    """

    def __init__(
        self, kind: str, source: np.ndarray, target: np.ndarray, count: int, slopes: Sequence[np.ndarray]
    ) -> None:
        self.count, self.first, self.shift = count, slopes[0], 0.0
        source, target = (side - side.sum(axis=0) / max(len(side), 1) for side in (source, target))
        if kind == "own gains":
            self.gain = _ratio(np.linalg.norm(source, axis=0), np.linalg.norm(target, axis=0))
        else:
            # Second derivatives have no baseline. The pairs' means, unlike either side, give no bias to zero.
            gaps, middle = (source - target) @ slopes[1], (source + target) / 2
            weights = _ratio(1.0, np.linalg.norm(gaps, axis=0))
            terms = [(rows @ slopes[1] * weights).ravel() for rows in (middle, middle @ self.first)]
            log_gain, self.shift = np.linalg.lstsq(np.column_stack(terms), (gaps * weights).ravel())[0]
            self.gain = np.exp(log_gain)
        squares, directions = principal_axes(source - self.gain * self._shifted(target, self.first))
        self.patterns = directions * np.sqrt(squares / max(len(source) - 1, 1))

    def refitted(
        self, stiffness: np.ndarray, pull: np.ndarray, weights: np.ndarray, nearness: np.ndarray
    ) -> np.ndarray:
        """Return the target's weights. On aligned rows, they solve (stiffness + noise) w = pull.

        A few pairs show only a few directions of the noise. Their lesser patterns stand for the others, when
        each is taken to hold only among features near each other.
        """
        local = self.patterns[:, self.count // 7 :]
        unseen = local @ local.T * nearness
        # Smooth spectra need large weights that cancel, which a rough guess at the noise would forbid.
        limit = MAX_UNSEEN * np.sum((weights @ self.patterns) ** 2) / (weights @ unseen @ weights or 1.0)
        unseen *= min(LOCAL_NOISE / max(self.count, 1), limit)
        refitted = np.linalg.solve(stiffness + self.patterns @ self.patterns.T + unseen, pull)
        return self._shifted(self.gain * refitted, self.first.T)

    def _shifted(self, rows: np.ndarray, first: np.ndarray) -> np.ndarray:
        step = self.shift * (rows @ first)
        return rows + step + self.shift / 2 * (step @ first)


def through_prior(
    anchors: Measured,
    paired_source: np.ndarray,
    prior: Prior,
    calibrations: Sequence[RidgeCalibration],
    covariance: np.ndarray,
) -> list[LinearFit]:
    """Refit each calibration to ignore how the aligned pairs differ.

    With the source's `covariance` S, the penalty L and the covariance N of the pairs' differences, the
    weights w become (S + L + N)^-1 (S + L) w. The first anchors are the target halves of `paired_source`.
    """
    shared = prior.source_shared()
    backward = prior.inverse()[:, shared]
    moved, nearness = anchors.rows @ backward, prior.nearness(NOISE_REACH)[shared][:, shared]
    # Features that are matched by name have no neighbours.
    slopes = [0 * nearness, nearness] if prior.kind == "names" else derivatives(prior.source_places[shared])
    folds = split_folds(anchors.n_samples, MORE_FOLDS if anchors.n_samples <= FEW_ANCHORS else FOLDS, 0)
    trainings = [~np.isin(anchors.codes, fold) for fold in (*folds, np.empty(0))]  # the last has every anchor

    def aligned(kind: str, training: np.ndarray) -> Alignment:
        pairs = np.flatnonzero(training[: len(paired_source)])
        count = len(np.unique(anchors.codes[pairs]))
        return Alignment(kind, paired_source[pairs][:, shared], moved[pairs], count, slopes)

    def judged(of_trainings: Sequence[np.ndarray], values: np.ndarray) -> LinearFit:
        errors = np.empty_like(values)
        for training, weights in zip(trainings, of_trainings, strict=True):
            misses = moved @ weights - values
            errors[~training] = misses[~training] - misses[training].mean()
        return LinearFit(backward @ weights, -misses.mean(), errors)

    alignments = {
        kind: [aligned(kind, each) for each in trainings] for kind in ("gain and shift", "own gains")
    }
    averages = []
    for calibration, values in zip(calibrations, anchors.values.T, strict=True):
        own = calibration.weights[shared]
        fits, odds = [judged([own] * len(trainings), values)], [ODDS["mean difference"]]
        for penalty in calibration.penalties():
            stiffness = (covariance + penalty)[shared]
            given = stiffness[:, shared], stiffness @ calibration.weights, own, nearness
            for kind, of_trainings in alignments.items():
                fits.append(judged([alignment.refitted(*given) for alignment in of_trainings], values))
                odds.append(ODDS[kind])
        averages.append(Trials.of(fits, np.array(odds), anchors.samples).average())
    return averages


def _ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.ones_like(below), where=below > 0)
