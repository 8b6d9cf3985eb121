"""The count and mean of each class, found as the labels stream by."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sft_dask.numerics.row_blocks import dense
from sft_dask.stats.moments import Centred


@dataclass(frozen=True)
class ClassMeans:
    """With the total covariance these give the within-class one, which is all that LDA needs."""

    labels: np.ndarray  # (k,), sorted
    counts: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)

    @classmethod
    def of(cls, block: Centred, labels: np.ndarray) -> ClassMeans:
        labels, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        ones = np.ones(len(codes), block.values.dtype)
        members = sparse.csc_array((ones, codes, np.arange(len(codes) + 1)), shape=(len(labels), len(codes)))
        return cls(labels, counts, block.shift + dense(members @ block.values) / counts[:, None])

    def merge(self, other: ClassMeans) -> ClassMeans:
        labels = np.union1d(self.labels, other.labels)
        counts, means = np.zeros(len(labels), np.int64), np.zeros((len(labels), self.means.shape[1]))
        for part in (self, other):
            places = np.searchsorted(labels, part.labels)
            counts[places] += part.counts
            means[places] += (part.means - means[places]) * (part.counts / counts[places])[:, None]
        return ClassMeans(labels, counts, means)
