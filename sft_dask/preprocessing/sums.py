"""The sums over rows that the steps are fitted from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.execution.passes import fold
from sft_dask.io.rows import Rows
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


def column_sums(block: Block, of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Sum a function, which must send 0 to 0, down each column."""
    if sparse.issparse(block):
        return np.bincount(block.indices, of(block.data), minlength=block.shape[1])
    return of(block).sum(axis=0, dtype=np.float64)
