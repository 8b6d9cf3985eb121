"""Seeded subsamples and folds of row positions."""

from __future__ import annotations

import numpy as np


def subsample(count: int, most: int) -> np.ndarray:
    """Return at most `most` of `count` positions, with no period that sorted or cyclic rows could share."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def split_folds(count: int, n_folds: int, seed: int) -> list[np.ndarray]:
    return np.array_split(np.random.default_rng(seed).permutation(count), min(n_folds, count))
