"""A fitted regressor, and what it says of a block of target rows."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sft_dask.checks.calibrated_range import CalibratedRange
from sft_dask.errors import TransferWarning
from sft_dask.execution.row_map import RowMap
from sft_dask.models.map import FittedMap
from sft_dask.numerics.clustering import MANY_FEATURES, MIN_GROUP, means_of
from sft_dask.numerics.resampling import subsample
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.regression.heads import ValueHead
from sft_dask.settings.allowed import check_coverage
from sft_dask.settings.fit import RegressorSettings
from sft_dask.verdict.values import ValueVerdict

STATUS, ENDS = np.dtype("U7"), ("", "_low", "_high")
RANGE_COLUMNS = [("familiarity", "f8"), ("outside_range", "?"), ("hotelling", "f8"), ("residual", "f8")]
UNKNOWN_SOURCE_ERROR = (
    "The intervals are for what source_model would predict, as its own error is not known. For intervals "
    "of the true values, give source_error or labeled_target"
)


@dataclass(frozen=True)
class HeldOutValues:
    """Held-out predictions and their references, (n, k), for a report to draw. The pairs come first."""

    predicted: np.ndarray
    reference: np.ndarray
    untransferred: np.ndarray | None
    n_pairs: int

    def for_storage(self, most: int, n_features: int) -> HeldOutValues:
        """Keep about `most` points. Each column is sorted by itself, so that no row can be put together.

        Where rows have few features, a point is the mean of several.
        """
        kept = subsample(len(self.reference), most)
        columns = self.predicted, self.reference, self.untransferred
        table = np.stack([part for part in columns if part is not None], 1)
        size, parts = MIN_GROUP if n_features < MANY_FEATURES else 1, []
        for rows in (table[kept[kept < self.n_pairs]], table[kept[kept >= self.n_pairs]]):
            rows = np.take_along_axis(rows, rows[:, 1:2].argsort(axis=0), axis=0)
            groups = np.array_split(np.arange(len(rows)), len(rows) // size) if len(rows) >= size else []
            parts.append(means_of(rows, groups))
        predicted, reference, *others = np.concatenate(parts).swapaxes(0, 1)
        return HeldOutValues(predicted, reference, others[0] if others else None, len(parts[0]))


@dataclass(frozen=True)
class FittedRegressor:
    settings: RegressorSettings
    map: FittedMap
    head: ValueHead
    range: CalibratedRange
    checks: HeldOutValues
    verdict: ValueVerdict

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction: () if y was a vector."""
        return np.shape(self.verdict.error)

    def value_map(self) -> RowMap:
        return self._map(partial(_values, self.shape), self.shape)

    def outside_map(self) -> RowMap:
        return self._map(is_outside, (), np.bool_)

    def familiarity_map(self) -> RowMap:
        return self._map(_familiarity, ())

    def status_map(self) -> RowMap:
        return self._map(_status, (), STATUS)

    def distance_map(self) -> RowMap:
        return self._map(_distances, (2,))

    def interval_map(self, coverage: float) -> RowMap:
        """Return the map to both ends of each row's intervals."""
        return self._map(partial(_intervals, self.half_width(coverage), self.shape), (2, *self.shape))

    def table_map(self) -> RowMap:
        """Return the map to a table of each row's values and its status."""
        names = self.verdict.names
        if not all(names) or len({*names, "status"}) <= len(names):
            names = tuple(f"y{place}" for place in range(len(names)))
        table = np.dtype([*((name, np.float64) for name in names), ("status", STATUS)])
        return self._map(partial(_table, table, None), (), table)

    def confidence_map(self, coverage: float) -> RowMap:
        """Return the map to a table: each value with its interval, then how the row lies to the range."""
        # The names become those of arrays in a store, so they must be plain and distinct.
        names = [re.sub(r"\W+", "_", name).strip("_")[:100] for name in self.verdict.names]
        taken = ["status", "ids", *dict(RANGE_COLUMNS)]
        taken += [name.lower() + end for name in names for end in ENDS]
        if not all(names) or len(set(taken)) < len(taken):
            names = [f"y{place}" for place in range(len(names))]
        values = [(name + end, np.float64) for name in names for end in ENDS]
        table = np.dtype([*values, *RANGE_COLUMNS, ("status", STATUS)])
        return self._map(partial(_table, table, self.half_width(coverage)), (), table)

    def warn_of_intervals(self) -> None:
        if not self.verdict.counts_source_error:
            warnings.warn(UNKNOWN_SOURCE_ERROR, TransferWarning, stacklevel=3)

    def half_width(self, coverage: float) -> np.ndarray:
        return self.verdict.half_width(check_coverage(coverage))

    def _map(self, function: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: Any = float) -> RowMap:
        return RowMap(partial(function, self.head, self.range), shape, np.dtype(dtype), "Predicting")


def _values(shape: tuple[int, ...], head: ValueHead, calibrated: CalibratedRange, block: Block) -> np.ndarray:
    return head(block).reshape(-1, *shape)


def is_outside(head: ValueHead, calibrated: CalibratedRange, block: Block) -> np.ndarray:
    return calibrated.excess(dense(block), head(block)) > 1


def _distances(head: ValueHead, calibrated: CalibratedRange, block: Block) -> np.ndarray:
    return calibrated.distances(dense(block))


def _familiarity(head: ValueHead, calibrated: CalibratedRange, block: Block) -> np.ndarray:
    return 1 / (1 + calibrated.excess(dense(block), head(block)) ** calibrated.power)


def _status(head: ValueHead, calibrated: CalibratedRange, block: Block) -> np.ndarray:
    return np.where(is_outside(head, calibrated, block), "outside", "ok")


def _intervals(
    half: np.ndarray, shape: tuple[int, ...], head: ValueHead, calibrated: CalibratedRange, block: Block
) -> np.ndarray:
    values = head(block)
    half = half * calibrated.widths(calibrated.excess(dense(block), values))
    return np.stack([values - half, values + half], axis=1).reshape(-1, 2, *shape)


def _table(table: Any, half: Any, head: ValueHead, calibrated: CalibratedRange, block: Block) -> np.ndarray:
    """With the `half` widths of intervals, the table has those and the `RANGE_COLUMNS` too."""
    values, rows = head(block), dense(block)
    excess, columns = calibrated.excess(rows, values), [*values.T]
    if half is not None:
        half = half * calibrated.widths(excess)
        ends = np.stack([values, values - half, values + half], axis=2).reshape(len(values), -1)
        columns = [*ends.T, 1 / (1 + excess**calibrated.power), excess > 1, *calibrated.distances(rows).T]
    return np.asarray(np.rec.fromarrays([*columns, np.where(excess > 1, "outside", "ok")], table), table)
