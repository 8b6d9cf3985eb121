"""A graph of nearest rows, along which self-training passes its guesses."""

from __future__ import annotations

import numpy as np
from scipy import sparse

NEIGHBOURS, HOPS = 10, 3
STEP_ROWS, BUNDLE = 128, 16


class NeighbourGraph:
    def __init__(self, rows: np.ndarray) -> None:
        count, kept = len(rows), min(NEIGHBOURS, len(rows) - 1)
        # With half its squared length appended, one product ranks each other row by distance.
        others = np.zeros((-(-count // BUNDLE) * BUNDLE, rows.shape[1] + 1), rows.dtype)
        others[:count, :-1], others[:count, -1] = -rows, np.einsum("nd,nd->n", rows, rows) / 2
        rows, nearest = np.column_stack([rows, np.ones(count, rows.dtype)]), np.empty((count, kept), np.intp)
        for start in range(0, count, STEP_ROWS):
            distances = rows[start : start + STEP_ROWS] @ others.T
            distances[:, count:] = np.inf
            np.fill_diagonal(distances[:, start:], np.inf)
            nearest[start : start + STEP_ROWS] = _smallest(distances, kept)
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


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of each row's smallest values. They lie in the bundles of smallest minimum."""
    bundles = values.shape[1] // BUNDLE
    if bundles <= count:
        return np.argpartition(values, count - 1, axis=1)[:, :count]
    least = values.reshape(len(values), BUNDLE, bundles).min(axis=1)
    columns = np.argpartition(least, count - 1, axis=1)[:, :count, None] + bundles * np.arange(BUNDLE)
    columns = columns.reshape(len(values), -1)
    best = np.argpartition(np.take_along_axis(values, columns, axis=1), count - 1, axis=1)[:, :count]
    return np.take_along_axis(columns, best, axis=1)
