"""Ridge regression, with exact leave-one-out predictions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from sft_dask.numerics.precision import product

RIDGE_PENALTIES = np.logspace(-3, 1.5, 10)
"""Ridge penalties to try, as multiples of the mean squared length of a centred row."""


@dataclass(frozen=True)
class RidgeFit:
    """outputs = features @ weights + bias. `left_out` predicts each training row from all the others."""

    weights: np.ndarray
    bias: np.ndarray
    left_out: np.ndarray
    penalty: float


class Ridge:
    """One decomposition of the features serves any outputs and any penalty. The intercept is free."""

    def __init__(self, features: np.ndarray) -> None:
        self.mean = features.mean(axis=0)
        self.centred = features - self.mean
        tall = features.shape[0] > features.shape[1]
        gram = self.centred.T @ self.centred if tall else self.centred @ self.centred.T
        # NumPy works in float64. In float32, a change in the last digit would move a fit by 1e-3.
        squares, vectors = np.linalg.eigh(gram)
        # Rows that differ by rounding alone have no direction worth fitting.
        noise = 1e-6 if features.dtype == np.float32 else 1e-10
        kept = squares > max(noise * squares[-1], noise**2 * len(features) * float(self.mean @ self.mean))
        self.squares = squares[kept]
        self.basis = self.centred @ (vectors[:, kept] / np.sqrt(self.squares)) if tall else vectors[:, kept]
        self.unit = float(self.squares.sum()) / len(features) or 1.0

    def fit(self, outputs: np.ndarray) -> RidgeFit:
        """Fit with the penalty whose left-out predictions have the least squared error."""
        mean = outputs.mean(axis=0)
        centred = (outputs - mean).astype(self.basis.dtype, copy=False)
        projected = self.basis.T @ centred

        tried = (self.unit * RIDGE_PENALTIES).astype(self.basis.dtype)
        kept = self.squares / (self.squares + tried[:, None])
        spare = np.maximum(1 - 1 / len(outputs) - kept @ (self.basis**2).T, 1e-12)

        def residuals(trial: int, wanted: np.ndarray = centred, along: np.ndarray = projected) -> np.ndarray:
            return (wanted - self.basis @ (kept[trial, :, None] * along)) / spare[trial, :, None]

        judged = centred, projected
        if centred.shape[1] > 2 * len(centred):  # a square matrix with the same inner products of rows
            squares, vectors = np.linalg.eigh(centred @ centred.T)
            judged = (narrow := vectors * np.sqrt(np.maximum(squares, 0))), self.basis.T @ narrow
        best = min(range(len(tried)), key=lambda trial: np.linalg.norm(residuals(trial, *judged)))
        weights = self.centred.T @ (self.basis @ (projected / (self.squares + tried[best])[:, None]))
        left_out, weights = outputs - residuals(best), weights.astype(np.float64, copy=False)
        return RidgeFit(weights, mean - self.mean @ weights, left_out, float(tried[best]))

    def influence(self, queries: np.ndarray, penalty: float) -> np.ndarray:
        """Return the weight of each training row's output in the prediction at each query, (n, queries)."""
        projected = self.basis.T @ (self.centred @ (queries - self.mean).T)
        return self.basis @ (projected / (self.squares + penalty)[:, None]) + 1 / len(self.basis)


class FixedRidge:
    """Ridge with one penalty, in the units of `RIDGE_PENALTIES`, for many rows and many sets of outputs."""

    def __init__(self, features: np.ndarray, penalty: float) -> None:
        self.mean = features.mean(axis=0)
        centred = features - self.mean
        gram = centred.T @ centred
        self.penalty = penalty * float(gram.trace()) / len(features) + 1e-12
        gram[np.diag_indices_from(gram)] += self.penalty
        factor = np.linalg.cholesky(gram)
        self._whitened = solve_triangular(
            factor, centred.T, lower=True, overwrite_b=True, check_finite=False
        ).T
        self._factor = factor.astype(np.float64)
        self._spare = 1 - 1 / len(features) - np.einsum("ij,ij->i", self._whitened, self._whitened)

    def fit(self, outputs: np.ndarray) -> RidgeFit:
        mean = outputs.mean(axis=0)
        projected = product(self._whitened.T, outputs - mean)
        weights = solve_triangular(self._factor, projected, lower=True, trans="T", check_finite=False)
        left_out = outputs - (outputs - mean - product(self._whitened, projected)) / self._spare[:, None]
        return RidgeFit(weights, mean - self.mean @ weights, left_out, self.penalty)
