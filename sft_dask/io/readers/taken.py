"""Readers that rearrange another: chosen rows or columns, rows in turn, or columns as rows."""

import threading
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.io.memory import ArrayReader, DaskReader
from sft_dask.io.readers.base import Derived, Opened, blocks_of, names_in, overlaps, ranges, stacked_rows
from sft_dask.io.readers.spool import Spool
from sft_dask.io.rows import Column, Reader, Rows
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.numerics.row_blocks import dense

_STAGING = threading.RLock()
_STRIDE = 2**16
STRETCHES = 32


class _Staged(Derived):
    """Stages its rows in one pass over the source, in the process that first reads them."""

    _staged: Any = None

    @abstractmethod
    def _stage(self) -> Any: ...

    def staged(self) -> Any:
        with _STAGING:
            self._staged = self._staged or self._stage()
        return self._staged

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_staged": None}


class Taken(_Staged):
    """Rows in any order.

    Each source block is staged in the order of the result, so that any range of the result is
    one run from each block. Reading rows one by one would decode every chunk again and again.
    """

    def __init__(self, source: Reader, order: np.ndarray) -> None:
        super().__init__(source, settings=fingerprint(order))
        self.order = order
        self.shape, self.chunk_rows, self.url = (len(order), *source.shape[1:]), 1, None

    def read(self, start: int, stop: int) -> Any:
        staged, places = self.staged()
        ascending = np.sort(places := places[start:stop])
        rows = _rows_at(staged, ascending, np.diff(ascending) > 1)
        return rows[np.searchsorted(ascending, places)]

    def _stage(self) -> tuple[Reader, np.ndarray]:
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


class Transposed(_Staged):
    """Each block of the source is staged turned round, so that a range of rows is one run from each."""

    def __init__(self, source: Reader) -> None:
        super().__init__(source)
        self.shape, self.chunk_rows, self.url = source.shape[::-1], 1, None

    def read(self, start: int, stop: int) -> Any:
        spool, n_rows, blocks = self.staged(), self.shape[0], []
        for number, (low, high) in enumerate(ranges(self.parts[0])):
            block = spool.read(number * n_rows + start, number * n_rows + min(stop, n_rows))
            blocks.append(block[:, : high - low])
        return np.hstack(blocks) if self.density is None else sparse.hstack(blocks, format="csr")

    def _stage(self) -> Spool:
        blocks = (_indexable(block.T) for block in blocks_of(self.parts[0]))
        return Spool(self.origin or "the columns", blocks)


class Kept(Derived):
    """The rows that a mask keeps. They stay in order, so workers can stream them from the source."""

    def __init__(self, source: Reader, mask: np.ndarray) -> None:
        self.bits = np.packbits(mask)
        super().__init__(source, settings=fingerprint(self.bits))
        self.shape, self.chunk_rows = (int(mask.sum()), *source.shape[1:]), 1
        strides = np.split(mask, range(_STRIDE, len(mask), _STRIDE))
        self.counts = np.cumsum([0, *map(np.count_nonzero, strides)])

    def read(self, start: int, stop: int) -> Any:
        first, last = np.searchsorted(self.counts, start, "right") - 1, np.searchsorted(self.counts, stop)
        mask = np.unpackbits(self.bits[first * _STRIDE // 8 : last * _STRIDE // 8])
        before = self.counts[first]
        places = first * _STRIDE + np.flatnonzero(mask)[start - before : stop - before]
        step = next(ranges(self.parts[0]))[1]
        return _rows_at(self.parts[0], places, np.diff(places // step))


class Stretches(Derived):
    """`count` rows in evenly spread stretches, whatever the chunks. No other chunk is read."""

    def __init__(self, source: Reader, count: int) -> None:
        super().__init__(source, settings=count)
        self.shape, self.chunk_rows = (count, *source.shape[1:]), 1
        self.edges = [at * count // STRETCHES for at in range(STRETCHES + 1)]
        spare = source.shape[0] - count
        self.firsts = [self.edges[at] + at * spare // (STRETCHES - 1) for at in range(STRETCHES)]

    def read(self, start: int, stop: int) -> Any:
        parts = ((self.firsts[at], low, high) for at, low, high in overlaps(self.edges, start, stop))
        return stacked_rows([self.parts[0].read(first + low, first + high) for first, low, high in parts])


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
        self.edges = np.cumsum([0, *(rows.n_rows for rows in inputs)]).tolist()
        self.shape, self.chunk_rows = (self.edges[-1], inputs[0].n_columns), 1
        self.dtype = np.dtype(np.float64)
        densities = [rows.reader.density for rows in inputs]
        self.density = None if None in densities else max(filter(None, densities), default=0.0)

    def read(self, start: int, stop: int) -> Any:
        read = (self.inputs[at].read(low, high) for at, low, high in overlaps(self.edges, start, stop))
        return stacked_rows(
            [dense(rows) if self.density is None else sparse.csr_array(rows) for rows in read]
        )


def _indexable(block: Any) -> Any:
    return sparse.csr_array(block) if sparse.issparse(block) else np.asarray(block)


def _rows_at(source: Reader, places: np.ndarray, breaks: np.ndarray) -> Any:
    """Read ascending places, in one read for each run between `breaks`."""
    runs = np.split(places, np.flatnonzero(breaks) + 1) if len(places) else []
    blocks = []
    for run in runs:
        block = _indexable(source.read(int(run[0]), int(run[-1]) + 1))
        blocks.append(block if block.shape[0] == len(run) else block[run - run[0]])
    return stacked_rows(blocks or [source.read(0, 0)])


def _take(data: Any, order: np.ndarray, *beside: str) -> Any:
    """`beside` names the columns that go with the rows."""
    columns = {key: take_column(column, order) for key in beside if (column := getattr(data, key))}
    return replace(data, reader=(Kept if order.dtype == bool else Taken)(data.reader, order), **columns)


def take_column(column: Column, order: np.ndarray, name: str | None = None) -> Column:
    return replace(_take(column, order, "ids", "held_ids"), name=name or column.name)


def take_rows(rows: Rows, order: np.ndarray, name: str) -> Rows:
    """Return the rows at the positions `order`, or where a mask is true, with their labels and ids."""
    return replace(_take(rows, order, "labels", "ids", "held_ids", "batches"), name=name, reopen=None)


def at_most(rows: Rows, count: int) -> Rows:
    """Bound the cost of a pass."""
    return rows if rows.n_rows <= count else replace(rows, reader=Stretches(rows.reader, count), ids=None)


def join_rows(first: Rows, second: Rows) -> Rows:
    name, versions = f"{first.name} and {second.name}", first.versions + second.versions
    return Rows(name, Joined(first, second), first.feature_names or second.feature_names, versions=versions)


def transposed(opened: Opened) -> Opened:
    """Swap rows with columns, and so the ids that the data holds with its feature names."""
    source = opened.reader
    if len(source.shape) != 2:
        return opened
    reader: Reader = Transposed(source)
    if isinstance(source, ArrayReader):
        reader = ArrayReader(source.array.T, source.origin)
    elif isinstance(source, DaskReader) and not source.parts and source.density is None:
        reader = DaskReader(source.array.T)
    names = None if opened.held_ids is None else names_in(opened.held_ids)
    if opened.ids or opened.feature_names is None:
        return Opened(reader, names, opened.labels, opened.ids, batches=opened.batches)
    ids = ArrayReader(np.array(opened.feature_names, object))
    return Opened(reader, names, opened.labels, ids, held_ids=ids, batches=opened.batches)
