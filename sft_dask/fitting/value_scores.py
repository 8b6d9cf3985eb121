"""How a regressor does on target rows whose true values are known, in one streamed pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from sft_dask.core.row_blocks import Block
from sft_dask.fitting.regressors import FittedRegressor
from sft_dask.fitting.scoring import Sums
from sft_dask.parallel.passes import fold
from sft_dask.storage.aligning import match_labels
from sft_dask.storage.labels import split_by_labels
from sft_dask.storage.rows import Rows
from sft_dask.storage.values import Values
from sft_dask.transfer.value_heads import ValueHead


@dataclass(frozen=True)
class ValueScores:
    """Each has an entry for each column of values. `covered` is the share inside the intervals."""

    error: np.ndarray
    bias: np.ndarray
    r2: np.ndarray
    covered: np.ndarray


def score_values(fitted: FittedRegressor, rows: Rows, values: Values, coverage: float = 0.9) -> ValueScores:
    values = values.matched(fitted.verdict.names, len(fitted.verdict.names), "the model")
    # Measured from the middle of the calibration's range, the sums of squares do not cancel.
    middle = (fitted.range.low + fitted.range.high) / 2
    make = partial(Sums, partial(_terms, fitted.head, middle, fitted.half_width(coverage)))
    rows, known, _ = split_by_labels(rows, match_labels(rows, values), "left out of the score")
    totals = fold([rows, known], make, "Scoring").total
    squares, bias, covered, mean, true_squares = totals / rows.n_rows
    variance = true_squares - mean**2
    varies = variance > 1e-14 * true_squares
    r2 = np.where(varies, 1 - squares / np.where(varies, variance, 1), squares == 0)
    return ValueScores(np.sqrt(squares), bias, r2, covered)


def _terms(
    head: ValueHead, middle: np.ndarray, half: np.ndarray, block: Block, true: np.ndarray
) -> np.ndarray:
    errors, centred = head(block) - true, true - middle
    return np.stack([errors**2, errors, np.abs(errors) <= half, centred, centred**2]).sum(axis=1)
