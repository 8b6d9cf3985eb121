"""Ridge regression: for one penalty from its normal equations, or along a path with leave-one-out errors.

References
----------
Rifkin and Lippert (2007), "Notes on regularized least squares", MIT-CSAIL-TR-2007-025.
"""

from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.linalg import ridge_map
from sft_dask.numerics.pca import eigenpairs, principal_axes

RIDGE_PENALTIES = np.logspace(-3, 1.5, 10)
"""Penalties to try, as multiples of the mean squared length of a centred row."""


def ridge_weights(rows: np.ndarray, outputs: np.ndarray, penalty: float) -> np.ndarray:
    """Minimise |rows W - outputs|^2 + penalty |W|^2, on the smaller side of `rows`."""
    if len(rows) < rows.shape[1]:
        return rows.T @ ridge_map(rows @ rows.T, outputs, penalty)
    return ridge_map(rows.T @ rows, rows.T @ outputs, penalty)


@dataclass(frozen=True)
class RidgeFit:
    """outputs = features @ weights + bias. `left_out` predicts each training row from all the others."""

    weights: np.ndarray
    bias: np.ndarray
    left_out: np.ndarray
    penalty: float


class RidgePath:
    """One decomposition of the features, (n, d), serves any outputs and any penalty. The intercept is free.

    If the features are a sample, `whole` has the count, the mean and the centred Gram matrix of all rows.
    """

    def __init__(self, features: np.ndarray, whole: tuple[int, np.ndarray, np.ndarray] | None = None) -> None:
        self.count = whole[0] if whole else len(features)
        self.mean: np.ndarray = whole[1] if whole else features.mean(axis=0)
        centred = features - self.mean
        squares, axes = eigenpairs(whole[2], self.count) if whole else principal_axes(centred)
        # Rows that differ by rounding alone have no direction worth fitting.
        kept = squares > (1e-12 if centred.dtype == np.float32 else 1e-20) * self.count * (
            self.mean @ self.mean
        )
        self.squares, self.axes = squares[kept], axes[:, kept]
        self.basis = centred @ (self.axes / np.sqrt(self.squares))
        self.unit = float(self.squares.sum()) / self.count or 1.0
        """The mean squared length of a centred row, in which penalties are given."""
        self._leverages = self.basis**2

    def shrinkage(self, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each penalty, return the share of each axis that it keeps, and 1 less each row's leverage."""
        kept = self.squares / (self.squares + (self.unit * penalties[:, None]).astype(self.basis.dtype))
        return kept, np.maximum(1 - 1 / self.count - kept @ self._leverages.T, 1e-12)

    def weights(self, along: np.ndarray) -> np.ndarray:
        """Turn coefficients of the columns of `basis`, (r, k), into weights on the features, (d, k)."""
        return (self.axes @ (along / np.sqrt(self.squares)[:, None])).astype(np.float64, copy=False)

    def fit(self, outputs: np.ndarray, penalties: np.ndarray = RIDGE_PENALTIES) -> RidgeFit:
        """Fit outputs, (n, k), with the penalty whose left-out predictions have the least squared error."""
        mean, (kept, spare), best = outputs.mean(axis=0), self.shrinkage(penalties), 0
        centred = (outputs - mean).astype(self.basis.dtype, copy=False)
        projected = self.basis.T @ centred

        def residuals(trial: int, wanted: np.ndarray = centred, along: np.ndarray = projected) -> np.ndarray:
            return (wanted - self.basis @ (kept[trial, :, None] * along)) / spare[trial, :, None]

        if len(penalties) > 1:
            judged = centred, projected
            if centred.shape[1] > 2 * len(centred):  # a square matrix with the same inner products of rows
                squares, vectors = eigenpairs(centred @ centred.T)
                judged = (narrow := vectors * np.sqrt(squares)), self.basis.T @ narrow
            best = min(range(len(penalties)), key=lambda trial: np.linalg.norm(residuals(trial, *judged)))
        weights, penalty = self.weights(kept[best, :, None] * projected), float(self.unit * penalties[best])
        return RidgeFit(weights, mean - self.mean @ weights, outputs - residuals(best), penalty)

    def influence(self, queries: np.ndarray, penalty: float) -> np.ndarray:
        """Return the weight of each training row's output in the prediction at each query, (n, queries)."""
        along = (queries - self.mean) @ self.axes * (np.sqrt(self.squares) / (self.squares + penalty))
        return self.basis @ along.T + 1 / self.count
