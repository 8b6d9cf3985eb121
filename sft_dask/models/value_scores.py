"""How a regressor does on target rows whose true values are known, in one streamed pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sft_dask.checks.calibrated_range import CalibratedRange
from sft_dask.execution.passes import fold
from sft_dask.io.aligning import match_labels
from sft_dask.io.labels import split_by_labels
from sft_dask.io.rows import Rows
from sft_dask.io.values import Values
from sft_dask.models.regressor import FittedRegressor
from sft_dask.models.scoring import RunningSum, checked_weights, open_weights, total_weight
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.regression.heads import ValueHead

COVERAGE = 0.9
FIGURES = {
    "n_samples": ("Samples", "{:,.0f}"),
    "rmse": ("RMSEP", "{:.4g}"),
    "expected_error": ("Expected", "{:.4g}"),
    "sep": ("SEP", "{:.4g}"),
    "bias": ("Bias", "{:+.3g}"),
    "slope": ("Slope", "{:.3f}"),
    "rpd": ("RPD", "{:.3g}"),
    "r2": ("R2", "{:.3f}"),
    "covered": ("In 90% interval", "{:.0%}"),
}


@dataclass(frozen=True)
class ValueScores:
    """Each array has an entry for each column, or NaN if there is none. The scans of a sample count once.

    `sep` is the standard deviation of the errors, and `rpd` that of the true values over it. `slope` is
    that of the true values against the predictions. `covered` is the share inside the 90% intervals.
    """

    n_rows: int
    names: tuple[str, ...]
    n_samples: np.ndarray
    rmse: np.ndarray
    expected_error: np.ndarray
    sep: np.ndarray
    bias: np.ndarray
    slope: np.ndarray
    rpd: np.ndarray
    r2: np.ndarray
    covered: np.ndarray

    def facts(self) -> dict[str, Any]:
        """Return JSON values: a number for each figure, or a list if there are several columns."""
        figures = {name: getattr(self, name).squeeze() for name in FIGURES}
        figures = {
            name: np.where(np.isfinite(found), found, np.array(None)).tolist()
            for name, found in figures.items()
        }
        return {"rows": self.n_rows, "names": list(self.names), **figures}

    def table(self) -> list[list[str]]:
        rows = [[f"{self.n_rows:,} rows", *(title for title, _ in FIGURES.values())]]
        for column, name in enumerate(self.names):
            rows.append(
                [name, *(form.format(getattr(self, key)[column]) for key, (_, form) in FIGURES.items())]
            )
        return rows


def score_values(
    fitted: FittedRegressor, rows: Rows, values: Values, sample_weight: Any = None
) -> ValueScores:
    values = values.matched(fitted.verdict.names, len(fitted.verdict.names), "the model")
    # Measured from the middle of the calibration's range, the sums of squares do not cancel.
    middle = (fitted.range.low + fitted.range.high) / 2
    make = partial(
        RunningSum, partial(_terms, fitted.head, fitted.range, middle, fitted.half_width(COVERAGE))
    )
    kept, known, _ = split_by_labels(rows, match_labels(rows, values), "left out of the score")
    totals = fold([kept, known, *open_weights(sample_weight, rows, kept)], make, "Scoring").total
    count = totals[0]
    total_weight(count.max())
    with np.errstate(divide="ignore", invalid="ignore"):
        squares, bias, covered, mean, true_squares, products = totals[1:] / count
        variance, scatter, covariance = (
            true_squares - mean**2,
            np.maximum(squares - bias**2, 0),
            products - mean * bias,
        )
        r2 = np.where(variance <= 1e-14 * true_squares, squares == 0, 1 - squares / variance)
        sep, rpd = np.sqrt(scatter * count / (count - 1)), np.sqrt(variance / scatter)
        slope = (variance + covariance) / (variance + 2 * covariance + scatter)
    names, expected = fitted.verdict.names, np.atleast_1d(fitted.verdict.error)
    return ValueScores(
        kept.n_rows, names, count.round(6), np.sqrt(squares), expected, sep, bias, slope, rpd, r2, covered
    )


def _terms(
    head: ValueHead,
    calibrated: CalibratedRange,
    middle: np.ndarray,
    half: np.ndarray,
    block: Block,
    true: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    predicted = head(block)
    errors, centred = predicted - true, true - middle
    inside = np.abs(errors) <= half * calibrated.widths(calibrated.excess(dense(block), predicted))
    terms = np.ones_like(errors), errors**2, errors, inside, centred, centred**2, centred * errors
    return checked_weights(weights, len(true)) @ np.where(np.isnan(true), 0, np.stack(terms))
