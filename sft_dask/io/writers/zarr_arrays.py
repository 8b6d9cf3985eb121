"""Write results as Zarr: checksummed, with every chunk present, and readable only once whole."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore, StorePath

from sft_dask.errors import StorageError
from sft_dask.io.readers.base import BLOCK_BYTES
from sft_dask.io.readers.zarr_arrays import FORMAT_VERSION, absent_chunks
from sft_dask.io.readers.zarr_stores import is_node
from sft_dask.io.stores.destinations import writing
from sft_dask.io.stores.locations import MARK, listing, zarr_store
from sft_dask.io.stores.zarr_drafts import Draft, whole_store
from sft_dask.io.writers.results import Batch, Results
from sft_dask.numerics.row_blocks import dense


@dataclass(frozen=True)
class ZarrWriter:
    """One array that any number of processes fill, each with whole chunks. `array` has only its metadata."""

    url: str
    array: Any

    def write(self, start: int, block: Any) -> None:
        """Write rows from `start`. They must fill whole chunks, or end the array."""
        stop, n_rows, chunk_rows = start + block.shape[0], self.array.shape[0], self.array.chunks[0]
        if start % chunk_rows or stop > n_rows or (stop % chunk_rows and stop < n_rows):
            raise ValueError(f"rows {start} to {stop} are not whole chunks of {chunk_rows} rows")
        with writing(self.url):
            if not is_node(self.url):
                raise StorageError(f"cannot write {self.url}: this machine cannot see it")
            place = StorePath(zarr_store(self.url, read_only=False), self.array.path)
            stored = zarr.Array(zarr.AsyncArray(self.array.metadata, place, {"write_empty_chunks": True}))
            stored[start:stop] = dense(block)


@contextmanager
def shared_array(
    url: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int, names: Sequence[str] | None = None
) -> Iterator[ZarrWriter]:
    """Yield a writer for workers, and keep its array if they wrote every chunk."""
    with whole_store(url) as draft:
        writer = _create(draft, "", shape, dtype, chunk_rows, _names(names))
        yield writer
        n_absent, n_chunks, examples = absent_chunks(writer.array, listing(url))
        if n_absent:
            raise StorageError(
                f"{n_absent} of the {n_chunks} chunks of {url} were not written ({examples}). "
                "Check that every worker sees the same storage"
            )


class _Appender:
    """An array that grows by whole chunks, from blocks of any length."""

    def __init__(self, writer: ZarrWriter) -> None:
        self.writer, self.chunk_rows = writer, writer.array.chunks[0]
        self.pending: list[np.ndarray] = []
        self.n_pending = self.n_written = 0

    def append(self, block: np.ndarray) -> None:
        self.pending.append(block)
        self.n_pending += len(block)
        if self.n_pending >= self.chunk_rows:
            self.flush(self.n_pending % self.chunk_rows)

    def flush(self, kept: int = 0) -> None:
        if count := self.n_pending - kept:
            rows = np.concatenate(self.pending) if len(self.pending) > 1 else self.pending[0]
            stop, array = self.n_written + count, self.writer.array
            if stop > array.shape[0]:
                array.resize((stop, *array.shape[1:]))
            self.writer.write(self.n_written, rows[:count])
            self.pending, self.n_pending, self.n_written = [rows[count:].copy()], kept, stop


class _SparseAppender:
    """A CSR matrix, laid out as AnnData does it."""

    def __init__(self, draft: Draft, path: str, shape: tuple[int, ...], dtype: Any, attrs: dict[str, Any]):
        layout = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": list(shape)}
        _create_group(draft, path, layout | attrs)
        self.parts = [
            _Appender(_create(draft, f"{path}/{name}", (0,), kind, 2**18, {}))
            for name, kind in (("data", dtype), ("indices", np.int32), ("indptr", np.int64))
        ]
        self.parts[2].append(np.zeros(1, np.int64))
        self.n_stored = 0

    def append(self, block: Any) -> None:
        arrays = block.data, block.indices, block.indptr[1:].astype(np.int64) + self.n_stored
        for part, array in zip(self.parts, arrays, strict=True):
            part.append(array)
        self.n_stored += block.nnz

    def flush(self) -> None:
        for part in self.parts:
            part.flush()


def write_zarr(url: str, results: Results) -> None:
    write_store(url, results.batches(), results.n_rows, results.names)


def write_store(url: str, batches: Iterable[Batch], n_rows: int, names: Sequence[str] | None) -> None:
    """Write batches of "features", "labels" and "ids": one of them as an array, several as a group."""
    appenders: dict[str, Any] = {}
    with whole_store(url) as draft:
        for batch in batches:
            if not appenders and len(batch) > 1:
                _create_group(draft, "", {"sft_dask_table": {role: role for role in batch}})
            for role, block in batch.items():
                if role not in appenders:
                    path, shape = role if len(batch) > 1 else "", (n_rows, *block.shape[1:])
                    attrs = _names(names) if role == "features" else {}
                    appenders[role] = (
                        _SparseAppender(draft, path, shape, block.dtype, attrs)
                        if sparse.issparse(block)
                        else _Appender(_create(draft, path, shape, block.dtype, None, attrs))
                    )
                appenders[role].append(block)
        for appender in appenders.values():
            appender.flush()


def _create(
    draft: Draft, path: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int | None, attrs: dict[str, Any]
) -> ZarrWriter:
    if chunk_rows is None:
        row_bytes = max(64, math.prod(shape[1:]) * np.dtype(dtype).itemsize)
        chunk_rows = 1 << max(0, (BLOCK_BYTES // row_bytes).bit_length() - 1)
    key_encoding: Any = {"name": "default", "separator": draft.separator}
    array = zarr.create_array(
        MemoryStore(draft.metadata),
        name=path,
        shape=shape,
        dtype=str if np.dtype(dtype).kind in "OUST" else np.dtype(dtype).newbyteorder("="),
        chunks=(min(chunk_rows, shape[0] or chunk_rows), *shape[1:]),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        chunk_key_encoding=key_encoding,
        attributes=attrs | _mark(draft),
        zarr_format=3,
    )
    return ZarrWriter(draft.url, array)


def _create_group(draft: Draft, path: str, attrs: dict[str, Any]) -> None:
    zarr.create_group(MemoryStore(draft.metadata), path=path, attributes=attrs | _mark(draft), zarr_format=3)


def _mark(draft: Draft) -> dict[str, Any]:
    mark = {"kind": "rows", "format_version": FORMAT_VERSION, "complete": True, "separator": draft.separator}
    return {MARK: mark}


def _names(feature_names: Sequence[str] | None) -> dict[str, Any]:
    return {} if feature_names is None else {"feature_names": [str(name) for name in feature_names]}
