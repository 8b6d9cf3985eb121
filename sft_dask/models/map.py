"""A fitted map, and the rows that it gives in either direction."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sft_dask.execution.row_map import RowMap
from sft_dask.inputs.domain import Domain
from sft_dask.io.rows import Rows
from sft_dask.mapping.bands import Band
from sft_dask.mapping.recall import unit_rows
from sft_dask.mapping.selection import Choice
from sft_dask.models.projection import Projection
from sft_dask.numerics.linalg import inner
from sft_dask.numerics.ridge import ridge_weights
from sft_dask.numerics.row_blocks import Block
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.state import Solution
from sft_dask.stats.scaling import AffineMap, PlacedMap
from sft_dask.verdict.transfer import Verdict


@dataclass(frozen=True)
class FittedMap:
    """`verdict` is None if no pairs were held out, and `band` unless the map has a prior.

    `inverse` takes the scaled target to the scaled source. It is None unless matches or a rotation gave it.
    """

    settings: MapSettings
    source: Domain
    target: Domain
    affine: AffineMap
    choice: Choice
    solution: Solution
    projection: Projection
    verdict: Verdict | None = None
    band: Band | None = None
    inverse: np.ndarray | None = None
    least_noise: float = 1e-9  # these damp the inverse, if the map misses nothing or was not judged
    unknown_noise: float = 1e-3
    holds_rows: bool = False  # of the data, as a model that was migrated from an older format may

    @property
    def map(self) -> FittedMap:
        """Every kind of fitted model has its map under this name."""
        return self

    def source_rows(self, data: Any, name: str, owner: str) -> Rows:
        return self.source.open(data, name, owner, self.target, "source")

    def target_rows(self, data: Any, name: str, owner: str) -> Rows:
        return self.target.open(data, name, owner, self.source, "target")

    def row_map(self) -> RowMap:
        return moving(self.affine, self.settings.device)

    @cached_property
    def backward(self) -> AffineMap:
        """Prepared target rows to prepared source units."""
        mapping, score = self.inverse, self.verdict and self.verdict.sparse
        if mapping is None:
            noise = max(1 - max(score.r2, 0), self.least_noise) if score else self.unknown_noise
            mapping = damped_inverse(self.affine.mapping, noise)
        return AffineMap(self.affine.target, mapping, self.affine.source)

    def inverse_row_map(self) -> RowMap:
        return moving(self.backward, self.settings.device)

    def shortfall(self) -> str | None:
        """Say why the solver stopped short of `tol`, if it did."""
        if self.solution.converged:
            return None
        why = {
            "max_iter": f"It stopped at max_iter={self.settings.max_iter}: raise that",
            "stalled": "Rounding allows no further progress: raise tol",
            "constraint_met": "The paper's own rule stopped it: solver='auto' goes on to tol",
        }[self.solution.status]
        advice = ", or scale the data" if self.choice.scaling in ("none", "center") else ""
        found = f"its residual is {self.solution.residual:.2g}, and tol is {self.settings.tol:g}"
        return f"The map has not converged: {found}. {why}{advice}"


def damped_inverse(forward: np.ndarray, noise: float) -> np.ndarray:
    """Damp the directions that the map keeps less well than its errors, a share `noise`, blur them."""
    shift = noise * (inner(forward, forward) / min(forward.shape) or 1.0)
    return ridge_weights(forward, np.eye(len(forward)), shift)


def moving(affine: AffineMap, device: str = "cpu", single: bool = False, normalize: bool = False) -> RowMap:
    """Return what applies `affine` to rows, with a result in float32 if `single`."""
    placed, dtype = PlacedMap(affine, device), np.dtype(np.float32 if single else np.float64)
    in_single = _in_single(affine) if single and device == "cpu" else None
    function = partial(_moved, placed, in_single, dtype, normalize)
    return RowMap(function, affine.mapping.shape[1:], dtype, "Transforming", 8 * affine.mapping.shape[1])


def _in_single(affine: AffineMap) -> tuple[np.ndarray, ...]:
    """Return a centre, weights and a bias. The bias makes up for the rounding of the centre."""
    centre = affine.source.offset.astype(np.float32)
    weights = affine.mapping / affine.source.divisor[:, None] * affine.target.divisor
    return centre, weights.astype(np.float32), affine(centre[None]).astype(np.float32)


def _moved(placed: PlacedMap, single: Any, dtype: Any, normalize: bool, block: Block) -> np.ndarray:
    if single and isinstance(block, np.ndarray) and np.float32 in (block.dtype, placed.affine.mapping.dtype):
        rows = np.subtract(block, single[0], dtype=np.float32) @ single[1]
        rows += single[2]
    else:
        rows = placed(block)
    return (unit_rows(rows) if normalize else rows).astype(dtype, copy=False)
