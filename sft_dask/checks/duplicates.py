"""Rows that repeat an earlier one, exactly or nearly. Held out, each would be judged by its own copy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sft_dask.numerics.neighbours import nearest_neighbours, squared_distances
from sft_dask.numerics.resampling import ESTIMATE_ROWS, PROBE_ROWS, some_rows, subsample
from sft_dask.stats.outliers import Fence

SKETCH_WIDTH, SKETCHED_COLUMNS = 96, 256
LOOSE, STRICT = (0.1, 0.4), (0.005, 0.05)
"""Two tests: about the share of distinct rows that each takes for repeats, and the share that is believed."""
MAX_RATIO = 0.55
"""A repeat is at most this far, as a share of the distance at which other objects begin."""
FARTHEST = 0.45
"""And at most this far, as a share of the usual distance between two rows."""
FEW_COPIES, FEW_COPIES_RATIO, MANY_COPIES_RATIO = 4, 0.35, 0.08
"""The same share, where only the rows themselves show where other objects begin."""
NEIGHBOURS = 12
MIN_DISTINCT = 6
"""Fewer tight groups than this are taken for classes."""
STEP = 256


def sketches(rows: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Scale all as `rows` need, and project them at random to a few columns, which keeps distances."""
    rng, probe = np.random.default_rng(0), some_rows(rows, PROBE_ROWS)
    parts, width = [probe, rows, *others], rows.shape[1]
    # Where most values are not 0, some of the columns keep the distances as well as all of them.
    if width > SKETCHED_COLUMNS and np.count_nonzero(probe) > probe.size / 2:
        columns, width = subsample(width, SKETCHED_COLUMNS), SKETCHED_COLUMNS
        parts = [part.take(columns, axis=1) for part in parts]
    fence = Fence.around(parts[0])
    # A column that varies by noise alone must not be blown up to the size of the others.
    fence = replace(fence, unit=np.maximum(fence.unit, np.median(fence.unit) / 4))
    with np.errstate(over="ignore"):
        scaled = [np.clip(fence.scaled(part), -1e6, 1e6) for part in parts[1:]]
    if width > SKETCH_WIDTH:
        projection = rng.standard_normal((width, SKETCH_WIDTH)) / np.sqrt(SKETCH_WIDTH)
        scaled = [part @ projection.astype(part.dtype) for part in scaled]
    return [part.astype(np.float64, copy=False) for part in scaled]


def first_copies(views: Sequence[np.ndarray], unpaired: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return for each row the position of its first copy, which for most rows is their own.

    A copy is close in every view. `unpaired` has other rows of each view, where there are any: they tell
    a repeated object, which has none of them near, from a tight class or a common value, which has many.
    """
    own = np.arange(len(views[0]))
    if len(own) < 2 or _repeats_by_nature(views):
        return own
    sides = [_View(rows, others) for rows, others in zip(views, unpaired, strict=True)]
    for chance, believed in (LOOSE, STRICT):
        first = _first_close(sides, chance)
        if (share := np.mean(first != own)) >= believed:
            return first
        if share < STRICT[1]:
            break
    # A few close rows are natural, and hardly flatter a score. Equal ones are still the same object.
    for row in np.flatnonzero(first != own):
        if not all(np.array_equal(rows[row], rows[first[row]]) for rows in views):
            first[row] = row
    return first


def _repeats_by_nature(views: Sequence[np.ndarray]) -> bool:
    """Say whether the columns take so few values that different objects often have equal rows."""
    probe = np.hstack([some_rows(rows, PROBE_ROWS) for rows in views])
    # The most varied columns are those that make equal rows rare.
    varied = np.argsort(np.count_nonzero(probe == probe[0], axis=0))[:SKETCH_WIDTH]
    probe = np.sort(probe[:, varied], axis=0)
    positions = np.arange(len(probe))[:, None]
    starts = np.where(np.diff(probe, axis=0, prepend=np.nan) != 0, positions, 0)
    ties = (positions - np.maximum.accumulate(starts)).sum(axis=0) / (len(probe) * (len(probe) - 1) / 2)
    return len(views[0]) * float(np.prod(ties)) > 0.2 and bool((ties < 1).any())


def _first_close(sides: Sequence[_View], chance: float) -> np.ndarray:
    count = len(sides[0].rows)
    first = np.arange(count)
    # Views that have other rows decide, and the rest only have to agree.
    judges = [side for side in sides if side.others is not None] or sides

    def close(rows: np.ndarray) -> np.ndarray:
        distances = {side: squared_distances(side.rows[rows], side.rows) for side in sides}
        found = np.all([distances[side] <= side.farthest for side in sides], axis=0)
        found[np.arange(len(rows)), rows] = False
        for side in judges:
            if (some := found.any(axis=1)).any():
                near = distances[side][some]
                found[some] &= near < side.radii(rows[some], near, chance)[:, None]
        return found

    if count > 4 * PROBE_ROWS and close(subsample(count, PROBE_ROWS)).any(axis=1).mean() < STRICT[1]:
        return first
    for start in range(0, count, STEP):
        rows = np.arange(start, min(start + STEP, count))
        found = close(rows) & (np.arange(count) < rows[:, None])
        for place in np.flatnonzero(found.any(axis=1)):
            first[rows[place]] = first[found[place].argmax()]
    return first


def copies_among(rows: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Say which of `rows` are all but the same as one of `originals`, as after rounding or slight noise."""
    found = np.zeros(len(rows), bool)
    if len(rows) <= NEIGHBOURS:
        return found
    ours, theirs = sketches(rows, originals)
    ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    ratio = min(FEW_COPIES_RATIO, (STRICT[0] / NEIGHBOURS) ** _flatness(some_rows(theirs, PROBE_ROWS), ours))
    near, distances = nearest_neighbours(theirs, ours, NEIGHBOURS)
    found[near[distances < ratio**2 * distances[:, -1:]]] = True
    return found


class _View:
    def __init__(self, rows: np.ndarray, others: np.ndarray | None) -> None:
        self.others = None
        if others is None or len(others) < 2 * NEIGHBOURS:
            (self.rows,) = sketches(rows)
        else:
            self.rows, self.others = sketches(rows, some_rows(others, ESTIMATE_ROWS))
        probe = some_rows(self.rows, PROBE_ROWS)
        usual = 2 * float(probe.var(axis=0).sum())
        self.rounding, self.farthest = 1e-12 * usual, FARTHEST**2 * usual
        self.flatness = _flatness(probe, self.rows if self.others is None else self.others)

    def radii(self, rows: np.ndarray, distances: np.ndarray, chance: float) -> np.ndarray:
        """Return the squared distance within which each of `rows` has its copies."""
        within_gap = self._within_gap(distances, chance)
        if self.others is None:
            return within_gap
        # Not the nearest, as the unpaired rows may hold copies too.
        rank = int(np.clip(len(self.others) / len(self.rows) + 3, 3, len(self.others) // 4))
        beyond = nearest_neighbours(self.rows[rows], self.others, rank + 1)[1][:, rank]
        expected = (rank + 1) * len(self.rows) / len(self.others)
        ratio = min(MAX_RATIO, (chance / expected) ** self.flatness)
        radii = np.maximum(ratio**2 * beyond, np.minimum(within_gap, MAX_RATIO**2 * beyond))
        return np.where(beyond > self.rounding, radii, 0)

    def _within_gap(self, distances: np.ndarray, chance: float) -> np.ndarray:
        """Copies show as a wide gap in a row's sorted distances. A large group may be a class instead."""
        most = min(max(FEW_COPIES, distances.shape[1] // MIN_DISTINCT), distances.shape[1] - 1)
        ordered = np.maximum(np.sort(distances, axis=1), self.rounding)
        few = min(FEW_COPIES_RATIO, max(chance**self.flatness, MANY_COPIES_RATIO))
        ratios = np.where(np.arange(1, most) < FEW_COPIES, few, MANY_COPIES_RATIO)
        radii = ratios**2 * ordered[:, 2 : most + 1]
        return np.where(ordered[:, 1:most] < radii, radii, 0).max(axis=1, initial=2 * self.rounding)


def _flatness(probe: np.ndarray, rows: np.ndarray) -> float:
    """Return 1 / the data's local dimension, as Levina and Bickel estimate it, less possible copies."""
    if len(rows) <= NEIGHBOURS:
        return 1.0
    inner, outer = nearest_neighbours(probe, rows, NEIGHBOURS + 1)[1][:, [FEW_COPIES, NEIGHBOURS]].T
    apart = inner > 1e-6 * outer
    steps = np.sum(1 / np.arange(FEW_COPIES + 1, NEIGHBOURS + 1))
    return float(np.median(np.log(outer[apart] / inner[apart]))) / 2 / steps if apart.any() else 1.0
