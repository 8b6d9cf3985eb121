"""Streamed scores of a fitted model on data that the user holds out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.parallel.passes import fold
from sft_dask.parallel.summaries import MOST_CLASSES
from sft_dask.storage.aligning import match_labels, match_pairs
from sft_dask.storage.labels import split_by_labels
from sft_dask.storage.rows import Block, Column, Rows, dense

Confusion = Counter[tuple[Any, Any]]
"""The number of rows with each true and predicted label."""


class Sums:
    def __init__(self, measure: Callable[..., np.ndarray]) -> None:
        self.measure = measure
        self.total: Any = 0.0

    def add(self, start: int, *blocks: Any) -> None:
        self.total = self.total + self.measure(*blocks)

    def merge(self, other: Sums) -> None:
        self.total = self.total + other.total


class _Confusing:
    def __init__(self, predict: Callable[[Block], np.ndarray], name: str) -> None:
        self.predict, self.name = predict, name
        self.counts: Confusion = Counter()

    def add(self, start: int, *blocks: Any) -> None:
        predicted, labels = self.predict(blocks[0]), blocks[1]
        if (predicted.dtype.kind == "U") != (labels.dtype.kind == "U"):
            kinds = ("numbers", "text") if labels.dtype.kind == "U" else ("text", "numbers")
            raise InputError(f"the model's classes are {kinds[0]}, but {self.name} holds {kinds[1]}")
        self._count(zip(labels.tolist(), predicted.tolist(), strict=True))

    def merge(self, other: _Confusing) -> None:
        self._count(other.counts)

    def _count(self, more: Any) -> None:
        self.counts.update(more)
        if len(self.counts) > MOST_CLASSES and len({true for true, _ in self.counts}) > MOST_CLASSES:
            raise InputError(
                f"{self.name} has over {MOST_CLASSES:,} distinct values. Are they ids, not classes?"
            )


def explained_variance(affine: Any, source: Rows, target: Rows) -> float:
    """Return R^2 over all target features together, against the mean of `target`."""
    make = partial(Sums, partial(_errors, affine))
    source, target = match_pairs(source, target)
    errors, sums, squares = fold([source, target], make, "Scoring").total
    spread = (squares - sums**2 / target.n_rows).sum()
    return float(1 - errors.sum() / spread) if spread > 0 else float(not errors.any())


def accuracy(predict: Callable[[Block], np.ndarray], rows: Rows, labels: Column) -> float:
    counts = confusion(predict, rows, labels)
    return sum(count for (true, found), count in counts.items() if true == found) / counts.total()


def confusion(predict: Callable[[Block], np.ndarray], rows: Rows, labels: Column) -> Confusion:
    rows, labels, _ = split_by_labels(rows, match_labels(rows, labels), "left out")
    return fold([rows, labels], partial(_Confusing, predict, labels.name), "Scoring").counts


def _errors(affine: Any, source: Block, target: Block) -> np.ndarray:
    target = dense(target)
    centred = target - affine.target.offset
    return np.stack(
        [((affine(source) - target) ** 2).sum(axis=0), centred.sum(axis=0), (centred**2).sum(axis=0)]
    )
