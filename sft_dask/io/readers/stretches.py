"""Evenly spread stretches of another reader's rows, for a pass whose cost is bounded."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.io.readers.base import Derived
from sft_dask.io.rows import Reader, Rows

STRETCHES = 32


class Stretches(Derived):
    """Which `count` rows are taken does not depend on the chunks, and no other chunk is read."""

    def __init__(self, source: Reader, count: int) -> None:
        super().__init__(source, settings=count)
        self.shape, self.chunk_rows = (count, *source.shape[1:]), 1
        self.edges = np.arange(STRETCHES + 1) * count // STRETCHES
        self.skipped = np.arange(STRETCHES) * (source.shape[0] - count) // (STRETCHES - 1)

    def read(self, start: int, stop: int) -> Any:
        edges = self.edges.clip(start, stop).tolist()
        blocks = [
            self.parts[0].read(first + skipped, last + skipped)
            for first, last, skipped in zip(edges, edges[1:], self.skipped.tolist(), strict=False)
            if last > first
        ]
        return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def at_most(rows: Rows, count: int) -> Rows:
    return rows if rows.n_rows <= count else replace(rows, reader=Stretches(rows.reader, count), ids=None)
