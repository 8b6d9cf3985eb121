"""Large arrays of scaled rows are held and multiplied in float32, which halves the time that takes."""

import numpy as np

SINGLE_VALUES = 400_000
"""Smaller arrays stay in float64, which costs them little."""
FARTHEST = 1e9
"""Scaled values are cut off here, so that their squares are finite in float32."""


def working(scaled: np.ndarray, width: int = 0) -> np.ndarray:
    """Return scaled rows in the precision that they are worked on in. They give `width` kernel features."""
    if len(scaled) * max(scaled.shape[1], width) < SINGLE_VALUES:
        return scaled
    return np.clip(scaled, -FARTHEST, FARTHEST, out=np.empty(scaled.shape, np.float32), casting="same_kind")


def product(large: np.ndarray, small: np.ndarray) -> np.ndarray:
    """Multiply in the precision of `large`, which is then not copied, and return float64."""
    return (large @ small.astype(large.dtype, copy=False)).astype(np.float64, copy=False)
