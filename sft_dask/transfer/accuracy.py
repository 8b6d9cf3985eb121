"""An estimate of the true accuracy on the target, from pairs that an imperfect source classifier labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

Z_90 = 1.645
INDEPENDENCE = 0.5
MODEL_ERROR = 0.05


@dataclass(frozen=True)
class Accuracy:
    """The share of target rows that get their true label.

    Attributes
    ----------
    estimate : float
    low, high : float
        A 90% interval. It allows for the sampling of pairs and for the source classifier's own errors.
    """

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Belief:
    """A normal distribution of arcsin(sqrt(accuracy)), on which scale a share of n rows varies by 1 / 4n."""

    mean: float
    deviation: float

    def accuracy(self) -> Accuracy:
        angles = np.clip(self.mean + Z_90 * self.deviation * np.array([0, -1, 1]), 0, np.pi / 2)
        return Accuracy(*(np.sin(angles) ** 2).tolist())

    def given_labels(self, right: np.ndarray, codes: np.ndarray, shares: np.ndarray) -> Belief:
        """Take in whether each held-out labelled target row is `right`. `shares` are the target's classes'.

        Users label some rows of each class, so rows count by their class's share. Classes without any
        keep the earlier belief.
        """
        weights = shares[codes] / np.bincount(codes)[codes] + 1e-12
        covered, effective = min(weights.sum(), 1.0), weights.sum() ** 2 / (weights @ weights)
        seen = angle((effective * np.average(right, weights=weights) + 3 / 8) / (effective + 3 / 4))
        trust = self.deviation**2 / (self.deviation**2 + 1 / (4 * effective + 2))
        mean = self.mean + covered * trust * (seen - self.mean)
        return Belief(float(mean), float(self.deviation * np.sqrt(1 - covered**2 * trust)))


def angle(share: float) -> float:
    return float(np.arcsin(np.sqrt(np.clip(share, 0, 1))))


def belief_from_pairs(labels: np.ndarray, scores: np.ndarray, checked: bool) -> Belief:
    """`labels` are the source classifier's probabilities, and `scores` the target's, held out."""
    found = scores.argmax(axis=1)
    agreed = labels[np.arange(len(found)), found].mean()
    chance = labels.mean(axis=0)[found].mean()
    perfect = (labels**2).sum(axis=1).mean()
    independent = chance + (1 - chance) * np.clip((agreed - chance) / max(perfect - chance, 1e-3), 0, 1)
    low, high = angle(agreed), angle(independent)
    return Belief(
        low + INDEPENDENCE * (high - low),
        float(np.sqrt(MODEL_ERROR**2 + 1 / (4 * len(found)) + (high - low) ** 2 / 12)),
    )


def likely_labels(labels: np.ndarray, found: np.ndarray, accuracy: float) -> np.ndarray:
    """Tilt the source classifier's probabilities until the classes `found` are right as often as believed."""
    chosen, logs = np.eye(labels.shape[1])[found], np.log(labels + 1e-4 / labels.shape[1])

    def excess(tilt: float) -> float:
        return float(np.vdot(softmax(logs + tilt * chosen, axis=1), chosen)) / len(found) - np.clip(
            accuracy, 1e-3, 1 - 1e-3
        )

    return softmax(logs + brentq(excess, -40, 40, xtol=1e-9) * chosen, axis=1)
