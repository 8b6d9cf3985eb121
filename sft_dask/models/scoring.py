"""Streamed scores of a fitted model on data that the user holds out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.execution.passes import fold
from sft_dask.execution.summaries import MAX_CLASSES, refuse_ids_as_classes
from sft_dask.io.aligning import match_labels, match_pairs
from sft_dask.io.ids import sample_groups
from sft_dask.io.inputs import open_column
from sft_dask.io.labels import split_by_labels, warn_of_odd_classes
from sft_dask.io.rows import Column, Rows
from sft_dask.numerics.replicates import scan_weights
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.sums import summed_beside


class Confusion(Counter[tuple[Any, Any]]):
    """The number of rows with each true and predicted label. `n_samples` is set if some share an id."""

    n_samples: int | None = None


Predict = Callable[[Block], np.ndarray]


class _Confusing:
    def __init__(self, predict: Predict, name: str) -> None:
        self.predict, self.name = predict, name
        self.counts = Confusion()

    def add(self, start: int, *blocks: Any) -> None:
        predicted, labels = self.predict(blocks[0]), blocks[1]
        if (predicted.dtype.kind == "U") != (labels.dtype.kind == "U"):
            kinds = ("numbers", "text") if labels.dtype.kind == "U" else ("text", "numbers")
            raise InputError(f"the model's classes are {kinds[0]}, but {self.name} holds {kinds[1]}")
        cells = zip(labels.tolist(), predicted.tolist(), strict=True)
        if len(blocks) == 2:
            return self._count(cells)
        weighted = Confusion()
        for cell, weight in zip(cells, checked_weights(blocks[2], len(labels)).tolist(), strict=True):
            weighted[cell] += weight
        self._count(weighted)

    def merge(self, other: _Confusing) -> None:
        self._count(other.counts)

    def _count(self, more: Any) -> None:
        self.counts.update(more)
        if len(self.counts) > MAX_CLASSES:
            refuse_ids_as_classes(len({true for true, _ in self.counts}), self.name)


def explained_variance(affine: Any, source: Rows, target: Rows, sample_weight: Any = None) -> float:
    """Return R^2 over all target features together, against the mean of `target`."""
    pairs = match_pairs(source, target)
    inputs: list[Rows | Column] = [*pairs, *open_weights(sample_weight, source, pairs[0])]
    errors, sums, squares, count = summed_beside(inputs, partial(_errors, affine), "Scoring")
    spread = (squares - sums**2 / total_weight(count[0])).sum()
    return float(1 - errors.sum() / spread) if spread > 0 else float(not errors.any())


def accuracy(predict: Predict, rows: Rows, labels: Column, sample_weight: Any = None) -> float:
    counts = confusion(predict, rows, labels, sample_weight)
    right = sum(count for (true, found), count in counts.items() if true == found)
    return right / total_weight(counts.total())


def confusion(predict: Predict, rows: Rows, labels: Column, sample_weight: Any = None) -> Confusion:
    kept, labels, _ = split_by_labels(rows, match_labels(rows, labels), "left out")
    weights = [] if sample_weight is None else open_weights(sample_weight, rows, kept)
    counts = fold([kept, labels, *weights], partial(_Confusing, predict, labels.name), "Scoring").counts
    warn_of_odd_classes(np.unique(list(counts)), f"{labels.name}, with the model's answers,")
    if (samples := sample_groups(kept)) is not None:
        counts.n_samples = int(samples.max()) + 1
    return counts


def open_weights(sample_weight: Any, given: Rows, scored: Rows) -> list[Column]:
    """Return a column of weights to read beside the rows, or nothing. By default each sample counts once."""
    if sample_weight is None:
        samples = sample_groups(scored)
        return [] if samples is None else [open_column(scan_weights(samples), "the scans' weights")]
    weights = open_column(sample_weight, "sample_weight")
    if weights.n_rows != given.n_rows:
        raise InputError(f"{given.name} has {given.n_rows} rows, but sample_weight has {weights.n_rows}")
    if scored.n_rows != given.n_rows:
        raise InputError(f"with sample_weight, every row of {given.name} needs its y. Remove those without")
    return [weights]


def checked_weights(weights: np.ndarray | None, count: int) -> np.ndarray:
    """Return a block's weights, which are all 1 if none were given."""
    if weights is not None and (weights.dtype.kind not in "biuf" or (weights < 0).any()):
        raise InputError("sample_weight must hold numbers of 0 or more")
    return np.ones(count) if weights is None else weights.astype(np.float64)


def total_weight(total: float) -> float:
    if not total:
        raise InputError("sample_weight is 0 for every row")
    return total


def _errors(affine: Any, source: Block, target: Block, weights: np.ndarray | None = None) -> np.ndarray:
    target, weights = dense(target), checked_weights(weights, target.shape[0])
    centred = target - affine.target.offset
    sums = [weights @ terms for terms in ((affine(source) - target) ** 2, centred, centred**2)]
    return np.stack([*sums, np.full(target.shape[1], weights.sum())])
