"""The shift and scale that each domain gets before the map, and the map with both applied."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.numerics.devices import Array, beside, device_or_cpu, to_device, to_numpy
from sft_dask.numerics.row_blocks import Block
from sft_dask.stats.moments import Moments

SCALINGS = ("standard", "global", "center", "none")


@dataclass(frozen=True)
class Scale:
    """scaled = (row - offset) / divisor"""

    offset: np.ndarray
    divisor: np.ndarray

    @classmethod
    def of(cls, moments: Moments, scaling: str) -> Scale:
        variance = moments.covariance.diagonal()
        # A spread within rounding of the mean is a constant column, which must not be blown up.
        varies = variance > (1e-14 * moments.mean) ** 2
        divisor = np.ones_like(variance)
        if scaling in ("standard", "global") and varies.any():
            divisor *= np.sqrt(variance[varies].mean())
            if scaling == "standard":
                divisor[varies] = np.sqrt(variance[varies])
        return cls(np.zeros_like(variance) if scaling == "none" else moments.mean, divisor)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        scaled = rows - self.offset
        scaled /= self.divisor
        return scaled

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        rows = scaled * self.divisor
        rows += self.offset
        return rows

    def covariance(self, covariance: np.ndarray, other: Scale | None = None) -> np.ndarray:
        """Scale a covariance, or a cross-covariance whose columns belong to `other`."""
        columns = (other or self).divisor
        if (self.divisor == 1).all() and (columns == 1).all():
            return covariance
        scaled = covariance / self.divisor[:, None]
        scaled /= columns
        return scaled


@dataclass(frozen=True)
class AffineMap:
    """Prepared source rows to prepared target units."""

    source: Scale
    mapping: np.ndarray
    target: Scale

    def __call__(self, block: Block) -> np.ndarray:
        if sparse.issparse(block):
            weights = self.mapping / self.source.divisor[:, None]
            return self.target.undo(block @ weights - self.source.offset @ weights)
        return self.target.undo(self.source.apply(block) @ self.mapping)


@dataclass(frozen=True)
class PlacedMap:
    """An affine map, with the device that multiplies its dense blocks on any machine that has it."""

    affine: AffineMap
    device: str

    @cached_property
    def _mapping(self) -> Array:
        return to_device(self.affine.mapping, device_or_cpu(self.device))

    def __call__(self, block: Block) -> np.ndarray:
        if sparse.issparse(block) or device_or_cpu(self.device) == "cpu":
            return self.affine(block)
        scaled = beside(self.affine.source.apply(block), self._mapping)
        return self.affine.target.undo(to_numpy(scaled @ self._mapping))

    def __reduce__(self) -> tuple[Any, ...]:
        return PlacedMap, (self.affine, self.device)
