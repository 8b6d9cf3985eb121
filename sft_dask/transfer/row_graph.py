"""A graph of nearest rows, along which self-training passes its guesses."""

from __future__ import annotations

import numpy as np
from scipy import sparse

NEIGHBOURS, HOPS = 10, 3
STEP_ROWS = 256


class RowGraph:
    def __init__(self, rows: np.ndarray) -> None:
        count, half_squares = len(rows), np.einsum("nd,nd->n", rows, rows) / 2
        kept = min(NEIGHBOURS, count - 1)
        nearest = np.empty((count, kept), np.intp)
        for start in range(0, count, STEP_ROWS):
            distances = rows[start : start + STEP_ROWS] @ rows.T
            np.subtract(half_squares, distances, out=distances)  # less a constant of each row
            np.fill_diagonal(distances[:, start:], np.inf)
            nearest[start : start + STEP_ROWS] = np.argpartition(distances, kept - 1, axis=1)[:, :kept]
        edges = np.ones(nearest.size), nearest.ravel(), np.arange(count + 1) * kept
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
