"""Seeded samples of rows that do not depend on how the rows are chunked.

Each row's number is hashed to a priority, and the sample is the rows of lowest priority.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_dask.numerics.row_blocks import dense

MIN_PER_CLASS = 5


@dataclass(frozen=True)
class Sample:
    """Dense rows in their original order, with their row numbers and any labels."""

    index: np.ndarray
    rows: np.ndarray
    labels: np.ndarray | None = None

    def take(self, keep: np.ndarray) -> Sample:
        return Sample(self.index[keep], self.rows[keep], None if self.labels is None else self.labels[keep])


class Sampler:
    """Draws about `size` of `n_rows` rows. With labels, each class gets its share, and a few at least."""

    def __init__(self, size: int, n_rows: int, seed: int = 0) -> None:
        self.size, self.n_rows, self.seed = size, n_rows, seed
        # The margin leaves enough rows to trim down to the exact size.
        self.cutoff = (1.05 * size + 6 * size**0.5 + 10) / n_rows
        self.parts: list[Sample] = []

    def add(self, start: int, block: Any, labels: np.ndarray | None = None) -> None:
        index = np.arange(start, start + block.shape[0])
        keep = self._candidates(index, labels)
        rows = dense(block[np.flatnonzero(keep)])
        self.parts.append(Sample(index[keep], rows, None if labels is None else labels[keep]))
        if len(self.parts) > 16:
            self._compact()

    def merge(self, other: Sampler) -> None:
        self.parts += other.parts
        self._compact()

    def finish(self, class_counts: np.ndarray | None = None) -> Sample:
        sample = self._compact()
        if self.size >= self.n_rows:
            return sample
        priority = priorities(sample.index, self.seed)
        if sample.labels is None or class_counts is None:
            return sample.take(np.sort(priority.argsort()[: self.size]))
        codes = np.unique(sample.labels, return_inverse=True)[1]
        quotas = np.maximum(np.round(class_counts * (self.size / self.n_rows)), MIN_PER_CLASS)
        return sample.take(_ranks_within(codes, priority) < quotas[codes])

    def _candidates(self, index: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        priority = priorities(index, self.seed)
        keep = priority < self.cutoff
        if labels is not None and labels.ndim == 1 and not keep.all():  # a matrix holds values, not classes
            keep |= _ranks_within(np.unique(labels, return_inverse=True)[1], priority) < MIN_PER_CLASS
        return keep

    def _compact(self) -> Sample:
        sample = self.parts[0]
        if len(self.parts) > 1:
            filled = (name for name, values in vars(sample).items() if values is not None)
            sample = Sample(*[np.concatenate([getattr(own, name) for own in self.parts]) for name in filled])
        self.parts = []
        keep = self._candidates(sample.index, sample.labels)
        self.parts = [sample if keep.all() else sample.take(keep)]
        return self.parts[0]


def priorities(index: np.ndarray, seed: int) -> np.ndarray:
    """Hash row numbers to [0, 1) with the SplitMix64 mixer."""
    bits = (index.astype(np.uint64) + (int(seed) * 2**40 + 1) % 2**64) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> shift)) * factor
    return (bits >> 11) / 2.0**53


def _ranks_within(codes: np.ndarray, priority: np.ndarray) -> np.ndarray:
    order = np.argsort(codes + priority)
    ranks = np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks
