"""Canonical correlation analysis, with a ridge."""

import numpy as np


def canonical_axes(
    source: np.ndarray, target: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the source's axes, (d_s, r), the correlations, (r,), and the target's axes, for centred pairs.

    `ridge` is added to each covariance, as a share of its mean variance. Scores have about unit variance.
    """

    def whitened(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        left, values, right = np.linalg.svd(rows, full_matrices=False)
        spread = np.sqrt(values**2 + ridge * (values**2).sum() / rows.shape[1] + 1e-300)
        return left * (values / spread), right.T / spread * np.sqrt(len(rows) - 1)

    (white_source, to_source), (white_target, to_target) = whitened(source), whitened(target)
    left, correlations, right = np.linalg.svd(white_source.T @ white_target, full_matrices=False)
    return to_source @ left, correlations, to_target @ right.T
