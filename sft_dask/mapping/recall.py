"""How many of its true partner's nearest index rows a mapped query finds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from sft_dask.numerics.duplicates import row_hashes
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.numerics.top_k import TopK

DEPTH = 10
MAX_QUERIES = 500
MIN_INDEX = 5 * DEPTH


@dataclass(frozen=True)
class Recall:
    """The share of a true query's ten best index rows, by dot product, that its mapped query finds.

    Attributes
    ----------
    estimate, low, high : float
        The mean over held-out pairs, and its 90% interval. The final map has more pairs, and may do better.
    n_queries : int
        The held-out pairs that were tried.
    index_rows : int
        The target rows that were searched. Recall is lower in a larger index.
    """

    estimate: float
    low: float
    high: float
    n_queries: int
    index_rows: int

    @classmethod
    def of(cls, shares: np.ndarray, index_rows: int) -> Recall:
        mean, half = float(shares.mean()), float(stdtrit(len(shares) - 1, 0.95)) * standard_error(shares)
        return cls(mean, max(mean - half, 0.0), min(mean + half, 1.0), len(shares), index_rows)


def standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / len(values) ** 0.5


class IndexSearch:
    """A pass over an index with the `true` queries, and with each of some `mapped` stand-ins for them.

    The true queries' own rows are passed over, as a real query is not in the index.
    """

    def __init__(self, true: np.ndarray, *mapped: np.ndarray) -> None:
        self._count, self._own, self._unit = len(true), row_hashes(true), float(np.abs(true).max()) or 1.0
        self._neighbours = TopK(np.vstack([true, *mapped]) / self._unit, DEPTH)

    def add(self, start: int, block: Block) -> None:
        kept = np.flatnonzero(~np.isin(row_hashes(block), self._own))
        self._neighbours.add(start + kept, dense(block[kept]) / self._unit)

    def merge(self, other: IndexSearch) -> None:
        self._neighbours.merge(other.neighbours())

    def neighbours(self) -> TopK:
        return self._neighbours

    def shares(self) -> np.ndarray:
        """Return the recall of each stand-in for each query, of shape (len(mapped), queries)."""
        wanted, *found = self._neighbours.best()[0].reshape(-1, self._count, DEPTH)
        return np.array([(rows[:, :, None] == wanted[:, None]).any(axis=2).mean(axis=1) for rows in found])


def recall_shares(index: np.ndarray, true: np.ndarray, *mapped: np.ndarray) -> np.ndarray:
    search = IndexSearch(true, *mapped)
    search.add(0, index)
    return search.shares()
