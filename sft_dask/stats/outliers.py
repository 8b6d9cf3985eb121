"""Rows so far from all the others that they alone would set the scaling and the covariance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.clustering import MIN_GROUP
from sft_dask.numerics.resampling import PROBE_ROWS, some_rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.stats.moments import Moments

MIN_ROWS = 8
MIN_GAP = 8.0
"""An outlier is at least this many times as far from the centre as the farthest ordinary row."""
TAIL_LENGTHS = 7.0
"""A heavy tail leaves a gap this many times its mean step, on a log scale, about once in a thousand."""
STEP_VALUES = 2**18
NAMED = 5


@dataclass(frozen=True)
class Outliers:
    """How many there are, and for the first few: the row, its farthest column, and the value there."""

    count: int = 0
    named: tuple[tuple[int, int, float], ...] = ()

    def __bool__(self) -> bool:
        return self.count > 0

    def __add__(self, later: Outliers) -> Outliers:
        return Outliers(self.count + later.count, (self.named + later.named)[:NAMED])


@dataclass(frozen=True)
class Fence:
    """A row's distance is the root mean square of (row - centre) / unit. Beyond `limit` it is an outlier."""

    centre: np.ndarray
    unit: np.ndarray
    limit: float = np.inf

    @classmethod
    def around(cls, sample: np.ndarray) -> Fence:
        """Return a centre and units that no outlier moves, with no limit yet."""
        probe = some_rows(sample, PROBE_ROWS)
        columns = np.array(probe.T, np.result_type(probe, np.float32), order="C")
        columns.sort()
        centre = _mean_up_to(columns, np.full(len(columns), min(len(probe) // 2 + 2, len(probe) - 1)))
        with np.errstate(over="ignore"):
            units = _units(np.abs(columns - centre[:, None]), centre)
        return cls(centre.astype(np.float64), units.astype(np.float64))

    def limited(
        self, sample: np.ndarray, n_rows: int, labels: np.ndarray | None = None
    ) -> tuple[Fence, np.ndarray]:
        """Fence in the `n_rows` rows that `sample` was drawn from, and return the sample's distances too.

        No class is left outside as a whole.
        """
        distances = self.distances(sample)
        limit = _limit(distances, n_rows / len(sample))
        if labels is not None:
            for label in np.unique(labels[distances > limit]):
                members = np.sort(distances[labels == label])
                limit = max(limit, MIN_GAP * members[(len(members) - 1) // 2])
        return Fence(self.centre, self.unit, float(limit)), distances

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """Rows in float32 stay so: the centre is as near as they can tell."""
        scaled = rows - self.centre.astype(rows.dtype, copy=False)
        scaled /= self.unit.astype(rows.dtype, copy=False)
        return scaled

    def distances(self, block: Block) -> np.ndarray:
        step = max(1, STEP_VALUES // block.shape[1])
        squares = np.empty(block.shape[0])
        with np.errstate(over="ignore"):
            for start in range(0, len(squares), step):
                scaled = self.scaled(dense(block[start : start + step]))
                squares[start : start + step] = np.vecdot(scaled, scaled)
        return np.sqrt(squares / block.shape[1])

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's distance from the origin, to which rows in too large a unit shrink."""
        return np.linalg.norm(rows / self.unit, axis=1)

    def outside(self, block: Block) -> np.ndarray:
        return self.distances(block) > self.limit

    def outliers(self, block: Block, outside: np.ndarray, start: int = 0) -> Outliers:
        """Describe the rows of a block that are `outside`. Its first row has the number `start`."""
        places = np.flatnonzero(outside)[:NAMED]
        rows = dense(block[places])
        with np.errstate(over="ignore"):
            columns = np.abs(self.scaled(rows)).argmax(axis=1)
        values = rows[np.arange(len(rows)), columns]
        named = zip((start + places).tolist(), columns.tolist(), values.tolist(), strict=True)
        return Outliers(int(outside.sum()), tuple(named))

    def tamed(self, block: Block) -> Block:
        """Return the block with the centre in place of each outlier, for a pass that must keep its rows."""
        if not (outside := self.outside(block)).any():
            return block
        return np.where(outside[:, None], self.centre, dense(block))

    def may_be_crossed(self, moments: Moments, distances: np.ndarray) -> bool:
        """Say whether a sample's `distances` show an outlier, or the moments far more spread than they do."""
        if (distances > self.limit).any():
            return True
        with np.errstate(over="ignore", invalid="ignore"):
            mean_square = np.mean(
                moments.covariance.diagonal() / self.unit**2 + self.scaled(moments.mean) ** 2
            )
        usual = np.mean(distances**2)
        fits = mean_square <= usual + max(usual, self.limit**2 / moments.count / 2)
        return moments.count > len(distances) and self.limit < np.inf and not fits


def _units(deviations: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return a high quantile of each column's deviations that are not 0, which also suits sparse columns."""
    deviations.sort()
    varying = (deviations > 1e-12 * np.abs(centre)[:, None]).sum(axis=1)
    places = deviations.shape[1] - 1 - np.minimum(-(-varying // 8), np.maximum(varying - 1, 0))
    units = _mean_up_to(deviations, places)
    known = varying >= min(5, max(varying.max(), 1))
    # A column that hardly ever varies has no scale of its own to be out of.
    return np.where(known, units, units[known].max() if known.any() else np.abs(centre).max() or 1.0)


def _mean_up_to(ordered: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Average the five values of each row that end at its place. A plain quantile is one row's own value."""
    places = places[:, None] - np.arange(min(MIN_GROUP, ordered.shape[1]))
    values = np.take_along_axis(ordered, places.clip(0), 1)
    return values[:, -1] + ((values - values[:, -1:]) / values.shape[1]).sum(axis=1)  # exact if all are equal


def _limit(distances: np.ndarray, rows_per_sampled: float) -> float:
    """Put the limit in the innermost wide gap among the farthest tenth, or else a gap beyond them all."""
    logs = np.log(np.sort(np.minimum(distances[distances > 0], 1e150))[::-1])
    if len(logs) < MIN_ROWS:
        return np.inf
    most, tail = max(2, len(logs) // 10), int(np.clip(len(logs) // 8, 4, 50))
    # Hill's estimate of the tail's mean step, were the first 0, 1, 2... rows outliers.
    windows = np.lib.stride_tricks.sliding_window_view(logs[: most + tail + 1], tail + 1)
    steps = windows[:, :-1].mean(axis=1) - windows[:, -1]
    limits = windows[:, 0] + np.maximum(np.log(MIN_GAP), TAIL_LENGTHS * steps)
    gaps = np.flatnonzero(logs[:most] > limits[1:])
    ordinary = gaps[-1] + 1 if len(gaps) else 0
    with np.errstate(over="ignore"):
        return float(np.exp(limits[ordinary] + steps[ordinary] * np.log(max(rows_per_sampled, 1))))
