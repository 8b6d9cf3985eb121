"""The coordinates in which a domain's rows are matched, and the rows that take no part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sft_dask.core.moments import Moments
from sft_dask.core.row_blocks import Block, dense
from sft_dask.core.scaling import Scale


@dataclass(frozen=True)
class Coordinates:
    """Scaled rows, over `size` so that their mean variance is 1, along the orthonormal columns of `axes`."""

    scale: Scale
    size: float
    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def principal(cls, moments: Moments, scale: Scale, most: int) -> Coordinates:
        """Take at most `most` principal axes, widest first."""
        covariance = scale.covariance(moments.covariance)
        variance = float(covariance.diagonal().mean()) or 1.0
        if len(covariance) <= 2 * most:
            variances, axes = np.linalg.eigh(covariance / variance)
        else:  # two steps of subspace iteration
            start = np.random.default_rng(0).standard_normal((len(covariance), most))
            basis = np.linalg.qr(covariance @ np.linalg.qr(covariance @ start)[0])[0]
            variances, axes = np.linalg.eigh(basis.T @ (covariance @ basis) / variance)
            axes = basis @ axes
        kept = np.arange(len(variances))[::-1][:most]
        return cls(scale, variance**0.5, axes[:, kept].astype(np.float32), variances[kept].astype(np.float32))

    def __call__(self, block: Block) -> np.ndarray:
        rows = dense(block) - self.scale.offset.astype(block.dtype)
        rows /= (self.scale.divisor * self.size).astype(block.dtype)
        return rows.astype(np.float32, copy=False) @ self.axes

    def then(self, matrix: np.ndarray) -> Coordinates:
        """Return what projects rows on to the columns of `matrix` in these coordinates."""
        return Coordinates(self.scale, self.size, self.axes @ matrix, self.variances)


def row_marks(block: Block) -> np.ndarray:
    """Hash each row, so that rows which are equal in float32 get one mark."""
    with np.errstate(over="ignore"):
        bits = np.add(dense(block), 0.0, dtype=np.float32, order="C").view(np.uint32)
    return np.einsum(
        "ij,j->i", bits, np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype="u8")
    )


def unmatchable(paired: np.ndarray) -> np.ndarray:
    """Mark the zero vector, and the paired rows: a held-out pair could find itself among the unpaired."""
    return np.append(row_marks(paired), np.uint64(0))


def matchable(rows: np.ndarray, barred: np.ndarray) -> np.ndarray:
    """Return the positions of the distinct rows whose marks are not `barred`."""
    marks, first = np.unique(row_marks(rows), return_index=True)
    return np.sort(first[~np.isin(marks, barred)])
