"""Write results as Zarr: checksummed, with every chunk present, and marked as whole only at the end."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.codecs import Crc32cCodec, ZstdCodec

from sft_dask.errors import StorageError
from sft_dask.io.readers.base import BLOCK_BYTES
from sft_dask.io.readers.zarr_arrays import FORMAT_VERSION, absent_chunks
from sft_dask.io.readers.zarr_stores import is_node
from sft_dask.io.stores.destinations import (
    begin_store,
    check_output,
    clear_store,
    end_store,
    remove_tree,
    writing,
)
from sft_dask.io.stores.guard import confirm_locks
from sft_dask.io.stores.locations import MARK, filesystem, listing, zarr_store
from sft_dask.io.stores.versions import ChangedInput
from sft_dask.numerics.row_blocks import dense


@dataclass(frozen=True)
class ZarrWriter:
    """One array that any number of processes fill, each with whole chunks. It pickles as its URL."""

    url: str
    draft: str
    shape: tuple[int, ...]
    chunk_rows: int

    @classmethod
    def create(
        cls,
        url: str | os.PathLike[str],
        shape: Sequence[int],
        dtype: Any,
        chunk_rows: int | None = None,
        feature_names: Sequence[str] | None = None,
        overwrite: bool = False,
    ) -> ZarrWriter:
        """Start an output, in place of any unfinished one. The caller must be `guarding` it."""
        url = check_output(url, overwrite)
        with writing(url):
            draft = begin_store(url)
            array = _create(draft, tuple(shape), dtype, chunk_rows, _names(feature_names))
        return cls(url, draft, tuple(shape), array.chunks[0])

    @cached_property
    def _array(self) -> Any:
        if not is_node(self.draft):
            raise StorageError(f"cannot write {self.url}: this machine cannot see it")
        array = zarr.open_array(zarr_store(self.draft, read_only=False), mode="r+", zarr_format=3)
        return array.with_config({"write_empty_chunks": True})

    def write(self, start: int, block: Any) -> None:
        """Write rows from `start`. They must fill whole chunks, or end the array."""
        stop = start + block.shape[0]
        if (
            start % self.chunk_rows
            or stop > self.shape[0]
            or (stop % self.chunk_rows and stop < self.shape[0])
        ):
            raise ValueError(f"rows {start} to {stop} are not whole chunks of {self.chunk_rows} rows")
        with writing(self.url):
            self._array[start:stop] = dense(block)

    def finish(self) -> None:
        with writing(self.url):
            n_absent, n_chunks, examples = absent_chunks(self._array, listing(self.draft))
            if n_absent:
                raise StorageError(
                    f"{n_absent} of the {n_chunks} chunks of {self.url} were not written ({examples}). "
                    "Check that every worker sees the same storage"
                )
            end_store(self.draft, self.url, partial(_complete, self._array))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_array"}


class _Appender:
    """An array that grows by whole chunks, from blocks of any length."""

    def __init__(self, url: str, first: Any, n_rows: int, chunk_rows: int | None, attrs: dict[str, Any]):
        self.array = _create(url, (n_rows, *first.shape[1:]), first.dtype, chunk_rows, attrs)
        self.nodes = [self.array]
        self.pending: list[np.ndarray] = []
        self.n_pending = self.n_written = 0

    def append(self, block: np.ndarray) -> None:
        self.pending.append(block)
        self.n_pending += len(block)
        if self.n_pending >= self.array.chunks[0]:
            self._flush(self.n_pending - self.n_pending % self.array.chunks[0])

    def finish(self) -> None:
        if self.n_pending:
            self._flush(self.n_pending)
        if self.n_written != self.array.shape[0]:
            self.array.resize((self.n_written, *self.array.shape[1:]))

    def _flush(self, count: int) -> None:
        rows = np.concatenate(self.pending) if len(self.pending) > 1 else self.pending[0]
        stop = self.n_written + count
        if stop > self.array.shape[0]:
            self.array.resize((stop, *self.array.shape[1:]))
        confirm_locks()
        self.array[self.n_written : stop] = rows[:count]
        self.pending, self.n_pending, self.n_written = [rows[count:].copy()], len(rows) - count, stop


class _SparseAppender:
    """A CSR matrix, laid out as AnnData does it."""

    def __init__(self, url: str, first: Any, n_rows: int, attrs: dict[str, Any]) -> None:
        layout = {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": [n_rows, first.shape[1]],
        }
        group = _create_group(url, layout | attrs)
        self.parts = [
            _Appender(f"{url}/{name}", np.empty(0, dtype), 0, 2**18, {})
            for name, dtype in (("data", first.dtype), ("indices", np.int32), ("indptr", np.int64))
        ]
        self.nodes = [*(part.array for part in self.parts), group]
        self.parts[2].append(np.zeros(1, np.int64))
        self.n_stored = 0

    def append(self, block: Any) -> None:
        arrays = block.data, block.indices, block.indptr[1:].astype(np.int64) + self.n_stored
        for part, array in zip(self.parts, arrays, strict=True):
            part.append(array)
        self.n_stored += block.nnz

    def finish(self) -> None:
        for part in self.parts:
            part.finish()


def write_store(
    url: str,
    batches: Iterable[dict[str, Any]],
    n_rows: int,
    feature_names: Sequence[str] | None,
    chunk_rows: int | None = None,
) -> None:
    """Write batches of "features", "labels" and "ids": one of them as an array, several as a group."""
    appenders: dict[str, Any] = {}
    group = None
    with writing(url), dropped_if_mixed(draft := begin_store(url)):
        for batch in batches:
            if group is None and len(batch) > 1:
                group = _create_group(draft, {"sft_dask_table": {role: role for role in batch}})
            for role, block in batch.items():
                if role not in appenders:
                    place = draft if group is None else f"{draft}/{role}"
                    attrs = _names(feature_names) if role == "features" else {}
                    appenders[role] = (
                        _SparseAppender(place, block, n_rows, attrs)
                        if sparse.issparse(block)
                        else _Appender(place, block, n_rows, chunk_rows, attrs)
                    )
                appenders[role].append(block)
        for appender in appenders.values():
            appender.finish()
        nodes = [node for appender in appenders.values() for node in appender.nodes]
        end_store(draft, url, partial(_complete, *nodes, *([] if group is None else [group])))


@contextmanager
def dropped_if_mixed(draft: str) -> Iterator[None]:
    """Other programs do not heed the mark of an unfinished output, so rows of a changed input must go."""
    try:
        yield
    except ChangedInput:
        with suppress(OSError):
            clear_store(draft)
            remove_tree(*filesystem(draft))
        raise


def _complete(*nodes: Any) -> None:
    for node in nodes:
        node.update_attributes(_mark(complete=True))


def _create(
    url: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int | None, attrs: dict[str, Any]
) -> Any:
    is_text = np.dtype(dtype).kind in "OUST"
    if chunk_rows is None:
        row_bytes = max(64, math.prod(shape[1:]) * np.dtype(dtype).itemsize)
        chunk_rows = 1 << max(0, (BLOCK_BYTES // row_bytes).bit_length() - 1)
    return zarr.create_array(
        zarr_store(url, read_only=False),
        shape=shape,
        dtype=str if is_text else np.dtype(dtype).newbyteorder("="),
        chunks=(min(chunk_rows, shape[0] or chunk_rows), *shape[1:]),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        attributes=attrs | _mark(complete=False),
        zarr_format=3,
        config={"write_empty_chunks": True},
    )


def _create_group(url: str, attrs: dict[str, Any]) -> Any:
    store = zarr_store(url, read_only=False)
    return zarr.create_group(store, attributes=attrs | _mark(complete=False), zarr_format=3)


def _mark(complete: bool) -> dict[str, Any]:
    return {MARK: {"kind": "rows", "format_version": FORMAT_VERSION, "complete": complete}}


def _names(feature_names: Sequence[str] | None) -> dict[str, Any]:
    return {} if feature_names is None else {"feature_names": [str(name) for name in feature_names]}
