"""How a regressor does on target rows whose true values are known, in one streamed pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sft_dask.execution.passes import fold
from sft_dask.io.aligning import match_labels
from sft_dask.io.labels import split_by_labels
from sft_dask.io.rows import Rows
from sft_dask.io.values import Values
from sft_dask.models.regressor import FittedRegressor
from sft_dask.models.scoring import RunningSum, checked_weights, open_weights, total_weight
from sft_dask.numerics.row_blocks import Block
from sft_dask.regression.heads import ValueHead

COVERAGE = 0.9
FIGURES = {
    "rmse": ("RMSE", "{:.4g}"),
    "expected_error": ("Expected", "{:.4g}"),
    "bias": ("Bias", "{:+.3g}"),
    "r2": ("R2", "{:.3f}"),
    "covered": ("In 90% interval", "{:.0%}"),
}


@dataclass(frozen=True)
class ValueScores:
    """Each array has an entry for each column. `covered` is the share inside the 90% intervals."""

    n_rows: int
    names: tuple[str, ...]
    expected_error: np.ndarray
    rmse: np.ndarray
    bias: np.ndarray
    r2: np.ndarray
    covered: np.ndarray

    def facts(self) -> dict[str, Any]:
        """Return JSON values: a number for each figure, or a list if there are several columns."""
        figures = {name: getattr(self, name).squeeze().tolist() for name in FIGURES}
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
    make = partial(RunningSum, partial(_terms, fitted.head, middle, fitted.half_width(COVERAGE)))
    kept, known, _ = split_by_labels(rows, match_labels(rows, values), "left out of the score")
    totals = fold([kept, known, *open_weights(sample_weight, rows, kept)], make, "Scoring").total
    squares, bias, covered, mean, true_squares = totals[1:] / total_weight(totals[0, 0])
    variance = true_squares - mean**2
    varies = variance > 1e-14 * true_squares
    r2 = np.where(varies, 1 - squares / np.where(varies, variance, 1), squares == 0)
    expected = np.atleast_1d(fitted.verdict.error)
    return ValueScores(kept.n_rows, fitted.verdict.names, expected, np.sqrt(squares), bias, r2, covered)


def _terms(
    head: ValueHead,
    middle: np.ndarray,
    half: np.ndarray,
    block: Block,
    true: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    errors, centred = head(block) - true, true - middle
    terms = np.ones_like(errors), errors**2, errors, np.abs(errors) <= half, centred, centred**2
    return checked_weights(weights, len(true)) @ np.stack(terms)
