"""Principal axes, of a covariance or of rows."""

from __future__ import annotations

import numpy as np

from sft_dask.numerics.linalg import THIN_RANK_SHARE, thin_factor


def principal_axes(covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues that are not rounding, and their vectors, for the covariance of `count` rows."""
    if count < THIN_RANK_SHARE * len(covariance) and (factor := thin_factor(covariance, count)) is not None:
        return row_axes(factor.T)
    return _eigenpairs(covariance)


def row_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `principal_axes` of rows' @ rows, working on the smaller side."""
    if rows.shape[0] >= rows.shape[1]:
        return _eigenpairs(rows.T @ rows)
    squares, vectors = _eigenpairs(rows @ rows.T)
    return squares, rows.T @ (vectors / np.sqrt(squares))


def _eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-11 * values.max(initial=0.0)
    return values[kept], vectors[:, kept]
