"""How a regressor does on target rows whose true values are known, in one streamed pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_dask.io.aligning import match_labels
from sft_dask.io.labels import split_by_labels
from sft_dask.io.rows import Rows
from sft_dask.io.values import Values
from sft_dask.models.regressor import FittedRegressor
from sft_dask.models.scoring import checked_weights, open_weights, total_weight
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.sums import summed_beside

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
        facts = {"rows": self.n_rows, "names": list(self.names)}
        for name in FIGURES:
            found = getattr(self, name).squeeze()
            facts[name] = np.where(np.isfinite(found), found, np.array(None)).tolist()
        return facts

    def table(self) -> list[list[str]]:
        columns = [[f"{self.n_rows:,} rows", *self.names]]
        columns += [[title, *map(form.format, getattr(self, key))] for key, (title, form) in FIGURES.items()]
        return list(map(list, zip(*columns, strict=True)))


def score_values(fitted: FittedRegressor, rows: Rows, values: Values, weights: Any = None) -> ValueScores:
    names, expected = fitted.verdict.names, np.atleast_1d(fitted.verdict.error)
    head, calibrated, half = fitted.head, fitted.range, fitted.half_width(COVERAGE)

    def sums(block: Block, true: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        predicted = head(block)
        # Measured from the middle of the calibration's range, the sums of squares do not cancel.
        errors, centred = predicted - true, true - (calibrated.low + calibrated.high) / 2
        inside = np.abs(errors) <= half * calibrated.widths(calibrated.excess(dense(block), predicted))
        terms = np.ones_like(errors), errors**2, errors, inside, centred, centred**2, centred * errors
        return checked_weights(weights, len(true)) @ np.where(np.isnan(true), 0, np.stack(terms))

    column = match_labels(rows, values.matched(names, len(names), "the model"))
    kept, known, _ = split_by_labels(rows, column, "left out of the score")
    totals = summed_beside([kept, known, *open_weights(weights, rows, kept)], sums, "Scoring")
    total_weight((count := totals[0]).max())
    with np.errstate(divide="ignore", invalid="ignore"):
        squares, bias, covered, mean, true_squares, products = totals[1:] / count
        variance, scatter = true_squares - mean**2, np.maximum(squares - bias**2, 0)
        covariance = products - mean * bias
        r2 = np.where(variance <= 1e-14 * true_squares, squares == 0, 1 - squares / variance)
        sep, rpd = np.sqrt(scatter * count / (count - 1)), np.sqrt(variance / scatter)
        slope = (variance + covariance) / (variance + 2 * covariance + scatter)
    figures = count.round(6), np.sqrt(squares), expected, sep, bias, slope, rpd, r2, covered
    return ValueScores(kept.n_rows, names, *figures)
