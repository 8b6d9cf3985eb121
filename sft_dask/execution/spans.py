"""Ranges of rows that one task reads in blocks, and the accumulators that it adds them to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from sft_dask.execution.tasks import Piece
from sft_dask.io.memory import ArrayReader, DaskReader
from sft_dask.io.rows import Column, Reader, Rows

Input = Rows | Column
BLOCK_BYTES = 16 * 2**20


class Accumulator(Protocol):
    """Sums over rows. It must pickle, and `merge` gets the accumulator of the rows that follow."""

    def add(self, start: int, *blocks: Any) -> None: ...
    def merge(self, other: Self) -> None: ...


A = TypeVar("A", bound=Accumulator)


def row_bytes(data: Input) -> float:
    """Return the size in memory of a row, before or after the steps, whichever is larger."""
    reader = data.reader
    if isinstance(data, Column):
        return max(reader.dtype.itemsize, 8) if reader.dtype.kind not in "OT" else 64
    if reader.density is None:
        return max(reader.shape[1] * max(reader.dtype.itemsize, 4), 16, 8 * data.n_columns * bool(data.steps))
    # A step or a classifier may make a sparse block dense. Very wide ones are only ever reduced.
    widened = 8 * data.n_columns if data.n_columns != reader.shape[1] else 4 * min(data.n_columns, 4096)
    return max(12 * reader.density * reader.shape[1], widened, 16)


def block_rows(inputs: Sequence[Input]) -> int:
    """Return how many rows are worked on at once."""
    return int(np.clip(BLOCK_BYTES // sum(map(row_bytes, inputs)), 64, 2**16))


def read_rows(inputs: Sequence[Input]) -> int:
    """Return how many rows are read at once: whole chunks of the largest input."""
    chunk = max(inputs, key=row_bytes).reader.chunk_rows
    return chunk * max(1, block_rows(inputs) // chunk)


@dataclass(frozen=True)
class Span:
    """Rows `start` to `stop` of the inputs. `held` has those that the task cannot read for itself."""

    inputs: Sequence[Input]
    start: int
    stop: int
    read_size: int
    block_size: int
    held: tuple[Any, ...]

    def blocks(self) -> Iterator[tuple[int, list[Any]]]:
        for data in self.inputs:
            data.reader.check_visible()
        for first in range(self.start, self.stop, self.read_size):
            count, done = min(self.read_size, self.stop - first), first - self.start
            raw = [
                data.reader.read(first, first + count) if held is None else held[done : done + count]
                for data, held in zip(self.inputs, self.held, strict=True)
            ]
            for offset in range(0, count, self.block_size):
                # Even the whole of a sparse block is copied when it is sliced.
                own = slice(offset, offset + self.block_size)
                cut = raw if count <= self.block_size else [part[own] for part in raw]
                pieces = zip(self.inputs, cut, strict=True)
                yield first + offset, [data.finish(values, first + offset) for data, values in pieces]
            del raw, cut, pieces


class Opaque:
    """Keeps Dask from looking inside a value for tasks or collections."""

    def __init__(self, value: Any) -> None:
        self.value = value


def is_off_driver(reader: Reader) -> bool:
    return reader.url is not None or isinstance(reader, DaskReader)


def whole_span(inputs: Sequence[Input]) -> Span:
    return Span(inputs, 0, inputs[0].n_rows, read_rows(inputs), block_rows(inputs), (None,) * len(inputs))


def shipped_span(inputs: Sequence[Input], start: int, stop: int, first: Piece | None = None) -> Span:
    """Return a span that pickles small: it carries its own slice of what the driver holds."""
    held: list[Any] = []
    light = []
    for data in inputs:
        stored = data.reader.url is not None and not isinstance(data.reader, DaskReader)
        if first and not held:
            held.append(first)
        else:
            held.append(None if is_off_driver(data.reader) else data.reader.read(start, stop))
        light.append(replace(data.bare(), reader=data.reader if stored else ArrayReader(np.empty(0))))
    return Span(light, start, stop, read_rows(inputs), block_rows(inputs), tuple(held))


def even_edges(n_rows: int, n_tasks: int, unit: int) -> list[int]:
    units = math.ceil(n_rows / unit)
    return [min(unit * round(edge), n_rows) for edge in np.linspace(0, units, min(n_tasks, units) + 1)]


def fold_span(span: Span, make: Opaque) -> Any:
    accumulator = make.value()
    for start, blocks in span.blocks():
        accumulator.add(start, *blocks)
        del blocks
    return accumulator
