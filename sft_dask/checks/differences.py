"""Whether some rows differ from a reference distribution, and how: in scale, offset or columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sft_dask.checks.reference_distribution import MAJORITY, SEVERAL, ColumnMoments, Reference
from sft_dask.io.rows import Rows
from sft_dask.stats.outliers import Outliers


@dataclass(frozen=True)
class Bars:
    """What most rows of a batch must pass, for the batch to differ."""

    ratios: np.ndarray  # those of a `ReferenceDistribution`
    mean_square: float  # of a row's distances from a `ColumnMoments`'s means, in deviations
    shrinkage: float  # a `ColumnMoments`'s deviations over the rows' own
    patterns: bool = True  # whether a change of the whole data counts without any row being out
    offset: float = 4.0  # the typical column's, in deviations, from which it is a mistake
    class_share: float = 0.0  # up to this share of the rows may be a class that the reference lacks
    finds_order: bool = True  # in such a share too, though a class of its own may mimic another order


ANY_PART = Bars(np.array([2.2, 2.2, 1.8]), 8.0, 20.0)
"""For rows that may be as odd as one rare class."""
A_SAMPLE = Bars(np.array([1.6, 1.7, 1.5]), 4.0, 8.0, offset=2.0)
"""For rows that are meant to stand for all the data, as the pairs are."""
PROJECTED = Bars(np.array([2.2, 2.2, 1e3]), 8.0, 20.0, patterns=False)
"""For rows after a fitted projection. It follows the noise of its own rows, so all others are smaller."""
SOME, FEWEST = 0.04, 4
"""The share and the number of rows, each outside on its own, from which a part of the batch is reported."""
OUTSIDE, FAR = 2.0, 5.0
"""Times a reference's `rare` ratios: where one row gets no answer, and where rows are no data of its kind."""
GROSS_SCALE, GROSS_COLUMN = 3.0, 30.0
"""The scale, of all columns or of one, that nothing but a mistake explains."""
ALONE = 12
"""How much further out than a batch one row must be from a `ColumnMoments`, in squares."""
NAMED_COLUMNS = 5
MIN_FOR_SPREAD, MIN_FOR_PATTERN = 5, 24
SCALED, SHIFTED = 1.6, 0.5
"""The ratio of deviations, and the gap between means in deviations, from which each is named."""

Names = Sequence[str] | None


@dataclass(frozen=True)
class Difference:
    """The share of the rows that differ, and a clause on them, followed by what to check.

    A `gross` difference, such as other units, is one that no batch effect or odd class could make.
    """

    share: float
    text: str
    gross: bool


@np.errstate(all="ignore")
def find_difference(rows: np.ndarray, reference: Reference, names: Names, bars: Bars) -> Difference | None:
    excess, ratios = row_excess(rows, reference, bars)
    if isinstance(reference, ColumnMoments):
        moments, (most, columns) = reference, _outside_moments(rows, reference, bars)
    else:
        # The fewer the rows, the nearer the bar is to that for one row.
        bar = bars.ratios * np.maximum(reference.rare / bars.ratios, 1) ** len(rows) ** -0.75
        most = len(rows) > 1 and np.sum(~(ratios <= bar), axis=0).max() > MAJORITY * len(rows)
        moments, columns = reference.column_moments, reference.stray_columns(reference.fence.scaled(rows))
    out = excess > OUTSIDE
    if len(columns) or most or out.all():
        out[:] = True
    elif out.sum() < max(SOME * len(rows), FEWEST):
        pattern = bars.patterns and len(rows) >= MIN_FOR_PATTERN and _Comparison(rows, moments).pattern()
        return Difference(1.0, pattern, True) if pattern else None
    may_be_class = bool(out.mean() <= bars.class_share)
    text, gross = _Comparison(rows[out], moments).describe(columns, names, bars, may_be_class)
    is_far = bool(np.median(excess[out]) > FAR) and not may_be_class
    return Difference(float(out.mean()), text, gross or is_far)


@np.errstate(all="ignore")
def row_excess(rows: np.ndarray, reference: Reference, bars: Bars) -> tuple[np.ndarray, np.ndarray]:
    """Return how far out each row lies, and the ratios to the reference that say so.

    Sound rows seldom pass 1. Beyond `OUTSIDE` a row gets no label.
    """
    if isinstance(reference, ColumnMoments):
        ratios = (((rows - reference.mean) / reference.unit) ** 2).mean(axis=1)
        excess = ratios / (bars.mean_square * (1 + 20 / reference.count) * (1 + ALONE) / OUTSIDE)
    else:
        ratios = reference.ratios(reference.fence.scaled(rows))
        shrunk = reference.shortest / (reference.fence.lengths(rows) + 1e-100) / (2 if bars.patterns else 10)
        excess = np.maximum((ratios / np.maximum(reference.rare, bars.ratios)).max(axis=1), shrunk)
    return np.nan_to_num(excess, nan=np.inf), ratios


def _outside_moments(rows: np.ndarray, column_moments: ColumnMoments, bars: Bars) -> tuple[bool, np.ndarray]:
    """Say whether most rows are out, and list the columns that are. Moments show only gross faults."""
    count, squares = len(rows), ((rows - column_moments.mean) / column_moments.unit) ** 2
    lengths, bar = squares.sum(axis=1) / squares.shape[1], bars.mean_square * (1 + 20 / column_moments.count)
    out = np.count_nonzero(lengths > bar * (1 + ALONE / count**1.5)) > MAJORITY * count
    columns = (squares > 8 * bar * (1 + 200 / count**2)).sum(axis=0) > MAJORITY * count
    if count >= SEVERAL and len(np.unique(lengths)) >= SEVERAL and column_moments.varies.any():
        ratios = rows.std(axis=0, dtype=float) / column_moments.unit
        moving = column_moments.varies & (ratios > 1e-9)
        out |= moving.any() and np.median(ratios[moving]) < 1 / bars.shrinkage
        # A column that is often 0 may all but vanish in a class.
        columns |= moving & (ratios < bars.shrinkage**-2) & (rows != 0).all(axis=0)
    return bool(out), columns.nonzero()[0]


def describe_outliers(outliers: Outliers, rows: Rows) -> str:
    """Return a sentence that names the first rows, less its full stop."""
    listed = ", ".join(
        f"row {row} ({_column_name(column, rows.feature_names)} is {_number(value, 6)})"
        for row, column, value in outliers.named
    )
    more = f", and {outliers.count - len(outliers.named):,} more" * (outliers.count > len(outliers.named))
    how_many = "an outlier" if outliers.count == 1 else f"{outliers.count:,} outliers"
    return f"{rows.name} has {how_many}, counting from 0: {listed}{more}"


def _column_name(column: int, names: Names) -> str:
    return f"column {names[column]!r}" if names else f"column {column}"


class _Comparison:
    """`ours` and `theirs` hold each column's mean and deviation, in the rows and in the reference."""

    def __init__(self, rows: np.ndarray, column_moments: ColumnMoments) -> None:
        self.count, self.varies, self.unit = len(rows), column_moments.varies, column_moments.unit
        self.ours = np.stack([rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float)])
        self.theirs = np.stack([column_moments.mean, column_moments.deviation])
        self.gaps = np.abs(self.ours[0] - column_moments.mean) / self.unit
        self.ratios = np.where(self.varies & (self.count >= MIN_FOR_SPREAD), self.ours[1] / self.unit, 1)
        self.filled = (rows != 0).all(axis=0)
        self.noise = np.sqrt(1 / self.count + 1 / column_moments.count)
        """About the size that chance gives to each gap, and to the logarithm of each ratio."""

    def pattern(self) -> str | None:
        """Name a change of the whole data that explains these rows, and that no choice of rows mimics."""
        misfit, close = self._misfit(self.ours), 1.2 * self.noise
        # With few columns, a pattern may come by chance.
        if misfit < close + 0.5 / len(self.unit) ** 0.5:
            return None
        if self._misfit(self.ours[:, ::-1]) < min(close, 0.6 * misfit):
            return "their columns look reversed. Give both the same order, or name the columns"
        if self._is_standardised() and _is_scaled(self._ratio() ** 0.7):
            return "they look standardised, to a mean of 0 and a scale of 1 in each column. Scale both alike"
        if _is_scaled(ratio := self._ratio()) and self._misfit(self.ours / ratio) < close:
            return f"their scale is about {_times(ratio)} as large. Check the units"
        return None

    def describe(self, columns: np.ndarray, names: Names, bars: Bars, may_be_class: bool) -> tuple[str, bool]:
        """Return the likeliest cause, and whether it is gross. `columns` are known to be out."""
        width = len(self.unit)
        sizes = np.nan_to_num(np.maximum(self.gaps, np.abs(np.log(np.maximum(self.ratios, 1e-3)))))
        differing = np.union1d(columns, np.flatnonzero(sizes > 1 + 4 * self.noise))
        worst = differing[np.argsort(-sizes[differing], kind="stable")]
        others_agree = np.median(np.delete(sizes, worst)) < 0.2 + self.noise if len(worst) < width else False
        if 0 < len(worst) <= max(width // 2, 2) and others_agree:
            return self._columns(worst, names)
        if self.count >= SEVERAL and (pattern := self.pattern()):
            return pattern, True
        if self.count >= SEVERAL and (bars.finds_order or not may_be_class) and self._is_reordered():
            text = "their columns look to be in another order. Give both the same order, or name the columns"
            return text, True
        offset_is_gross = bool(np.median(self.gaps) > bars.offset)
        if _is_scaled(ratio := self._ratio()):
            gross = offset_is_gross or not 1 / GROSS_SCALE**2 < ratio < GROSS_SCALE  # one class is narrower
            return f"their scale is about {_times(ratio)} as large. Check the units", gross
        if 0 < len(columns) <= width // 4 and np.median(self.gaps) < 1 + self.noise:
            return self._columns(worst[np.isin(worst, columns)], names)
        if np.median(self.gaps) > SHIFTED + self.noise:
            offset = np.median(np.abs(self.ours[0] - self.theirs[0]))
            return (
                f"they have an offset of typically {_number(offset)}, or {np.median(self.gaps):.1f} standard "
                f"deviations, and most in {_column_name(int(self.gaps.argmax()), names)}. "
                "Check the baseline, the centring and the order of the columns"
            ), offset_is_gross
        return (
            "their columns vary together in another way. Check the order and the signs of the columns, "
            "and that the same model or instrument made both"
        ), False

    def _columns(self, worst: np.ndarray, names: Names) -> tuple[str, bool]:
        more = f"; and {len(worst) - NAMED_COLUMNS:,} more differ" * (len(worst) > NAMED_COLUMNS)
        listed = "; ".join(self._column(column, names) for column in worst[:NAMED_COLUMNS])
        ratios = self.ratios[worst]  # a column that is 0 all through may be a sparse one
        shrunk = (ratios > 0) & (ratios < 1 / GROSS_COLUMN) & self.filled[worst]
        gross = bool(((np.maximum(self.gaps[worst], ratios) > GROSS_COLUMN) | shrunk).any())
        return f"{listed}{more}. Check the units and the order of the columns", gross

    def _column(self, column: int, names: Names) -> str:
        (mean, deviation), usual = self.ours[:, column], _number(self.theirs[0, column])
        name = _column_name(column, names)
        if self.count < MIN_FOR_SPREAD or deviation <= 1e-12 * abs(mean):
            how = "always" if self.count >= MIN_FOR_SPREAD else "about"
            return f"{name} is {how} {_number(mean)}, against a mean of {usual}"
        if _is_scaled(self.ratios[column] ** 0.7):
            return f"{name} has {_times(self.ratios[column])} the scale"
        return f"{name} has an offset of {_number(mean - self.theirs[0, column])} from its mean of {usual}"

    def _ratio(self) -> float:
        if self.count < MIN_FOR_SPREAD:
            return float(np.sqrt(np.sum(self.ours**2) / np.sum(self.theirs**2)))
        moving = self.varies & (self.ours[1] > 0)
        return float(np.median(self.ratios[moving])) if moving.any() else 1.0

    def _misfit(self, moments: np.ndarray) -> float:
        return float(np.mean(np.minimum(np.abs(moments - self.theirs) / self.unit, 10)))

    def _is_standardised(self) -> bool:
        mean, deviation = self.ours[:, self.ours[1] > 0]
        return len(mean) > 1 and np.median(np.abs(mean) + np.abs(deviation - 1)) < 2 * self.noise

    def _is_reordered(self) -> bool:
        """The columns' means and deviations are the same numbers, but in other places."""
        places = self.theirs.argsort(axis=1).argsort(axis=1)
        in_order = np.take_along_axis(np.sort(self.ours, axis=1), places, axis=1)
        return self._misfit(in_order) < self._misfit(self.ours) / 4 > self.noise / 2


def _is_scaled(ratio: float) -> bool:
    return not 1 / SCALED < ratio < SCALED


def _number(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def _times(ratio: float) -> str:
    return f"1/{_number(1 / ratio)}" if 0 < ratio < 1 else f"{_number(ratio)} times"
