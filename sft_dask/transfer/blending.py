"""Weights for several classifiers' scores, from how well their held-out scores predict soft labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

CAUTION = 0.05
"""A penalty on the total weight, which keeps probabilities finite when no held-out row is wrong."""


def blend(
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
    scores = np.array(held_out)
    scores -= scores.mean(axis=2, keepdims=True)
    scores = scores.reshape(count, -1)
    sizes = np.sqrt(np.einsum("mi,mi->m", scores, scores) / labels.size)
    sizes[sizes < 1e-9] = np.inf  # a member that scores every class alike holds only rounding
    scores /= sizes[:, None]

    worth = labels.sum(axis=1, keepdims=True)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax((weights @ scores).reshape(labels.shape) + offset, axis=1)
        total, gaps = weights.sum() + 0.1, weights - weights.mean()
        uneven = evenness * count * (gaps @ gaps) / total**2
        value = uneven + CAUTION * total**2 - np.vdot(labels, logs)
        gradient = scores @ (worth * np.exp(logs) - labels).ravel() + 2 * evenness * count * gaps / total**2
        return value / len(labels), (gradient - 2 * uneven / total + 2 * CAUTION * total) / len(labels)

    # Tight tolerances keep the weights from depending on rounding in the scores.
    options = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 300, "maxcor": 30}
    start, bounds = np.full(count, 1 / count), [(1e-4, None)] * count
    return minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x / sizes


def weighted(weights: np.ndarray, arrays: Sequence[np.ndarray]) -> np.ndarray:
    total = np.zeros_like(arrays[0])
    for weight, array in zip(weights, arrays, strict=True):
        total += weight * array
    return total
