"""A fitted map, and the rows that it gives in either direction."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sft_dask.execution.row_map import RowMap
from sft_dask.inputs.domain import Domain
from sft_dask.io.rows import Rows
from sft_dask.mapping.bands import Band
from sft_dask.mapping.selection import Choice
from sft_dask.models.projection import Projection
from sft_dask.numerics.linalg import inner
from sft_dask.numerics.ridge import ridge_weights
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.state import Solution
from sft_dask.stats.scaling import AffineMap, PlacedMap
from sft_dask.verdict.transfer import Verdict


@dataclass(frozen=True)
class FittedMap:
    """`verdict` is None if no pairs were held out, and `band` unless the map has a prior.

    `inverse` takes the scaled target to the scaled source. It is None unless it was learnt from matches.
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
        placed = PlacedMap(self.affine, self.settings.device)
        return RowMap(placed, self.affine.mapping.shape[1:], np.dtype(np.float64), "Transforming")

    @cached_property
    def backward(self) -> AffineMap:
        """Prepared target rows to prepared source units."""
        mapping, score = self.inverse, self.verdict and self.verdict.sparse
        if mapping is None:
            noise = max(1 - max(score.r2, 0), self.least_noise) if score else self.unknown_noise
            # Directions that the map keeps less well than its errors blur them are damped.
            forward = self.affine.mapping
            shift = noise * (inner(forward, forward) / min(forward.shape) or 1.0)
            mapping = ridge_weights(forward, np.eye(len(forward)), shift)
        return AffineMap(self.affine.target, mapping, self.affine.source)

    def inverse_row_map(self) -> RowMap:
        placed = PlacedMap(self.backward, self.settings.device)
        return RowMap(placed, self.affine.mapping.shape[:1], np.dtype(np.float64), "Transforming")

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
