"""Which target rows are like those that a calibration was made on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.pca import principal_axes, scores_and_residuals
from sft_dask.numerics.resampling import some_rows
from sft_dask.stats.moments import Moments
from sft_dask.stats.scaling import Scale

MAX_ROWS, MAX_AXES, PAIRS_PER_AXIS = 500, 10, 3
MARGIN = 1.5
"""How many times further out than nearly all of the calibration's rows a row may lie."""
RESIDUAL_MARGIN = 3.0
"""How many times the typical target row's residual a row may leave."""
WIDENING, FARTHEST = 4.0, 3.0
"""On tablets beyond a narrow calibration, nine errors in ten were within four times the interval."""
Limits = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class CalibratedRange:
    """The two tests of a principal component model, Hotelling's distance and the residual, and y's range.

    A row is scaled by `scale`. Its scores on `axes`, (d_t, r), may have length 1 once divided by `reaches`,
    and what the axes leave of it may have length `residual`. Predictions may run from `low` to `high`, (k,).
    """

    scale: Scale
    axes: np.ndarray
    reaches: np.ndarray
    residual: float
    low: np.ndarray
    high: np.ndarray
    power: float = 4.0  # familiarity is 1 / (1 + excess^power)
    widening: float = 0.0  # outside, an interval is widening x excess times as wide
    farthest: float = np.inf  # beyond this excess there is no interval

    @classmethod
    def of(
        cls, mapped: np.ndarray, anchors: np.ndarray, unlabelled: np.ndarray, target: Moments, limits: Limits
    ) -> CalibratedRange:
        """`mapped` are the calibration's rows in the target space, and `anchors` target rows with values.

        Mapped rows lack the target's own noise, so the `unlabelled` rows say what residual is usual.
        """
        mapped, anchors = (some_rows(rows, MAX_ROWS) for rows in (mapped, anchors))
        reference = np.vstack([mapped, anchors])
        spreads = reference.std(axis=0)
        floor = 1e-3 * Scale.of(target, "standard").divisor
        scale = Scale(reference.mean(axis=0), np.maximum(spreads, floor))
        squares, axes = principal_axes(scale.apply(reference))
        count = max(min(MAX_AXES, len(anchors) // PAIRS_PER_AXIS, len(axes) // 2), 1)
        axes, deviations = axes[:, :count], np.sqrt(squares[:count] / len(reference))
        trial = cls(scale, axes, deviations, 1.0, *limits)
        distances, residuals = trial._lengths(reference)
        usual = np.median(trial._lengths(np.vstack([anchors, unlabelled[:MAX_ROWS]]))[1])
        residual = max(RESIDUAL_MARGIN * usual, MARGIN * np.quantile(residuals, 0.95), 1e-6)
        reaches = deviations * MARGIN * np.quantile(distances, 0.98)
        return cls(scale, axes, reaches, float(residual), *limits, widening=WIDENING, farthest=FARTHEST)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's Hotelling distance and residual, (n, 2), as shares of their limits."""
        return np.column_stack(self._lengths(rows)) / [1, self.residual]

    def excess(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Return how far out each row lies by the test that it does worst on. Above 1 is outside."""
        middle, reach = (self.high + self.low) / 2, (self.high - self.low) / 2
        beyond = np.abs(predictions - middle) / np.where(reach > 0, reach, np.inf)
        return np.column_stack([self.distances(rows), beyond]).max(axis=1)

    def widths(self, excess: np.ndarray) -> np.ndarray:
        """Return the factor, (n, 1), by which each row's intervals widen, or NaN to withhold them."""
        factors = np.maximum(np.where(excess > 1, self.widening * excess, 1), 1)
        return np.where(excess > self.farthest, np.nan, factors)[:, None]

    def _lengths(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, residuals = scores_and_residuals(self.scale.apply(rows), self.axes)
        return np.linalg.norm(scores / self.reaches, axis=1), np.sqrt(residuals)
