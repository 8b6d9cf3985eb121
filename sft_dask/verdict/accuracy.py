"""An estimate of the true accuracy on the target, from pairs that an imperfect source classifier labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from sft_dask.numerics.linalg import one_hot
from sft_dask.numerics.stacking import stacking_weights

Z_90 = 1.645
CONSTANTS = {
    "crisp": 1.102, "shared_noise": -0.266, "shared_variance": -0.406,
    "gain": -0.489, "shift": 0.56, "level": -0.051, "source_noise": 0.061, "unknown": 0.569,
    "pair_error": 0.775, "bracket_error": 0.084, "gain_error": 0.135, "shift_error": 0.436,
    "middling_error": 0.311, "unknown_error": 0.9,
}  # fmt: skip
"""The weights of `Signs`. `benchmarks/accuracy_estimate.py` fits them, on the development suites alone."""
SOME_UNKNOWN = 0.1
"""Once this share is unknown, the estimate of it errs no more for being larger."""
SURE_UNKNOWN = (1.0, 2.5)
"""Over this range of standard errors, an estimate of the unknown share goes from ignored to believed."""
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


@dataclass(frozen=True)
class UnknownShare:
    """The share of the target in classes that the source lacks, as far as the pairs show them.

    Attributes
    ----------
    estimate : float
    low, high : float
        A 90% interval. A class that the source's features do not set apart is missed.
    """

    estimate: float
    low: float
    high: float


def unknown_share(share: float, error: float, marked: float) -> UnknownShare:
    """`share` is Storey's estimate, with its standard `error`. The share `marked` unknown is a floor."""
    estimate = max(share * float(np.interp(share / error, SURE_UNKNOWN, (0, 1))), marked, 0.0) + 0.0
    low, high = min(max(share - Z_90 * error, marked / 2), estimate), max(share, estimate) + Z_90 * error
    return UnknownShare(estimate, low, min(high, 1.0))


@dataclass(frozen=True)
class Signs:
    """What held-out pairs show of a classifier's accuracy. The first six are on the arcsine scale.

    The accuracy lies between two ends. If the target's features show nothing that the source's do not, it is
    `low`: the probability that the pseudo-labels give the classes found. If the two err independently, it is
    that figure over what a perfect classifier would get, which is `bracket` higher.
    """

    low: float
    bracket: float
    chance: float
    gain: float  # of self-training, which flatters itself: a pair's label comes back through the target rows
    shift: float  # of the confidence, from the pairs to the target
    source_noise: float
    crisp: float  # classes that form clusters of their own speak for independence
    shared_noise: float  # and noise or variance that both sides share speaks against it
    shared_variance: float
    n_pairs: int

    @classmethod
    def of(
        cls, labels: np.ndarray, scores: np.ndarray, before: np.ndarray, on_target: np.ndarray, r2: float
    ) -> Signs:
        """Judge held-out `scores` of the pairs by their pseudo-labels, `labels`, both (pairs, classes).

        `before` are the scores before self-training, `on_target` those of sampled target rows, and `r2` is
        the share of the target's variance that a map explains.
        """
        found, rows = scores.argmax(axis=1), np.arange(len(labels))
        agreed, chance = labels[rows, found].mean(), labels.mean(axis=0)[found].mean()
        best = np.vecdot(labels, labels).mean()
        skill, factor = (agreed - chance) / max(best - chance, 1e-3), stacking_weights([scores], labels)[0]
        on_pairs, confidence = softmax(factor * scores, axis=1), softmax(factor * on_target, axis=1).max(1)
        return cls(
            low=angle(agreed),
            bracket=max(angle(chance + (1 - chance) * np.clip(skill, 0, 1)) - angle(agreed), 0),
            chance=angle(chance / 2),
            gain=angle(agreed) - angle(labels[rows, before.argmax(axis=1)].mean()),
            shift=angle(confidence.mean()) - angle(on_pairs.max(axis=1).mean()),
            source_noise=angle(1 - best),
            crisp=_crispness(on_target) ** 0.5,
            shared_noise=_correlation_within(labels, on_pairs, found),
            shared_variance=max(r2, 0),
            n_pairs=len(rows),
        )

    def posterior(self, unknown: float, constants: Mapping[str, float] = CONSTANTS) -> AccuracyPosterior:
        """Return the accuracy on a target of which the share `unknown` cannot be right."""
        terms = vars(self) | {"unknown": unknown, "level": 1.0}
        weighed = {name: weight * terms[name] for name, weight in constants.items() if name in terms}
        independence = sum(weighed.pop(name) for name in ("crisp", "shared_noise", "shared_variance"))
        mean = self.low + np.clip(independence, 0, 1) * self.bracket + sum(weighed.values())
        mean = angle(np.sin(np.clip(mean, self.chance, angle(0.995))) ** 2 * (1 - unknown))
        # A middling classifier's accuracy moves most when the target's mix of rows is not that of the pairs.
        terms |= {"pair": (4 * self.n_pairs) ** -0.5, "middling": np.sin(2 * self.low) ** 2 / 4}
        terms["unknown"] = min(unknown, SOME_UNKNOWN)
        errors = [weight * terms[name[:-6]] for name, weight in constants.items() if name.endswith("_error")]
        return AccuracyPosterior(mean, float(np.linalg.norm(errors)))


def _crispness(scores: np.ndarray) -> float:
    """Compare a small margin between the two best classes with a large one. Clusters give nearly 1."""
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    small, large, largest = np.quantile(best - second, [0.2, 0.7, 0.95])
    return float(small / large) if 0 < large < (1 - 1e-6) * largest else USUAL_CRISPNESS  # as trees saturate


def _correlation_within(first: np.ndarray, second: np.ndarray, codes: np.ndarray) -> float:
    present, codes = np.unique(codes, return_inverse=True)
    members = one_hot(codes, len(present))
    means = members.T / np.maximum(members.sum(axis=0), 1)[:, None]
    first, second = (values - (means @ values)[codes] for values in (first, second))
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def likely_labels(labels: np.ndarray, found: np.ndarray, accuracy: float) -> np.ndarray:
    """Tilt the source classifier's probabilities until the classes `found` are right as often as believed."""
    chosen, logs = one_hot(found, labels.shape[1]), np.log(labels + 1e-4 / labels.shape[1])

    def excess(tilt: float) -> float:
        right = np.vdot(softmax(logs + tilt * chosen, axis=1), chosen) / len(found)
        return right - np.clip(accuracy, 1e-3, 1 - 1e-3)

    return softmax(logs + brentq(excess, -40, 40, xtol=1e-6) * chosen, axis=1)
