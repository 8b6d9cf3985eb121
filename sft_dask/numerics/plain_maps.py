"""The two plain maps that the sparse one is compared with: ridge and orthogonal Procrustes.

References
----------
Schönemann (1966), "A generalized solution of the orthogonal Procrustes problem", Psychometrika 31(1).
"""

from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.linalg import ridge_map
from sft_dask.numerics.pca import principal_axes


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
    return FactoredMap(ridge, basis), FactoredMap(scaled_procrustes(gram, cross), basis)


def procrustes(cross: np.ndarray) -> np.ndarray:
    """Return the rotation R that best takes X to Y, given X'Y. It is 0 where the pairs say nothing."""
    squares, axes = principal_axes(cross)
    return cross @ (axes / np.sqrt(squares)) @ axes.T


def scaled_procrustes(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Return that rotation times the best single factor, given X'X too."""
    rotation = procrustes(cross)
    return rotation * (np.vdot(rotation, cross) / (np.vdot(rotation, gram @ rotation) or 1.0))
