"""Weights for several classifiers' scores, from how well their held-out scores predict soft labels."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.optimize import nnls

CAUTION = 0.05
"""A penalty on the total weight, which keeps probabilities finite when no held-out row is wrong."""
MIN_WEIGHT, TOLERANCE, MAX_STEPS = 1e-4, 1e-6, 40


def stacking_weights(
    held_out: Sequence[np.ndarray],
    labels: np.ndarray,
    evenness: float = 1.0,
    offset: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Return w >= 0 for which softmax(offset + sum of w[m] held_out[m]) best predicts `labels`.

    A row of `labels` that sums to less than 1 counts that much less.
    The loss is summed over rows and `evenness` is not, so few rows give nearly equal weights.
    No weight is exactly zero, so scores that predict nothing still rank the classes.
    """
    count = len(held_out)
    # With the classes first, sums over them run along long rows.
    scores = np.array([learner.T for learner in held_out], np.float64, order="C")
    labels, offset = np.ascontiguousarray(labels.T), np.reshape(offset, (-1, 1))
    scores -= scores.mean(axis=1, keepdims=True)
    scores = scores.reshape(count, -1)
    sizes = np.sqrt(np.einsum("mi,mi->m", scores, scores) / labels.size)
    sizes[sizes < 1e-9] = np.inf  # a learner that scores every class alike holds only rounding
    scores /= sizes[:, None]

    worth, centring = labels.sum(axis=0), np.eye(count) - 1 / count
    wanted, by_class = scores @ labels.ravel(), scores.reshape(count, *labels.shape)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return it with the probabilities."""
        logits = (weights @ scores).reshape(labels.shape) + offset
        logits -= logits.max(axis=0)
        odds = np.exp(np.maximum(logits, -60))  # subnormal numbers are slow
        sums, total, gaps = odds.sum(axis=0), weights.sum() + 0.1, centring @ weights
        penalty = evenness * count * (gaps @ gaps) / total**2 + CAUTION * total**2
        return penalty + worth @ np.log(sums) - np.vdot(labels, logits), odds / sums

    def newton_step(weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        total = weights.sum() + 0.1
        gaps = centring @ weights / total
        slopes, strength = (centring - gaps[:, None]) / total, 2 * evenness * count
        terms = by_class * probabilities
        means = terms.sum(axis=1)
        gradient = means @ worth - wanted + strength * gaps @ slopes + 2 * CAUTION * total
        curvature = (terms * worth).reshape(count, -1) @ scores.T - (means * worth) @ means.T
        curvature += strength * slopes.T @ slopes + 2 * CAUTION
        factor = np.linalg.cholesky(curvature + 1e-9 * (curvature.trace() + labels.size) * np.eye(count))
        aim = factor.T @ (weights - MIN_WEIGHT) - np.linalg.solve(factor, gradient)
        return nnls(factor.T, aim, maxiter=100 * count)[0] + MIN_WEIGHT - weights

    weights = np.full(count, 1 / count)
    value, probabilities = loss(weights)
    for _ in range(MAX_STEPS):
        step = newton_step(weights, probabilities)
        while np.abs(step).max() > TOLERANCE and (trial := loss(weights + step))[0] > value:
            step /= 2
        weights = weights + step
        if np.abs(step).max() <= TOLERANCE:
            break
        value, probabilities = trial
    return weights / sizes


def weighted(weights: Iterable[float], arrays: Sequence[np.ndarray]) -> np.ndarray:
    total = np.zeros_like(arrays[0])
    for weight, array in zip(weights, arrays, strict=True):
        total += weight * array
    return total
