"""From a classifier's scores to probabilities, and to sets of labels that hold the true one."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

COVERAGES = np.linspace(0, 1, 201)
REACH = 8.0
"""The factor is looked for within exp(REACH) of the one that gives the scores a spread of 1."""


@dataclass(frozen=True)
class Calibration:
    """Probabilities are softmax(factor * scores).

    A set takes labels, likeliest first, until the probability that is left over falls under a threshold.
    `thresholds` has its logarithm for evenly spaced coverages from 0 to 1. Whatever they say, a set holds
    `least_share` of its coverage in probability.
    """

    factor: float
    thresholds: np.ndarray
    least_share: float = 0.5

    def sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        # However good the classifier, a row that it is unsure of must not get one label as if it were sure.
        threshold = np.interp(coverage, np.linspace(0, 1, len(self.thresholds)), self.thresholds)
        threshold = min(threshold, np.log(1 - self.least_share * coverage))
        return _log_remainders(probabilities) >= threshold - 1e-9


def factor_for(scores: np.ndarray, confidence: float) -> float:
    """Return the factor on the scores at which the likeliest class has this mean probability."""
    gaps = scores - scores.max(axis=1, keepdims=True)
    unit = float(gaps.std()) or 1.0

    def excess(log_factor: float) -> float:
        return float(np.mean(1 / np.exp(gaps * (np.exp(log_factor) / unit)).sum(axis=1))) - confidence

    if excess(-REACH) >= 0 or excess(REACH) <= 0:
        return float(np.exp(-REACH if excess(0) > 0 else REACH) / unit)
    return float(np.exp(brentq(excess, -REACH, REACH, xtol=1e-9)) / unit)


def calibrate(factor: float, held_out: np.ndarray, labels: np.ndarray) -> Calibration:
    """Conformal prediction, where `labels` say how much each held-out row counts for each class."""
    remainders = _log_remainders(softmax(factor * held_out, axis=1)).ravel()
    order = np.argsort(-remainders, kind="stable")
    # The row to come counts as one more, which no threshold covers.
    covered = np.cumsum(labels.ravel()[order]) / (labels.sum() + labels.sum(axis=1).mean())
    thresholds = np.append(remainders[order], _FLOOR - 1)
    return Calibration(factor, thresholds[np.searchsorted(covered, COVERAGES)])


_FLOOR = -700.0


def _log_remainders(probabilities: np.ndarray) -> np.ndarray:
    """Return the log of the probability of each class and all less likely ones: 0 for the likeliest."""
    order = np.argsort(-probabilities, axis=1, kind="stable")[:, ::-1]
    remainders = np.empty_like(probabilities)
    np.put_along_axis(
        remainders, order, np.take_along_axis(probabilities, order, axis=1).cumsum(axis=1), axis=1
    )
    return np.log(np.maximum(remainders, np.exp(_FLOOR)))
