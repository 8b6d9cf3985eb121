"""The coordinates in which a domain's rows are matched."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.stats.moments import Moments
from sft_dask.stats.scaling import Scale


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
            variances, axes = variances[::-1][:most], axes[:, ::-1][:, :most]
        else:
            squares, axes = principal_axes(covariance / variance, most)
            variances = np.sqrt(squares)
        return cls(scale, variance**0.5, axes.astype(np.float32), variances.astype(np.float32))

    def __call__(self, block: Block) -> np.ndarray:
        return self.scaled(block) @ self.axes

    def scaled(self, block: Block) -> np.ndarray:
        rows = dense(block) - self.scale.offset.astype(block.dtype)
        rows /= (self.scale.divisor * self.size).astype(block.dtype)
        return rows.astype(np.float32, copy=False)

    def then(self, matrix: np.ndarray) -> Coordinates:
        """Return what projects rows on to the columns of `matrix` in these coordinates."""
        return Coordinates(self.scale, self.size, self.axes @ matrix, self.variances)
