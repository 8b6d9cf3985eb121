"""How many of its true partner's nearest index rows a mapped query finds."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from sft_dask.numerics.duplicates import row_hashes
from sft_dask.numerics.linalg import row_squares
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.numerics.top_k import TopK

DEPTH = 10
MAX_QUERIES = 500
MIN_INDEX = 5 * DEPTH
BETWEEN_MAPS = 0.012
"""How far the recall of the final map strays from that of the folds' maps, whatever the queries."""


@dataclass(frozen=True)
class Recall:
    """The share of a true query's ten best index rows that its mapped query finds.

    Attributes
    ----------
    estimate, low, high : float
        The mean for queries like the pairs, and its 90% interval.
    n_queries : int
        The held-out pairs that were tried.
    index_rows : int
        The target rows that were searched. Recall is lower in a larger index.
    metric : {"cosine", "dot"}
    inverse : Recall or None
        The same for source rows that search the pairs' target rows, once those are moved by the inverse.
    stretch : float
        Above 1, mapped rows were put so many times as far from the mean as real ones, to search better.
    """

    estimate: float
    low: float
    high: float
    n_queries: int
    index_rows: int
    metric: str = "dot"
    inverse: Recall | None = None
    stretch: float = 1.0

    @classmethod
    def of(cls, shares: np.ndarray, index_rows: int, metric: str, growth: float) -> Recall:
        """The final map is expected to add `growth` to the logit, give or take as much again."""
        gain = growth * float(shares.mean() * (1 - shares.mean()))
        mean, half = min(float(shares.mean()) + gain, 1.0), math.hypot(half_width(shares), gain, BETWEEN_MAPS)
        return cls(mean, max(mean - half, 0.0), min(mean + half, 1.0), len(shares), index_rows, metric)


def half_width(values: np.ndarray) -> float:
    """Return half of Student's 90% interval for the mean."""
    return float(stdtrit(len(values) - 1, 0.95)) * standard_error(values) if len(values) > 1 else np.nan


def standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / len(values) ** 0.5


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(row_squares(rows))[:, None].clip(np.finfo(rows.dtype).tiny)


def overlap(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    return (found[:, :, None] == wanted[:, None]).any(axis=2).mean(axis=1)


class IndexSearch:
    """A pass over an index with the `true` queries, and with each of some `mapped` stand-ins for them.

    The true queries' own rows are passed over, as a real query is not in the index.
    """

    def __init__(self, true: np.ndarray, *mapped: np.ndarray, metric: str = "dot") -> None:
        self._count, self._own, self._unit = len(true), row_hashes(true), float(np.abs(true).max()) or 1.0
        self.neighbours = TopK(np.vstack([true, *mapped]) / self._unit, DEPTH)
        self.searched, self._metric = 0, metric

    def add(self, start: int, block: Block) -> None:
        kept = np.flatnonzero(~np.isin(row_hashes(block), self._own))
        rows, self.searched = dense(block[kept]) / self._unit, self.searched + len(kept)
        self.neighbours.add(start + kept, unit_rows(rows) if self._metric == "cosine" else rows)

    def merge(self, other: IndexSearch) -> None:
        self.neighbours.merge(other.neighbours)
        self.searched += other.searched

    def shares(self) -> np.ndarray:
        """Return the recall of each stand-in for each query, of shape (len(mapped), queries)."""
        wanted, *found = self.neighbours.best()[0].reshape(-1, self._count, DEPTH)
        return np.array([overlap(wanted, rows) for rows in found])


def recall_shares(
    index: np.ndarray, true: np.ndarray, *mapped: np.ndarray, metric: str = "dot"
) -> np.ndarray:
    search = IndexSearch(true, *mapped, metric=metric)
    search.add(0, index)
    return search.shares()
