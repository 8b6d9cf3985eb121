"""The sums and samples of rows that the steps are fitted from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.execution.passes import fold
from sft_dask.io.readers.taken import take_rows
from sft_dask.io.rows import Column, Rows
from sft_dask.numerics.row_blocks import Block


class _Sum:
    def __init__(self, term: Callable[[Block], np.ndarray]) -> None:
        self.term: Any = term
        self.total: Any = None

    def add(self, start: int, *blocks: Block) -> None:
        self._include(self.term(*blocks))

    def merge(self, other: _Sum) -> None:
        self._include(other.total)

    def _include(self, value: np.ndarray) -> None:
        if self.total is None:
            self.total = np.array(value, np.float64)
        else:
            self.total += value

    def __getstate__(self) -> dict[str, Any]:
        return {"term": None, "total": self.total}  # a finished sum need not carry its basis back


def summed(inputs: Sequence[Rows], term: Callable[[Block], np.ndarray], stage: str, size: int = 0) -> Any:
    """Add up `term` of every block of the inputs, in one pass. `size` is the bytes of the result."""
    return sum(fold([rows], partial(_Sum, term), stage, size).total for rows in inputs)


def summed_beside(inputs: Sequence[Rows | Column], term: Callable[..., np.ndarray], stage: str) -> Any:
    """Add up `term` of the blocks that hold the same rows of each input."""
    return fold(inputs, partial(_Sum, term), stage).total


class _Blocks(list[Block]):
    def add(self, start: int, block: Block) -> None:
        self.append(block)

    def merge(self, other: _Blocks) -> None:
        self.extend(other)


def collected(rows: Rows, stage: str, kept: np.ndarray | None = None) -> list[Block]:
    """Return the blocks of `rows`, or of those where the mask `kept` is true, from one pass."""
    rows = rows.bare()
    if kept is not None and not kept.all():
        rows = take_rows(rows, kept, rows.name)
    return list(fold([rows], _Blocks, stage)) if rows.n_rows else []


def drawn(n_rows: int, count: float) -> np.ndarray:
    """Return a seeded mask of `count` rows, or of all if there are no more."""
    return np.random.default_rng(0).permutation(n_rows) < count


def row_sums(block: Block, of: Callable[[np.ndarray], np.ndarray] = np.positive) -> np.ndarray:
    """Sum a function, which must send 0 to 0, along each row."""
    if not sparse.issparse(block):
        return of(block.astype(np.float64, copy=False)).sum(axis=1)
    sums, filled = np.zeros(block.shape[0]), np.diff(block.indptr) > 0
    sums[filled] = np.add.reduceat(of(block.data.astype(np.float64, copy=False)), block.indptr[:-1][filled])
    return sums


def column_sums(block: Block, of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Sum a function, which must send 0 to 0, down each column."""
    if sparse.issparse(block):
        return np.bincount(block.indices, of(block.data), minlength=block.shape[1])
    return of(block).sum(axis=0, dtype=np.float64)
