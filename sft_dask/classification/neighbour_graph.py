"""A graph of nearest rows, along which self-training passes its guesses."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from sft_dask.numerics.neighbours import nearest_neighbours

NEIGHBOURS, HOPS = 10, 3


class NeighbourGraph:
    def __init__(self, rows: np.ndarray) -> None:
        count, nearest = len(rows), nearest_neighbours(rows, rows, NEIGHBOURS + 1)[0][:, 1:]
        edges = np.ones(nearest.size), nearest.ravel(), np.arange(count + 1) * nearest.shape[1]
        links = sparse.csr_array(edges, shape=(count, count))
        links = links + links.T
        self._walk = sparse.diags_array(1 / links.sum(axis=1)) @ links

    def smoothed(self, values: np.ndarray) -> np.ndarray:
        """Average the values that random walks of a few steps from each row meet."""
        total = np.zeros_like(values)
        for _ in range(HOPS):
            values = self._walk @ values
            total += values
        return total / HOPS
