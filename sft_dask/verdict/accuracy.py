"""An estimate of the true accuracy on the target, from pairs that an imperfect source classifier labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from sft_dask.numerics.stacking import stacking_weights

Z_90 = 1.645
# The next two groups were fitted by least squares and likelihood on the benchmark's tuning suites.
CRISP, SHARED_NOISE, SHARED_VARIANCE = 1.18, 0.35, 0.42
FLATTERY, SHIFT = 0.55, 0.55
BASE_ERROR, PAIR_ERROR, BRACKET_ERROR, GAIN_ERROR, SHIFT_ERROR = 0.03, 1.1, 0.08, 0.4, 0.5
MIDDLING_ERROR = 0.34
"""A middling classifier's accuracy moves most when the target's mix of rows is not that of the pairs."""
FOLD_ERROR = 0.04
"""Labelled target rows are scored by classifiers that lack some of them, and are not quite the final one."""
SURPRISE = 2.5
"""Labelled rows that lie more standard deviations than this from the belief show that the pairs misled it."""
USUAL_CRISPNESS = 0.3
UNCHECKED_LOSS, UNCHECKED_ERROR = 0.08, 0.1
"""What a source classifier is taken to cost, and how surely, when no labelled row can check it."""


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
class AccuracyPosterior:
    """A normal distribution of arcsin(sqrt(accuracy)), on which scale a share of n rows varies by 1 / 4n."""

    mean: float
    deviation: float

    def accuracy(self) -> Accuracy:
        angles = np.clip(self.mean + Z_90 * self.deviation * np.array([0, -1, 1]), 0, np.pi / 2)
        return Accuracy(*(np.sin(angles) ** 2).tolist())

    def doubted(self, unchecked: float) -> AccuracyPosterior:
        """Allow for a share of the target on which the accuracy may be anything down to none."""
        low = self.accuracy().low
        drop = (angle(low) - angle((1 - unchecked) * low)) / 2
        return AccuracyPosterior(self.mean - drop, self.deviation + drop / Z_90)

    def of_unchecked_source(self) -> AccuracyPosterior:
        return AccuracyPosterior(
            max(self.mean - UNCHECKED_LOSS, 0), float(np.hypot(self.deviation, UNCHECKED_ERROR))
        )

    def given_labels(self, right: np.ndarray, codes: np.ndarray, shares: np.ndarray) -> AccuracyPosterior:
        """Take in whether each held-out labelled target row is `right`. `shares` are the target's classes'.

        Users label some rows of each class, so rows count by their class's share. Classes without any
        keep the earlier belief.
        """
        weights = shares[codes] / np.bincount(codes)[codes] + 1e-12
        covered, effective = min(weights.sum(), 1.0), weights.sum() ** 2 / (weights @ weights)
        seen = angle((effective * np.average(right, weights=weights) + 3 / 8) / (effective + 3 / 4))
        noise = 1 / (4 * effective + 2) + FOLD_ERROR**2
        variance = max(self.deviation**2, ((seen - self.mean) / SURPRISE) ** 2 - noise)
        trust = variance / (variance + noise)
        mean = self.mean + covered * trust * (seen - self.mean)
        return AccuracyPosterior(float(mean), float(np.sqrt(variance * (1 - covered**2 * trust))))


def angle(share: float) -> float:
    return float(np.arcsin(np.sqrt(np.clip(share, 0, 1))))


def posterior_from_pairs(
    labels: np.ndarray, scores: np.ndarray, before: np.ndarray, on_target: np.ndarray, r2: float
) -> AccuracyPosterior:
    """Judge a classifier's held-out `scores` of the pairs by the source classifier's probabilities, `labels`.

    The accuracy lies between two ends. If the target's features show nothing that the source's do not, it is
    the probability that `labels` give the classes found. If the two err independently, it is that figure
    over what a perfect classifier would get. `before` are the scores before self-training, `on_target` those
    of sampled target rows, and `r2` is the share of the target's variance that a map explains.
    """
    found, rows = scores.argmax(axis=1), np.arange(len(labels))
    agreed, chance = labels[rows, found].mean(), labels.mean(axis=0)[found].mean()
    skill = (agreed - chance) / max((labels**2).sum(axis=1).mean() - chance, 1e-3)
    low = angle(agreed)
    bracket = max(angle(chance + (1 - chance) * np.clip(skill, 0, 1)) - low, 0)

    factor = stacking_weights([scores], labels)[0]
    on_pairs, on_target = factor * scores, factor * on_target
    probabilities = softmax(on_pairs, axis=1)
    # Classes that form clusters of their own speak for independence. Noise that both sides share does not.
    independence = CRISP * _crispness(on_target) ** 0.5 - SHARED_VARIANCE * max(r2, 0)
    independence -= SHARED_NOISE * _correlation_within(labels, probabilities, found)
    # A pair's label comes back to it through the target rows, so self-training flatters itself.
    gain = low - angle(labels[rows, before.argmax(axis=1)].mean())
    shift = angle(softmax(on_target, axis=1).max(axis=1).mean()) - angle(probabilities.max(axis=1).mean())

    mean = low + np.clip(independence, 0, 1) * bracket - FLATTERY * gain + SHIFT * shift
    errors = [
        PAIR_ERROR / np.sqrt(4 * len(rows)),
        BRACKET_ERROR * bracket,
        GAIN_ERROR * gain,
        SHIFT_ERROR * shift,
        MIDDLING_ERROR * agreed * (1 - agreed),
    ]
    return AccuracyPosterior(
        float(np.clip(mean, angle(chance / 2), angle(0.995))), float(np.linalg.norm([BASE_ERROR, *errors]))
    )


def _crispness(scores: np.ndarray) -> float:
    """Compare a small margin between the two best classes with a large one. Clusters give nearly 1."""
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    small, large, largest = np.quantile(best - second, [0.2, 0.7, 0.95])
    return float(small / large) if 0 < large < (1 - 1e-6) * largest else USUAL_CRISPNESS  # as trees saturate


def _correlation_within(first: np.ndarray, second: np.ndarray, codes: np.ndarray) -> float:
    members = np.eye(first.shape[1])[codes]
    means = members.T / np.maximum(members.sum(axis=0), 1)[:, None]
    first, second = (values - (means @ values)[codes] for values in (first, second))
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def likely_labels(labels: np.ndarray, found: np.ndarray, accuracy: float) -> np.ndarray:
    """Tilt the source classifier's probabilities until the classes `found` are right as often as believed."""
    chosen, logs = np.eye(labels.shape[1])[found], np.log(labels + 1e-4 / labels.shape[1])

    def excess(tilt: float) -> float:
        return float(np.vdot(softmax(logs + tilt * chosen, axis=1), chosen)) / len(found) - np.clip(
            accuracy, 1e-3, 1 - 1e-3
        )

    return softmax(logs + brentq(excess, -40, 40, xtol=1e-9) * chosen, axis=1)
