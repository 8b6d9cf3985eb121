"""The Gaussian kernel, and its Nystrom features."""

import numpy as np
from scipy.linalg import solve_triangular

from sft_dask.numerics.neighbours import squared_distances

BANDWIDTH = 0.7
"""The kernel is exp(-distance^2 / (BANDWIDTH * mean distance^2))."""


def gaussian(rows: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The kernel between rows whose features have a mean variance of 1."""
    exponent = squared_distances(rows, landmarks)
    exponent *= -1 / (2 * BANDWIDTH * rows.shape[1])
    if exponent.dtype == np.float32:  # subnormal numbers are slow
        np.maximum(exponent, -25, out=exponent)
    return np.exp(exponent, out=exponent)


class KernelFeatures:
    """Nystrom features: their inner products approach the kernel, and equal it on the landmarks."""

    def __init__(self, landmarks: np.ndarray) -> None:
        self.landmarks = landmarks
        kernel = gaussian(landmarks, landmarks)
        kernel[np.diag_indices_from(kernel)] += 1e-4  # rows may repeat
        self._factor = np.linalg.cholesky(kernel)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return features in the precision of `rows`."""
        landmarks, factor = (array.astype(rows.dtype, copy=False) for array in (self.landmarks, self._factor))
        kernel = gaussian(rows, landmarks).T
        return solve_triangular(factor, kernel, lower=True, overwrite_b=True, check_finite=False).T

    def landmark_weights(self, weights: np.ndarray) -> np.ndarray:
        """Turn weights on the features into weights on the kernel's columns."""
        return solve_triangular(self._factor, weights, lower=True, trans="T", check_finite=False)
