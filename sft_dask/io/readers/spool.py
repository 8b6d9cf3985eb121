"""Random access, in bounded memory, to data that can only be parsed from the start."""

import hashlib
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import StorageError
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import overlaps, stacked_rows
from sft_dask.io.rows import Reader

MEMORY_BYTES = 2**26


class Spool(Reader):
    """Blocks of rows, kept in memory while they are few and then in a temporary file.

    The file has no name, so that not even a killed process leaves it behind.
    """

    def __init__(self, origin: str, blocks: Iterable[Any] = ()) -> None:
        self.origin = origin
        self.shape, self.dtype = (0,), np.dtype(np.float64)
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._hash = hashlib.sha256()
        self._starts = [0]
        self._pieces: list[list[tuple[int, np.dtype[Any], tuple[int, ...]]]] = []
        self._stored = 0
        for block in blocks:
            self.append(block)

    def append(self, block: Any) -> None:
        """Add rows. Sparse blocks may differ in width: the widest counts."""
        if block.shape[0] == 0:
            return
        self._starts.append(self._starts[-1] + block.shape[0])
        self.dtype = np.result_type(self.dtype, block.dtype) if self._pieces else block.dtype
        self.shape = (self._starts[-1], *max(self.shape[1:], block.shape[1:]))
        if sparse.issparse(block):
            self._stored += block.nnz
            self.density = self._stored / max(1, self.shape[0] * self.shape[1])
        parts = (block.data, block.indices, block.indptr) if sparse.issparse(block) else (block,)
        self._pieces.append([self._store(np.ascontiguousarray(part)) for part in parts])

    def read(self, start: int, stop: int) -> Any:
        blocks = [self._rows(*part) for part in overlaps(self._starts, start, stop)]
        return stacked_rows(blocks) if blocks else np.empty((0, *self.shape[1:]), self.dtype)

    def fingerprint(self) -> str:
        return f"{self._hash.hexdigest()[:32]}{self.shape}"

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayReader, (self.read(0, self.shape[0]),)

    def _store(self, array: np.ndarray) -> tuple[int, np.dtype[Any], tuple[int, ...]]:
        raw = array.reshape(-1).view(np.uint8).data
        self._hash.update(raw)
        try:
            offset = self._file.seek(0, 2)
            self._file.write(raw)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"cannot stage {self.origin} in {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a folder with more room"
            ) from error
        return offset, array.dtype, array.shape

    def _load(self, piece: tuple[int, np.dtype[Any], tuple[int, ...]], start: int, stop: int) -> np.ndarray:
        offset, dtype, shape = piece
        out = np.empty((stop - start, *shape[1:]), dtype)
        with self._lock:
            self._file.seek(offset + start * dtype.itemsize * int(np.prod(shape[1:])))
            self._file.readinto(out.reshape(-1).view(np.uint8).data)
        return out

    def _rows(self, index: int, start: int, stop: int) -> Any:
        if self.density is None:
            return self._load(self._pieces[index][0], start, stop)
        data, indices, indptr = self._pieces[index]
        edges = self._load(indptr, start, stop + 1)
        span = int(edges[0]), int(edges[-1])
        arrays = self._load(data, *span), self._load(indices, *span), edges - edges[0]
        return sparse.csr_array(arrays, shape=(stop - start, self.shape[1]))
