"""A map back from the target, made from the forward map alone."""

from __future__ import annotations

import numpy as np


def damped_inverse(mapping: np.ndarray, noise: float) -> np.ndarray:
    """Return the pseudo-inverse, but for directions that `mapping` keeps less well than its errors blur them.

    `noise` is the share of the target's variance that the map misses. At 0 the inverse is exact.
    """
    if mapping.shape[0] < mapping.shape[1]:
        return damped_inverse(mapping.T, noise).T
    gram = mapping.T @ mapping
    shift = noise * (float(gram.diagonal().mean()) or 1.0)
    return np.linalg.solve(gram + shift * np.eye(len(gram)), mapping.T)
