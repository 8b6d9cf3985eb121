"""Streamed scores of a fitted model on data that the user holds out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.parallel.passes import fold
from sft_dask.storage.aligning import match_labels, match_pairs
from sft_dask.storage.rows import Block, Column, Rows, dense


class _Sums:
    def __init__(self, measure: Callable[..., np.ndarray]) -> None:
        self.measure = measure
        self.total: Any = 0.0

    def add(self, start: int, *blocks: Any) -> None:
        self.total = self.total + self.measure(*blocks)

    def merge(self, other: _Sums) -> None:
        self.total = self.total + other.total


def explained_variance(affine: Any, source: Rows, target: Rows) -> float:
    """Return R^2 over all target features together, against the mean of `target`."""
    make = partial(_Sums, partial(_errors, affine))
    source, target = match_pairs(source, target)
    errors, sums, squares = fold([source, target], make, "Scoring").total
    spread = (squares - sums**2 / target.n_rows).sum()
    return float(1 - errors.sum() / spread) if spread > 0 else float(not errors.any())


def accuracy(predict: Callable[[Block], np.ndarray], rows: Rows, labels: Column) -> float:
    make = partial(_Sums, partial(_hits, predict, labels.name))
    return float(fold([rows, match_labels(rows, labels)], make, "Scoring").total / rows.n_rows)


def _errors(affine: Any, source: Block, target: Block) -> np.ndarray:
    target = dense(target)
    centred = target - affine.target.offset
    return np.stack(
        [((affine(source) - target) ** 2).sum(axis=0), centred.sum(axis=0), (centred**2).sum(axis=0)]
    )


def _hits(predict: Callable[[Block], np.ndarray], name: str, block: Block, labels: np.ndarray) -> np.ndarray:
    predicted = predict(block)
    if (predicted.dtype.kind == "U") != (labels.dtype.kind == "U"):
        kinds = ("numbers", "text") if labels.dtype.kind == "U" else ("text", "numbers")
        raise InputError(f"the model's classes are {kinds[0]}, but {name} holds {kinds[1]}")
    return (predicted == labels).sum()
