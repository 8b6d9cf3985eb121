"""Chosen rows of another reader, in any order."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sft_dask.storage.fingerprints import fingerprint
from sft_dask.storage.readers.base import Derived, ranges
from sft_dask.storage.readers.spool import Spool
from sft_dask.storage.rows import Column, Reader, Rows

_GATHERING = threading.RLock()


class Taken(Derived):
    """Gathers its rows in one pass, when they are first read.

    Each source block is staged in the order of the result, so that any range of the result is
    one run from each block. Reading rows one by one would decode every chunk again and again.
    """

    def __init__(self, source: Reader, order: np.ndarray) -> None:
        super().__init__(source, settings=fingerprint(order))
        self.order = order
        self.shape, self.chunk_rows, self.url = (len(order), *source.shape[1:]), 1, None
        self._gathered: tuple[Spool, np.ndarray] | None = None

    def read(self, start: int, stop: int) -> Any:
        with _GATHERING:
            self._gathered = self._gathered or self._gather()
        spool, places = self._gathered[0], self._gathered[1][start:stop]
        if not len(places):
            return spool.read(0, 0)
        ascending = np.sort(places)
        runs = np.split(ascending, np.flatnonzero(np.diff(ascending) > 1) + 1)
        blocks = [spool.read(int(run[0]), int(run[-1]) + 1) for run in runs]
        stacked = (
            sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)
        )
        return stacked[np.searchsorted(ascending, places)]

    def _gather(self) -> tuple[Spool, np.ndarray]:
        source, spool = self.parts[0], Spool(self.origin or "the rows")
        by_source = np.argsort(self.order, kind="stable")
        ascending, places = self.order[by_source], np.empty(len(self.order), np.int64)
        for span in ranges(source):
            low, high = np.searchsorted(ascending, span)
            if high > low:
                first, wanted = int(ascending[low]), np.sort(by_source[low:high])
                block = source.read(first, int(ascending[high - 1]) + 1)
                block = sparse.csr_array(block) if sparse.issparse(block) else np.asarray(block)
                spool.append(_storable(block[self.order[wanted] - first]))
                places[wanted] = np.arange(low, high)
        return spool, places

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_gathered": None}


def _storable(block: Any) -> Any:
    if block.dtype.kind not in "OT":
        return block
    # Missing labels become empty text, which is refused like them when it is read.
    values = block.astype(object)
    return np.array(np.where(pd.isna(values), "", values).tolist())


def take_column(column: Column, order: np.ndarray, name: str | None = None) -> Column:
    ids = column.ids and take_column(column.ids, order)
    return Column(name or column.name, Taken(column.reader, order), ids)


def take_rows(rows: Rows, order: np.ndarray, name: str) -> Rows:
    """Return the rows at the positions `order`, with their labels and ids."""
    labels, ids = (column and take_column(column, order) for column in (rows.labels, rows.ids))
    return replace(rows, name=name, reader=Taken(rows.reader, order), labels=labels, ids=ids)
