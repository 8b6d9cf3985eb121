"""How far to trust predicted values, in their own units."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sft_dask.checks.screening import Finding
from sft_dask.markup import html_table
from sft_dask.stats.values import Measured
from sft_dask.verdict.transfer import OUTLOOK, Verdict

ENOUGH_LABELLED = 20
"""With this many labelled target rows, their errors alone give the verdict."""
USELESS = 0.9
"""An error of this share of the values' standard deviation is hardly better than predicting their mean."""
MANY_OUTSIDE = 0.25
ODD_PAIR, ODD_PAIR_SHARE = 8.0, 0.5
"""A pair is named if its error is this many times the median, and is this share of all the squared error."""
ODD_VALUE_SHARE = 0.7
CONTRADICTS, SCATTERED, SHIFTED = 3.0, 0.5, 3.0
"""Labelled target values contradict the source's if they miss by this many expected errors, and if they also
scatter or shift by so many of the source values' standard deviations."""
SHOWN_COLUMNS = 10


@dataclass(frozen=True)
class ValueVerdict:
    """What held-out rows say of a regressor.

    Figures are in the units of y: one number if y was a vector, and otherwise an array with one for each
    column. A figure that could not be taken is None.

    Attributes
    ----------
    error
        The expected root mean squared error on target rows.
    bias
        The mean of the prediction less the reference, on held-out rows. The reference is the true value for
        labelled target rows, if there are any, and otherwise the source's calibration on the pairs.
    source_error
        The error of the source's calibration on its own held-out rows. No transfer can promise less.
    transfer_error
        The root mean squared difference from the source's calibration, on held-out pairs.
    no_transfer_error, no_transfer_bias
        As `error` and `bias`, for the source's calibration applied straight to the target's rows.
        They are None unless both spaces hold the same features.
    slope_bias_error, pds_error
        As `no_transfer_error`, after a correction of its slope and bias, and after piecewise direct
        standardisation of the rows. Both are fitted on the pairs.
    deviation
        The standard deviation of the labelled values, which is the error of always predicting their mean.
    degrees_of_freedom
        How well `error` is known, for the Student's t of the intervals.
    outside : float
        The share of the sampled target rows that lie outside the calibration's range.
    names : tuple of str
        The columns of y.
    n_pairs, n_labeled_target : int
        The scans of one sample count once.
    map : Verdict
        The verdict on the map alone.
    warnings : tuple of str
    """

    outside: float
    names: tuple[str, ...]
    n_pairs: int
    n_labeled_target: int
    map: Verdict
    warnings: tuple[str, ...] = ()
    _: KW_ONLY
    error: Any
    bias: Any
    source_error: Any
    transfer_error: Any
    no_transfer_error: Any = None
    no_transfer_bias: Any = None
    slope_bias_error: Any = None
    pds_error: Any = None
    deviation: Any
    degrees_of_freedom: Any

    @property
    def counts_source_error(self) -> bool:
        """Whether `error` is from the true values, and not only from the source's calibration."""
        return self.source_error is not None or self.n_labeled_target >= 3

    def half_width(self, coverage: float) -> np.ndarray:
        """Return, for each column, half the width of an interval that holds this share of true values."""
        return np.atleast_1d(self.error * stdtrit(self.degrees_of_freedom, (1 + coverage) / 2))

    def lines(self) -> list[tuple[str, str]]:
        """Return the verdict as labelled sentences."""

        def each(template: str, *figures: Any) -> str:
            rows = list(zip(self.names, *map(np.atleast_1d, figures), strict=True))
            texts = [
                f"{name} " * (len(rows) > 1) + template.format(*row) for name, *row in rows[:SHOWN_COLUMNS]
            ]
            return "; ".join(texts) + "; ..." * (len(rows) > SHOWN_COLUMNS)

        labelled = f", and {self.n_labeled_target:,} labelled target rows" * bool(self.n_labeled_target)
        caveat = "" if self.counts_source_error else ", from source_model, whose own error is not known"
        doubt = ". Mind the warnings" * bool(self.warnings)
        outlook = f"Expect a root mean squared error of {each('{:.3g}', self.error)}{caveat}{doubt}"
        if self.map.unchecked == 1:
            outlook = "No error can be promised until the warnings are settled"
        figures = {
            "90% interval": ("±{:.3g}", self.half_width(0.9)),
            "Bias": ("{:+.2g}", self.bias),
            "No transfer": ("{:.3g} (bias {:+.2g})", self.no_transfer_error, self.no_transfer_bias),
            "Slope and bias": ("{:.3g}", self.slope_bias_error),
            "PDS": ("{:.3g}", self.pds_error),
            "Source error": ("{:.3g}", self.source_error),
            "Transfer error": ("{:.3g}", self.transfer_error),
            "Spread of y": ("{:.3g}", self.deviation),
        }
        lines = [(OUTLOOK, outlook), ("Pairs", f"{self.n_pairs:,}{labelled}")]
        lines += [(label, each(*parts)) for label, parts in figures.items() if parts[1] is not None]
        lines.append(("Outside range", f"{self.outside:.0%} of the target rows"))
        return lines + [("Warning", text) for text in self.warnings]

    def _repr_html_(self) -> str:
        return html_table(self.lines())

    def __str__(self) -> str:
        return "\n".join(f"{label + ':':17}{text}" for label, text in self.lines())


@dataclass(frozen=True)
class Errors:
    """Held-out predictions less their references: the mean and the mean square over each sample's scans.

    The first `n_pairs` samples are against the source's calibration, and the others against true values, with
    NaN for a gap. `source` is that calibration's own mean squared error, measured on `source_rows` samples.
    """

    source: np.ndarray | None  # (k,)
    source_rows: np.ndarray | float
    means: np.ndarray  # (samples, k)
    squares: np.ndarray
    n_pairs: int

    @property
    def transfer(self) -> np.ndarray:
        return self.squares[: self.n_pairs].mean(axis=0)

    def expected(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean squared error on the target, and its degrees of freedom by Satterthwaite's rule."""
        labelled, count = self._of_labelled(self.squares)
        enough = count >= (3 if self.source is None else ENOUGH_LABELLED)
        share = np.where(enough, 1.0, count / (count + self.n_pairs))
        parts = [((1 - share) * self.transfer, self.n_pairs - 1.0), (share * labelled, np.maximum(count, 1))]
        if self.source is not None:
            parts.append(((1 - share) * self.source, self.source_rows - 1.0))
        total = np.sum([part for part, _ in parts], axis=0)
        doubt = np.sum([(part / np.where(total > 0, total, 1)) ** 2 / count for part, count in parts], axis=0)
        return total, 1 / np.maximum(doubt, 1e-6)

    def bias(self) -> np.ndarray:
        labelled, count = self._of_labelled(self.means)
        return np.where(count, labelled, self.means[: self.n_pairs].mean(axis=0))

    def _of_labelled(self, figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean of each column over the labelled samples, or 0, and how many it has."""
        count = np.sum(~np.isnan(figures[self.n_pairs :]), axis=0)
        return np.nansum(figures[self.n_pairs :], axis=0) / np.maximum(count, 1), count


def judge_values(
    errors: Errors,
    others: dict[str, Errors],
    deviation: np.ndarray,
    outside: float,
    names: tuple[str, ...],
    is_vector: bool,
    of_map: Verdict,
) -> ValueVerdict:
    """`others` are the errors of `simple_transfers`. If y `is_vector`, the figures are plain numbers."""

    squares, freedom = errors.expected()
    error, source = np.sqrt(squares), None if errors.source is None else np.sqrt(errors.source)
    figures: dict[str, Any] = {f"{key}_error": np.sqrt(other.expected()[0]) for key, other in others.items()}
    without, problems = figures.get("no_transfer_error"), list(of_map.warnings)
    for column, name in enumerate(names):
        own = (np.nan if each is None else each[column] for each in (error, source, without, deviation))
        problems += _problems(name, *own)
    if outside > MANY_OUTSIDE:
        problems.append(
            f"{outside:.0%} of the target rows lie outside the calibration's range, where its error is not "
            "known. Add labelled rows and pairs that are like them"
        )
    figures |= {
        # Where held-out pairs do not speak, a prediction is taken to be unrelated to the true value.
        "error": np.sqrt(squares + of_map.unchecked * np.maximum(2 * deviation**2 - squares, 0)),
        "bias": errors.bias(),
        "source_error": source,
        "transfer_error": np.sqrt(errors.transfer),
        "no_transfer_bias": others["no_transfer"].bias() if others else None,
        "deviation": deviation,
        "degrees_of_freedom": freedom,
    }
    if is_vector:
        figures = {name: None if found is None else float(found[0]) for name, found in figures.items()}
    counts = of_map.n_pairs, len(errors.means) - errors.n_pairs
    return ValueVerdict(outside, names, *counts, of_map, tuple(problems), **figures)


def _problems(name: str, error: float, source: float, without: float, deviation: float) -> Iterator[str]:
    """A figure that is not known is NaN, and so finds no problem."""
    spread = f"{name} has a standard deviation of {deviation:.3g}"
    if deviation == 0:
        yield f"{name} is the same in every labelled row, so that value is always predicted"
    elif np.minimum(source, error) > USELESS * deviation:
        yield (
            f"The source's own calibration is no better than the mean: {spread}, and the error on held-out "
            f"source rows is {source:.3g}. Check that the values are in the order of the source's rows, or "
            "give more rows"
        )
    elif error >= without:
        yield (
            f"The transfer is no better than none for {name}: the expected error is {error:.3g}, and "
            f"{without:.3g} with the source's calibration applied straight to the target. Use that, or give "
            "more pairs"
        )
    elif error > USELESS * deviation:
        yield (
            f"The predictions are no better than the mean: {spread}, and the expected error is {error:.3g}. "
            "Check that the pairs match, or give more pairs"
        )


def contradictions(
    misses: np.ndarray,
    shift: np.ndarray,
    before: Errors,
    deviation: np.ndarray,
    names: tuple[str, ...],
    inside: np.ndarray,
) -> list[Finding]:
    """Name a column whose labelled target values are far from what was predicted `before` they were seen.

    `inside` is the share of those predictions within the calibration's range. Beyond it, sound ones miss too.
    """
    error = np.sqrt(before.expected()[0])
    scatter = np.sqrt(pd.DataFrame((misses - shift) ** 2).mean().to_numpy())
    for column in np.flatnonzero(scatter > np.maximum(CONTRADICTS * error, SCATTERED * deviation)):
        text = (
            f"The labelled target values of {names[column]} contradict the source's calibration: it misses "
            f"them by {scatter[column]:.3g}, where {error[column]:.3g} was expected. Check that they are in "
            "the units of the source's values, and in the order of their rows"
        )
        return [Finding(text, 1.0, fatal=bool(inside[column] > 1 - MANY_OUTSIDE))]
    for column in np.flatnonzero(np.abs(shift) > np.maximum(CONTRADICTS * error, SHIFTED * deviation)):
        text = (
            f"The labelled target values of {names[column]} lie {shift[column]:+.3g} from the source's "
            "calibration, and all predictions are moved by as much. Check their units"
        )
        return [Finding(text)]
    return []


def odd_pair(squares: np.ndarray, references: np.ndarray, names: tuple[str, ...]) -> list[str]:
    """Name a pair that alone makes most of the error, as a mixed-up or spoilt standard does."""
    rounding = (1e-9 * np.abs(references).max(axis=0)) ** 2 + 1e-300
    ratios = squares / (np.median(squares, axis=0) + rounding)
    sizes = ratios.mean(axis=1)
    worst = int(sizes.argmax())
    if sizes[worst] < max(ODD_PAIR**2, ODD_PAIR_SHARE * sizes.sum()):
        return []
    column = int(ratios[worst].argmax())
    return [
        f"One pair makes {sizes[worst] / sizes.sum():.0%} of the transfer's squared error: the one whose "
        f"{names[column]} is {references[worst, column]:.4g} by the source's calibration. Check that its two "
        "rows are the same sample, or leave it out"
    ]


def odd_values(measured: Measured, names: tuple[str, ...]) -> list[str]:
    """Name a labelled value that alone makes most of its column's variance, as a slip in typing does."""
    values = measured.value_moments
    extremes = np.where(values.highest + values.lowest > 2 * values.mean, values.highest, values.lowest)
    shares = (extremes - values.mean) ** 2 / np.where(values.squares > 0, values.squares, np.inf)
    if measured.samples is not None:
        shares *= np.maximum(np.sum(measured.values == extremes, axis=0), 1)
    return [
        f"One labelled value of {name}, {extreme:.6g}, makes {share:.0%} of its variance. Check that value"
        for name, extreme, share in zip(names, extremes, shares, strict=False)
        if share > ODD_VALUE_SHARE and measured.n_samples >= ENOUGH_LABELLED
    ]
