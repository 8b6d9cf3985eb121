"""Workers write a wide result straight to Zarr, so that it never passes through the driver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from sft_dask.execution.context import current_client
from sft_dask.execution.passes import fold
from sft_dask.execution.preflight import check_workers
from sft_dask.execution.row_map import RowMap
from sft_dask.execution.spans import BLOCK_BYTES, read_rows
from sft_dask.io.rows import Rows
from sft_dask.io.stores.locations import is_shared
from sft_dask.io.writers.outputs import output_format
from sft_dask.io.writers.zarr_arrays import ZarrWriter, shared_array
from sft_dask.numerics.row_blocks import Block

MIN_CHUNK_BYTES = 2**16


class _Writing:
    """Tasks start at multiples of the chunk, so each chunk has one writer."""

    def __init__(self, writer: ZarrWriter, function: Callable[[Block], np.ndarray]) -> None:
        self.writer, self.function = writer, function
        self.pending: list[np.ndarray] = []

    def add(self, start: int, block: Block) -> None:
        chunk, stop = self.writer.array.chunks[0], start + block.shape[0]
        for first, last in pairwise([start, *range(start - start % chunk + chunk, stop, chunk), stop]):
            self.pending.append(self.function(block[first - start : last - start]))
            if last % chunk == 0 or last == self.writer.array.shape[0]:
                values, self.pending = np.concatenate(self.pending), []
                self.writer.write(last - len(values), values)

    def merge(self, other: _Writing) -> None:
        pass


def writes_in_parallel(rows: Rows, url: str, shape: tuple[int, ...]) -> bool:
    """Labels are small, and ids go beside the result, so the driver writes those."""
    if not (shape and rows.ids is None and rows.reader.url and current_client() and is_shared(url)):
        return False
    return output_format(url) == ".zarr" and _chunk_rows(rows, shape) * 8 * shape[0] >= MIN_CHUNK_BYTES


def write_in_parallel(url: str, rows: Rows, row_map: RowMap, names: Sequence[str] | None) -> None:
    """The caller has checked `url`, and guards it."""
    check_workers(current_client(), [rows], [url])
    shape, chunk_rows = (rows.n_rows, *row_map.shape), _chunk_rows(rows, row_map.shape)
    with shared_array(url, shape, row_map.dtype, chunk_rows, names) as writer:
        fold([rows], partial(_Writing, writer, row_map.bounded), row_map.stage)


def _chunk_rows(rows: Rows, shape: tuple[int, ...]) -> int:
    """Return the largest divisor of the unit of reading whose result fits a block."""
    unit, most = read_rows([rows]), max(1, BLOCK_BYTES // (8 * shape[0]))
    return next(size for size in range(min(unit, most), 0, -1) if unit % size == 0)
