"""Chosen rows of another reader, in any order, or chosen columns."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import Derived, ranges
from sft_dask.io.readers.spool import Spool
from sft_dask.io.rows import Column, Reader, Rows
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.numerics.row_blocks import dense

_GATHERING = threading.RLock()
_STRIDE = 2**16


class Taken(Derived):
    """Gathers its rows in one pass, when they are first read.

    Each source block is staged in the order of the result, so that any range of the result is
    one run from each block. Reading rows one by one would decode every chunk again and again.
    """

    def __init__(self, source: Reader, order: np.ndarray) -> None:
        super().__init__(source, settings=fingerprint(order))
        self.order = order
        self.shape, self.chunk_rows, self.url = (len(order), *source.shape[1:]), 1, None
        self._gathered: tuple[Reader, np.ndarray] | None = None

    def read(self, start: int, stop: int) -> Any:
        with _GATHERING:
            self._gathered = self._gathered or self._gather()
        staged, places = self._gathered[0], self._gathered[1][start:stop]
        if not len(places):
            return staged.read(0, 0)
        ascending = np.sort(places)
        runs = np.split(ascending, np.flatnonzero(np.diff(ascending) > 1) + 1)
        blocks = [staged.read(int(run[0]), int(run[-1]) + 1) for run in runs]
        return _stacked(blocks)[np.searchsorted(ascending, places)]

    def _gather(self) -> tuple[Reader, np.ndarray]:
        source, spool = self.parts[0], Spool(self.origin or "the rows")
        # Labels and ids may be objects, with None for a missing one, which no file can hold.
        held: list[np.ndarray] = []
        keep = held.append if source.nullable or source.dtype.kind in "OT" else spool.append
        by_source = np.argsort(self.order, kind="stable")
        ascending, places = self.order[by_source], np.empty(len(self.order), np.int64)
        for span in ranges(source):
            low, high = np.searchsorted(ascending, span)
            if high > low:
                first, wanted = int(ascending[low]), np.sort(by_source[low:high])
                block = _indexable(source.read(first, int(ascending[high - 1]) + 1))
                keep(block[self.order[wanted] - first])
                places[wanted] = np.arange(low, high)
        return ArrayReader(np.concatenate(held)) if held else spool, places

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_gathered": None}


class Kept(Derived):
    """The rows that a mask keeps. They stay in order, so workers can stream them from the source."""

    def __init__(self, source: Reader, mask: np.ndarray) -> None:
        self.bits = np.packbits(mask)
        super().__init__(source, settings=fingerprint(self.bits))
        self.shape, self.chunk_rows = (int(mask.sum()), *source.shape[1:]), 1
        self.counts = np.cumsum(
            [0, *(part.sum() for part in np.split(mask, range(_STRIDE, len(mask), _STRIDE)))]
        )

    def read(self, start: int, stop: int) -> Any:
        source = self.parts[0]
        first, last = np.searchsorted(self.counts, start, "right") - 1, np.searchsorted(self.counts, stop)
        mask = np.unpackbits(self.bits[first * _STRIDE // 8 : last * _STRIDE // 8])
        places = (first * _STRIDE + np.flatnonzero(mask))[start - self.counts[first] :][
            : max(0, stop - start)
        ]
        step = next(ranges(source))[1]
        runs = np.split(places, np.flatnonzero(np.diff(places // step)) + 1) if len(places) else []
        blocks = [_indexable(source.read(int(run[0]), int(run[-1]) + 1))[run - run[0]] for run in runs]
        return _stacked(blocks or [source.read(0, 0)])


class Chosen(Derived):
    """Some columns of a matrix."""

    def __init__(self, source: Reader, places: np.ndarray) -> None:
        super().__init__(source, settings=places)
        self.places, self.shape = places, (source.shape[0], len(places))

    def read(self, start: int, stop: int) -> Any:
        return _indexable(self.parts[0].read(start, stop))[:, self.places]


class Joined(Derived):
    """The rows of several inputs in turn, each after its own steps."""

    def __init__(self, *inputs: Rows) -> None:
        super().__init__(*(rows.reader for rows in inputs), settings=[rows.steps for rows in inputs])
        self.inputs = [replace(rows.bare(), allow_missing=True) for rows in inputs]
        self.shape, self.chunk_rows = (sum(rows.n_rows for rows in inputs), inputs[0].n_columns), 1
        self.dtype = np.dtype(np.float64)
        densities = [rows.reader.density for rows in inputs]
        self.density = None if None in densities else max(filter(None, densities), default=0.0)

    def read(self, start: int, stop: int) -> Any:
        blocks = []
        for rows in self.inputs:
            if start < rows.n_rows and stop > 0:
                block = rows.read(max(start, 0), min(stop, rows.n_rows))
                blocks.append(dense(block) if self.density is None else sparse.csr_array(block))
            start, stop = start - rows.n_rows, stop - rows.n_rows
        return _stacked(blocks)


def _indexable(block: Any) -> Any:
    return sparse.csr_array(block) if sparse.issparse(block) else np.asarray(block)


def _stacked(blocks: list[Any]) -> Any:
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def take_column(column: Column, order: np.ndarray, name: str | None = None) -> Column:
    ids = {key: _take_beside(getattr(column, key), order) for key in ("ids", "held_ids")}
    return replace(column, name=name or column.name, reader=_taken(column.reader, order), **ids)


def take_rows(rows: Rows, order: np.ndarray, name: str) -> Rows:
    """Return the rows at the positions `order`, or where a mask is true, with their labels and ids."""
    beside = {
        key: _take_beside(getattr(rows, key), order) for key in ("labels", "ids", "held_ids", "batches")
    }
    return replace(rows, name=name, reader=_taken(rows.reader, order), reopen=None, **beside)


def join_rows(first: Rows, second: Rows) -> Rows:
    name, versions = f"{first.name} and {second.name}", first.versions + second.versions
    return Rows(name, Joined(first, second), first.feature_names or second.feature_names, versions=versions)


def _take_beside(column: Column | None, order: np.ndarray) -> Any:
    return column and take_column(column, order)


def _taken(reader: Reader, order: np.ndarray) -> Reader:
    return Kept(reader, order) if order.dtype == bool else Taken(reader, order)
