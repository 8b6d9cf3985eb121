"""Apply a function of blocks to rows: at once for data in memory or in a file, lazily for Dask or Zarr."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_dask.execution.passes import lazy_parts, stream
from sft_dask.execution.spans import BLOCK_BYTES
from sft_dask.io.memory import ArrayReader, DaskReader
from sft_dask.io.readers.zarr_arrays import ZarrReader
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block

FEW_ROWS = 64
"""So many rows in memory are one block, which takes less time to check and to map than to plan a pass for."""


@dataclass(frozen=True)
class RowMap:
    """A function of blocks, with the shape and type of one row of its result."""

    function: Callable[[Block], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stage: str
    work_bytes: int = 0  # what a row takes on the way, if more than its result

    @property
    def row_bytes(self) -> int:
        return max(self.dtype.itemsize * int(np.prod(self.shape)), self.work_bytes, 1)

    def bounded(self, block: Block) -> np.ndarray:
        """Apply the function to a block of any length, in slices whose work fits `BLOCK_BYTES`."""
        step = max(1, BLOCK_BYTES // self.row_bytes)
        return np.concatenate([self.function(block[at : at + step]) for at in range(0, block.shape[0], step)])

    def blocks(self, rows: Rows) -> Any:
        return stream(rows, self.function, self.stage, self.row_bytes)

    def __call__(self, rows: Rows) -> Any:
        """Return a lazy Dask array for Dask or Zarr input, and otherwise a NumPy array."""
        if isinstance(rows.reader, ArrayReader) and rows.n_rows <= FEW_ROWS:
            return self.function(rows.read(0, rows.n_rows))
        if not _is_lazy(rows.reader):
            return np.concatenate(list(self.blocks(rows)))
        import dask.array as da

        parts, edges = lazy_parts(rows, self.function, self.row_bytes, self.stage)
        shapes = [(size, *self.shape) for size in np.diff(edges).tolist()]
        return da.concatenate([da.from_delayed(*own, self.dtype) for own in zip(parts, shapes, strict=True)])


def _is_lazy(reader: Any) -> bool:
    return isinstance(reader, DaskReader | ZarrReader) or any(map(_is_lazy, getattr(reader, "parts", ())))
