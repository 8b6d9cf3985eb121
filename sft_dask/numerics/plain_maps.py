"""The two plain maps that the verdict compares the sparse one with: ridge and Procrustes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.linalg import ridge_map


@dataclass(frozen=True)
class FactoredMap:
    """The map `weights`, or `weights @ basis.T`, where the columns of `basis` are orthonormal."""

    weights: np.ndarray
    basis: np.ndarray | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights if self.basis is None else rows @ self.weights @ self.basis.T


def plain_maps(
    gram: np.ndarray, cross: np.ndarray, penalty: float, count: int, targets: np.ndarray | None
) -> tuple[FactoredMap, FactoredMap]:
    """Both end in the span of the pairs' `targets`, so they are held in it where those rows are few."""
    basis = None
    if targets is not None and 2 * len(targets) < targets.shape[1]:
        basis = np.linalg.qr(targets.T)[0]
        cross = cross @ basis
    ridge = ridge_map(gram, cross, penalty, count)
    return FactoredMap(ridge, basis), FactoredMap(procrustes_map(gram, cross, count), basis)


def procrustes_map(gram: np.ndarray, cross: np.ndarray, rank: int) -> np.ndarray:
    """Return the best rotation, times the best single factor. `rank` bounds that of `cross`."""
    if 2 * rank < min(cross.shape):
        basis = np.linalg.qr(cross @ np.random.default_rng(0).standard_normal((cross.shape[1], rank + 5)))[0]
        left, values, right = np.linalg.svd(basis.T @ cross, full_matrices=False)
        left = basis @ left
    else:
        left, values, right = np.linalg.svd(cross, full_matrices=False)
    kept = values > 1e-9 * values[0]
    left, right = left[:, kept], right[kept]
    return left @ right * (values.sum() / (np.vdot(left, gram @ left) or 1.0))
