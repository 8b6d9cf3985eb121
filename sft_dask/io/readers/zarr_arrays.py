"""Read one Zarr array, and notice the damage that Zarr itself would read as numbers."""

from __future__ import annotations

import math
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.zip import ZipFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, WrapperStore, ZipStore

from sft_dask.errors import InputError, StorageError
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import (
    MAX_BYTES,
    Request,
    blocks_of,
    is_reachable,
    is_unlike_fill,
    open_file,
    reading,
)
from sft_dask.io.readers.internals import listed
from sft_dask.io.readers.zarr_chunks import RowChunks, blosc_length
from sft_dask.io.rows import Reader
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.io.stores.locations import MARK, is_local, listing, zarr_store

FORMAT_VERSION = 1
METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class Place:
    """Where a Zarr hierarchy is: a URL, a zip file at a URL, or a store that only this process holds."""

    def __init__(self, url: str | None, *, zipped: bool = False, store: Any = None) -> None:
        self.url, self.zipped, self.given = url, zipped, store

    def name(self, path: str) -> str:
        return f"{self.url or type(self.given).__name__}/{path}".rstrip("/")

    def store(self) -> Any:
        if self.url is None:
            return _ReadOnly(self.given)
        if not self.zipped:
            return zarr_store(self.url, read_only=True)
        if is_local(self.url):
            return ZipStore(self.url, mode="r")
        archive = ZipFileSystem(open_file(self.url))  # a chained URL would lose the retries of S3
        return FsspecStore(AsyncFileSystemWrapper(archive, asynchronous=True), read_only=True, path="")

    def listing(self, path: str) -> dict[str, str]:
        """Map the keys under `path` to stamps. Empty where the server cannot list."""
        prefix = f"{path}/" if path else ""
        if self.url is None:
            keys = listed(self.given.list_prefix(prefix)) if self.given.supports_listing else ()
            return {key.removeprefix(prefix): "" for key in keys}
        if not self.zipped:
            return {} if self.url.startswith("http") else listing(self.name(path))
        with open_file(self.url) as file, zipfile.ZipFile(file) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename.startswith(prefix)]
        return {entry.filename.removeprefix(prefix): str(entry.CRC) for entry in entries}


class _ReadOnly(WrapperStore):
    @property
    def read_only(self) -> bool:
        return True


class _Guard(_ReadOnly):
    """Raises for chunks that are absent or cut short."""

    def __init__(self, store: Any, reader: ZarrReader) -> None:
        super().__init__(store)
        self.name, self.blosc, self.may_lack = reader.name, reader.blosc, reader.may_lack
        self.inner, self.unlisted = store, reader.unlisted
        self.metadata_key = f"{reader.path}/{'zarr.json' if reader.format == 3 else '.zarray'}".lstrip("/")

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        excused = value is None and self.may_lack and await self.exists(self.metadata_key)
        return self._checked(key, byte_range, value, excused)

    # Newer versions of Zarr have two more ways to read, which a wrapper would pass straight through.
    def get_sync(self, key: str, *, prototype: Any = None, byte_range: Any = None) -> Any:
        value = self.inner.get_sync(key, prototype=prototype, byte_range=byte_range)
        excused = value is None and self.may_lack and self.inner.get_sync(self.metadata_key) is not None
        return self._checked(key, byte_range, value, excused)

    def get_ranges(self, *args: Any, **options: Any) -> Any:
        return Store.get_ranges(self, *args, **options)

    def _checked(self, key: str, byte_range: Any, value: Any, excused: bool) -> Any:
        if key.endswith(METADATA):
            return value
        if value is None:
            if not excused:
                raise StorageError(
                    f"{self.name}: chunk {key} is absent. It was lost, or this machine cannot see the store"
                )
            if self.unlisted is not None:
                self.unlisted.warn(f"chunk {key} of {self.name} is absent, and is read as the fill value")
            return None
        expected = 1
        if hasattr(byte_range, "end"):
            expected = byte_range.end - byte_range.start
        elif self.blosc and byte_range is None:
            expected = blosc_length(value.as_numpy_array())
        if len(value) < expected:
            raise StorageError(f"{self.name}: chunk {key} is truncated")
        return value


class ZarrReader(Reader):
    """A Zarr array, opened once in each process that reads it."""

    def __init__(self, place: Place, path: str, array: Any, request: Request) -> None:
        self.place, self.path, self.name = place, path, place.name(path)
        self.origin = place.url if place.zipped or place.url is None else self.name
        self.url = self.name if place.url and is_reachable(place.url) else None
        self.shape, self.dtype, self.format = array.shape, array.dtype, array.metadata.zarr_format
        self.chunk_rows = max(1, min([*array.chunks[:1], *array.shape[:1]], default=1))
        codecs = list(array.compressors) if array.shards is None else []
        self.blosc = bool(codecs) and type(codecs[-1]).__name__ in ("Blosc", "BloscCodec")
        self.may_lack = False
        self.unlisted: Request | None = None
        if math.prod(array.shape) > MAX_BYTES or math.prod(array.chunks) > 2**36 or 0 in array.chunks:
            raise InputError(f"{self.name} claims an absurd shape, {array.shape} in chunks of {array.chunks}")
        _refuse_pickles(array, self.name)
        self._check_chunks(array, request)

    @cached_property
    def _array(self) -> Any:
        return self._open()

    @cached_property
    def _shortcut(self) -> RowChunks | None:
        on_disk = self.place.url is not None and is_local(self.place.url) and not self.place.zipped
        return RowChunks.of(self.name, self._array) if on_disk else None

    def _open(self) -> Any:
        with reading(self.name):
            store = _Guard(self.place.store(), self)
            array = zarr.open_array(store, path=self.path, mode="r", zarr_format=self.format)
        _refuse_pickles(array, self.name)
        if array.shape != self.shape:
            raise StorageError(f"{self.name} had the shape {self.shape}, and now has {array.shape}")
        return array

    def read(self, start: int, stop: int) -> Any:
        if self._shortcut and (rows := self._shortcut.read(start, stop)) is not None:
            return rows
        array = self._array
        try:
            return array[start:stop]
        except (StorageError, Warning, MemoryError):
            raise
        except OSError as error:
            raise StorageError(f"cannot read rows {start} to {stop} of {self.name}: {error}") from error
        except Exception as error:
            if "codec not available" in str(error):
                raise StorageError(f"{self.name} needs a codec that is not installed: {error}") from error
            fault = f"a chunk in rows {start} to {stop} is damaged or truncated"
            raise StorageError(f"{self.name}: {fault} ({error})") from error

    def fingerprint(self) -> str:
        if self.place.url is None:
            return fingerprint([fingerprint(block) for block in blocks_of(self)])
        with reading(self.name):
            return fingerprint(self.name, self.shape, str(self.dtype), self.place.listing(self.path))

    def check_visible(self) -> None:
        self._open()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key not in ("_array", "_shortcut")}

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.place.url is None:
            # The caller's store may hold credentials, and unpickling a ZipStore can wipe its file.
            return ArrayReader, (self.read(0, self.shape[0]),)
        return super().__reduce_ex__(protocol)

    def _check_chunks(self, array: Any, request: Request) -> None:
        ours = check_mark(array.attrs.get(MARK), self.name)
        policy = "error" if ours else request.options.missing_chunks
        keys, fill = self.place.listing(self.path), array.fill_value
        if not keys:
            first = (array.blocks[(0,) * array.ndim] for _ in range(array.ndim == 2 and array.size > 0))
            is_dense = policy == "warn" and is_unlike_fill(array, fill, first)
            self.may_lack = policy != "error" and not is_dense
            self.unlisted = request.with_options(data=None) if policy == "warn" else None
            return
        n_absent, n_chunks, examples = absent_chunks(array, keys)
        if not n_absent:
            return
        problem = f"{n_absent} of the {n_chunks} chunks of {self.name} are absent ({examples})"
        if ours:
            raise StorageError(f"{problem}. They were all written, so data has been lost")
        request.absent_chunks(problem, n_absent / n_chunks, array, fill, _beside_gaps(array, keys))
        self.may_lack = True


def _refuse_pickles(array: Any, name: str) -> None:
    codecs = [getattr(array.metadata, field, None) for field in ("filters", "compressor", "codecs")]
    if "pickle" in repr(codecs).lower():
        raise InputError(f"{name} is encoded with pickle, which could run code if read")


def check_mark(mark: Any, name: str) -> bool:
    """Say whether this package wrote a store, and refuse one that is unfinished or too new."""
    if not isinstance(mark, dict) or "complete" not in mark:
        return False
    if mark.get("format_version", 1) > FORMAT_VERSION:
        raise InputError(f"{name} has format version {mark['format_version']}: upgrade sft-dask to read it")
    if not mark["complete"]:
        raise StorageError(f"{name} is unfinished: the command that wrote it was interrupted. Run it again")
    return True


def _stored_chunks(array: Any, keys: dict[str, str]) -> tuple[list[int], list[tuple[int, ...]]]:
    """Return the number of chunks along each axis, and the places of those that are stored."""
    grid = [-(-size // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]
    places = ((key, tuple(map(int, re.findall(r"\d+", key)))) for key in keys)
    inside = ((key, at) for key, at in places if len(at) == len(grid) and all(map(int.__lt__, at, grid)))
    return grid, sorted(at for key, at in inside if array.metadata.encode_chunk_key(at) == key)


def _beside_gaps(array: Any, keys: dict[str, str]) -> Iterator[np.ndarray]:
    """Yield a few stored chunks of the columns in which others are absent."""
    grid, stored = _stored_chunks(array, keys)
    counts, steps = Counter(at[1:] for at in stored), array.shards or array.chunks
    beside = [at for at in stored if counts[at[1:]] < grid[0]]
    for corner in (np.multiply(at, steps) for at in beside[:: len(beside) // 3 + 1]):
        yield array[tuple(map(slice, corner.tolist(), (corner + array.chunks).tolist()))]


def absent_chunks(array: Any, keys: dict[str, str]) -> tuple[int, int, str]:
    """Count the absent chunks and all chunks, and name the first absent ones, in time bounded by `keys`."""
    grid, stored = _stored_chunks(array, keys)
    n_chunks, key_of = math.prod(grid), array.metadata.encode_chunk_key
    if len(stored) == n_chunks:
        return 0, n_chunks, ""
    every_key = (key_of(tuple(map(int, np.unravel_index(flat, grid)))) for flat in range(n_chunks))
    first = list(islice((key for key in every_key if key not in keys), 6))
    return n_chunks - len(stored), n_chunks, ", ".join(first[:5]) + (", ..." if len(first) > 5 else "")
