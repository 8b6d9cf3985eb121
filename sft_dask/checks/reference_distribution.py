"""Where the rows of a fit lie, and whether other rows lie there too.

One class or one row may be far from the mean of the data, but it is always close to some of its rows. So a
new row is measured against its own nearest neighbours, as in the local outlier factor. Means of small
groups of rows stand for the neighbours, so that a model holds no row.

References
----------
Breunig, Kriegel, Ng and Sander (2000), "LOF: identifying density-based local outliers", SIGMOD.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sft_dask.numerics.clustering import means_of, microaggregate
from sft_dask.numerics.duplicates import distinct_rows
from sft_dask.numerics.neighbours import nearest_neighbours
from sft_dask.numerics.pca import principal_axes, scores_and_residuals
from sft_dask.numerics.resampling import subsample
from sft_dask.stats.moments import Moments
from sft_dask.stats.outliers import Fence

MIN_ROWS = 12
ROWS, MAX_VALUES = (600, 1500), 2**20
"""The fewest and the most rows that a reference is taken from, and the most values between those."""
SHAPING_ROWS = 300
AXES = 16
NOISE = 0.01
"""The least variance of any direction, as a share of the mean one, so that a slight drift is no fault."""
RARE = 1.5
"""One row is out when a ratio is this many times what 1 in 200 of the fit's rows reach."""
MAJORITY = 0.7
"""The share of the rows that must be out, for the fault to be that of the data and not of some rows."""
SEVERAL = 8
WILD = 100.0
"""Where only moments are known, an outlier is this many deviations out, on average over its columns."""


@dataclass(frozen=True)
class ColumnMoments:
    """The mean and the deviation of each column over `count` rows. Moments tell no more of a distribution."""

    mean: np.ndarray
    deviation: np.ndarray
    count: int

    @classmethod
    def of(cls, moments: Moments) -> ColumnMoments:
        return cls(moments.mean, np.sqrt(moments.covariance.diagonal()), moments.count)

    @cached_property
    def varies(self) -> np.ndarray:
        return self.deviation > 1e-12 * np.abs(self.mean)

    @cached_property
    def unit(self) -> np.ndarray:
        """Return the deviations, with the largest standing in for those of constant columns."""
        return np.where(self.varies, self.deviation, self.deviation.max() if self.varies.any() else np.inf)

    @cached_property
    def fence(self) -> Fence:
        return Fence(self.mean, self.unit, WILD * (1 + 20 / self.count))


@dataclass(frozen=True)
class ReferenceDistribution:
    """Rows are scaled by `fence`, and then have coordinates along `axes`, and a remainder off them.

    A row has three ratios, each about 1 if it belongs: its squared distance from its neighbours over theirs
    from their own, its squared remainder over theirs, and the inverse of that.
    """

    fence: Fence
    column_moments: ColumnMoments
    low: np.ndarray  # bounds on each scaled column
    high: np.ndarray
    narrowest: np.ndarray  # the least deviation of each scaled column over several rows
    axes: np.ndarray  # (d, k), orthonormal
    axis_deviations: np.ndarray  # (k,), which divide the coordinates
    points: np.ndarray  # (m, k): the mean coordinates of small groups of the fit's rows
    sizes: np.ndarray  # (m, 2): their rows' mean squared distance from the nearest points, and remainder
    least_remainder: float
    rare: np.ndarray  # (3,): the ratios that a sound row seldom reaches
    neighbours: int = 2
    shortest: float = 0.0  # no row of the fit is nearer to the origin, in the fence's units

    @classmethod
    def of(cls, sample: np.ndarray, n_rows: int = 0) -> ReferenceDistribution | None:
        """Return the distribution of the `n_rows` rows that `sample` stands for, or None if it shows none."""
        rows = sample[subsample(len(sample), int(np.clip(MAX_VALUES // sample.shape[1], *ROWS)))]
        fence, distances = Fence.around(rows).limited(rows, n_rows)
        if (outside := distances > fence.limit).any():
            rows = rows[~outside]
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = fence.scaled(rows).astype(np.float32, copy=False)
            lengths = np.vecdot(scaled, scaled).astype(np.float64)
        distinct = distinct_rows(scaled)  # a row's own copy would be a nearer neighbour than any new row has
        if len(distinct) < MIN_ROWS or not np.isfinite(lengths).all():
            return None
        # Rows that shaped the axes lie nearer to them than new ones will, so the others set the sizes.
        shaping = np.zeros(len(distinct), bool)
        shaping[subsample(len(distinct), min(len(distinct) // 2, SHAPING_ROWS))] = True
        axes = principal_axes(scaled[distinct[shaping]], min(AXES, shaping.sum() // 2))[1]
        along, remainders = scores_and_residuals(scaled[distinct].astype(np.float64), axes)
        remainders += (floor := NOISE * float(lengths.mean()))
        remainders[shaping] *= np.median(remainders[~shaping]) / np.median(remainders[shaping])
        deviations = np.sqrt(np.mean(along[~shaping] ** 2, axis=0) + floor / rows.shape[1])
        points = (along / deviations).astype(np.float32)
        groups = microaggregate(points, len(points))
        if len(groups) < cls.neighbours:
            return None
        centres, own, spare = means_of(points, groups), np.zeros(len(points), int), np.ones(len(points))
        for number, group in enumerate(groups):
            own[group], spare[group] = number, 1 - 1 / len(group)
        near, squares = nearest_neighbours(points, centres, cls.neighbours)
        squares = np.where(near == own[:, None], squares / spare[:, None] ** 2, squares)  # as if left out
        of_rows = np.stack([squares.mean(axis=1) + 1e-3 * len(deviations), remainders], axis=1)
        sizes = means_of(of_rows, groups)
        slack = 1 + 20 / len(distinct)  # few rows say little of where the ends are
        ends = fence.scaled(np.stack([sample.min(axis=0), sample.max(axis=0)]).astype(np.float64))
        ends = np.stack([np.floor(ends[0]), np.ceil(ends[1])])  # or they would be the extreme rows' values
        room = slack * np.maximum(1, (ends[1] - ends[0]) / 8)
        mean, deviation = fence.centre + fence.unit * scaled.mean(axis=0), fence.unit * scaled.std(axis=0)
        return cls(
            fence,
            ColumnMoments(mean, deviation, len(rows)),
            ends[0] - room,
            ends[1] + room,
            _narrowest(scaled[:: -(-len(scaled) // SHAPING_ROWS)]),
            axes,
            deviations,
            centres,
            sizes,
            floor,
            RARE * slack * np.quantile(_three(of_rows / sizes[near].mean(axis=1))[~shaping], 0.995, axis=0),
            shortest=float(2 ** np.floor(np.log2(fence.lengths(rows).min() + 1e-300))),
        )

    @cached_property
    def _wide_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Among thousands of columns, a sound row often sets a record in one."""
        room = 3 * (self.high - self.low)
        return self.low - room, self.high + room

    def ratios(self, scaled: np.ndarray) -> np.ndarray:
        """Return the three ratios of each scaled row."""
        along, remainders = scores_and_residuals(scaled.astype(np.float32, copy=False), self.axes)
        points = (along / self.axis_deviations).astype(np.float32)
        near, squares = nearest_neighbours(points, self.points, self.neighbours)
        sizes = self.sizes[near].sum(axis=1)
        sizes[:, 0] = squares.sum(axis=1) / sizes[:, 0]
        sizes[:, 1] = self.neighbours * (remainders + self.least_remainder) / sizes[:, 1]
        return _three(sizes)

    def stray_columns(self, scaled: np.ndarray) -> np.ndarray:
        """Return the columns that are out of their range in most rows, or that have lost their spread."""
        low, high = (self.low, self.high) if len(scaled) >= SEVERAL else self._wide_bounds
        out = (scaled < low) | (scaled > high)
        columns = out[0] if len(scaled) == 1 else out.sum(axis=0) > MAJORITY * len(scaled)
        if len(scaled) >= SEVERAL and len(np.unique(scaled.sum(axis=1))) >= SEVERAL:
            columns |= scaled.std(axis=0) < self.narrowest
        return columns.nonzero()[0]


Reference = ReferenceDistribution | ColumnMoments


def _three(ratios: np.ndarray) -> np.ndarray:
    return np.concatenate([ratios, 1 / ratios[:, 1:]], axis=1)


def _narrowest(scaled: np.ndarray) -> np.ndarray:
    """Return a quarter of the shortest range that holds a twentieth of the rows: 0 for a column with ties."""
    span, ordered = max(4, len(scaled) // 20), np.sort(scaled, axis=0)
    return (ordered[span:] - ordered[:-span]).min(axis=0) / 4
