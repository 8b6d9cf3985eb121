"""What the readers share: the request they answer, and the ways they are pickled."""

from __future__ import annotations

import math
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from fsspec.utils import infer_compression
from scipy import sparse

from sft_dask.errors import DataWarning, InputError, StorageError, redacted
from sft_dask.io.options import IfPresent, Input
from sft_dask.io.rows import FeatureTable, Reader, flat_values
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.io.stores.locations import filesystem, is_shared, listing

MAX_BYTES = 2**50
"""Metadata that claims more than a petabyte is taken as damaged."""

BLOCK_BYTES = 2**23


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


@dataclass(frozen=True)
class Request:
    name: str
    want_labels: bool
    options: Input

    def with_options(self, **changes: Any) -> Request:
        return replace(self, options=replace(self.options, **changes))

    def warn(self, message: str) -> None:
        warn(f"{self.name}: {message}")

    def absent_chunks(self, problem: str, share: float, array: Any, fill: Any, stored: Iterable[Any]) -> None:
        """Accept, warn of or refuse absent chunks. `stored` yields some others of the same columns."""
        if self.options.missing_chunks == "fill":
            return
        if self.options.missing_chunks == "error":
            raise StorageError(f"{problem}, and missing chunks are refused")
        remedy = "To accept them, pass --missing-chunks fill (in Python, Input(data, missing_chunks='fill'))"
        if share > 0.99 and math.prod(array.shape) > 2**30:
            raise StorageError(f"{problem}, so its shape {array.shape} is hard to believe. {remedy}")
        if is_unlike_fill(array, fill, stored) or (share == 1 and array.ndim == 2 and fill == fill):
            raise StorageError(f"{problem}. Rows of {fill} are unlike the data, so they look lost. {remedy}")
        self.warn(f"{problem} and are read as {fill}. Lost chunks would look the same. {remedy}")

    def refuse_names(self, what: str, member: str = "") -> None:
        """Refuse the name of an array or of a column, for an input that is one bare array."""
        if member:
            raise InputError(f"{what} holds one array, so the name {member!r} does not apply")
        for option in ("label_column", "id_column", "batch_column"):
            if (wanted := getattr(self.options, option)) is not None and not isinstance(wanted, IfPresent):
                raise InputError(f"{option} is {wanted!r}, but {what} has no named columns")


def is_unlike_fill(array: Any, fill: Any, chunks: Iterable[Any]) -> bool:
    """Say whether under half of the stored values are the fill value, so that a chunk of it is no accident.

    Sorted labels do have whole chunks of one value, and NaN is seen to be missing.
    """
    is_stored_entries = str(array.name).endswith(("/data", "/indices"))  # of a sparse matrix
    if array.dtype.kind not in "biuf" or fill != fill or (array.ndim < 2 and not is_stored_entries):
        return False
    return max((np.mean(chunk == (fill or 0)) for chunk in chunks), default=1) < 0.5


@dataclass(frozen=True)
class Opened:
    """The features, or the labels if those were asked for, with what came beside them."""

    reader: Reader
    feature_names: tuple[str, ...] | None = None
    labels: Reader | None = None
    ids: Reader | None = None
    held_ids: Reader | None = None
    held_name: str = "index"
    """What `id_column` would have to be to ask for `held_ids`."""
    oriented: bool = False
    """The samples are known to be the rows, so that `transpose` has nothing left to do."""
    label_name: str | None = None
    batches: Reader | None = None
    var: FeatureTable | None = None
    is_table: bool = False
    """The options that choose columns have been applied."""
    left_out: tuple[str, ...] = ()


class FileReader(Reader):
    """A reader that opens its file for each read, so that it holds no handle."""

    origin: str

    def __init__(self, url: str, part: object) -> None:
        self.origin, self.part = url, part
        self.url = url if is_reachable(url) else None

    def fingerprint(self) -> str:
        with reading(self.origin):
            return fingerprint(self.origin, self.part, self.shape, listing(self.origin))

    def check_visible(self) -> None:
        fs, path = filesystem(self.origin)
        with reading(self.origin):
            fs.info(path)


class Derived(Reader):
    """A reader that computes its rows from other readers."""

    def __init__(self, *parts: Reader, settings: object = None) -> None:
        self.parts, self.settings = parts, settings
        first = parts[0]
        self.shape, self.dtype, self.density = first.shape, first.dtype, first.density
        self.chunk_rows, self.origin = first.chunk_rows, first.origin
        self.nullable, self.of_vectors = first.nullable, first.of_vectors
        self.has_null_rows = first.has_null_rows
        self.url = first.url if all(part.url for part in parts) else None

    def fingerprint(self) -> str:
        return fingerprint(type(self).__name__, self.settings, [part.fingerprint() for part in self.parts])


@contextmanager
def reading(url: str) -> Iterator[None]:
    """Name the file in whatever its parser raises. Parsers fail on damage in too many ways to list."""
    try:
        yield
    except (InputError, StorageError, Warning):
        raise
    except Exception as error:
        cause = error if redacted(url) == url else None  # a traceback prints it, with the URL's secrets
        if isinstance(error, FileNotFoundError):
            raise StorageError(f"{url} is gone, or this machine cannot see it") from cause
        raise StorageError(f"cannot read {url}: {type(error).__name__}: {error}") from cause


DOWNLOADS = "sft-dask-download-"


def is_reachable(url: str) -> bool:
    """Say whether workers can be expected to read this URL for themselves."""
    return is_shared(url) and f"/{DOWNLOADS}" not in url


def open_file(url: str, **options: Any) -> Any:
    fs, path = filesystem(url)
    return fs.open(path, "rb", **options)


def open_unpacked(url: str) -> Any:
    return open_file(url, compression=infer_compression(url))


def given_names(names: Iterable[Any]) -> tuple[str, ...] | None:
    """Return column names, unless they only count the columns, as pandas and AnnData do by default."""
    text = tuple(map(str, names))
    return None if text == tuple(map(str, range(len(text)))) else text


def names_in(reader: Reader) -> tuple[str, ...] | None:
    """Read feature names. Numbers, such as wavelengths, are spelt as a header would spell them."""
    values = read_whole(reader)
    if values.dtype.kind == "f":
        return given_names(np.format_float_positional(value, trim="-") for value in values)
    return given_names(name.decode(errors="replace") if isinstance(name, bytes) else name for name in values)


def some(names: Iterable[object], limit: int = 8) -> str:
    """List the first few names, for a message."""
    quoted = [repr(name.item() if isinstance(name, np.generic) else name)[:80] for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def ranges(reader: Reader) -> Iterator[tuple[int, int]]:
    """Cut a reader into row ranges of bounded size, at its chunks' edges where that is affordable."""
    width = reader.shape[1] if len(reader.shape) > 1 else 8
    row_bytes = max(8, int(8 * width * (1 if reader.density is None else 2 * reader.density)))
    unit = max(1, min(reader.chunk_rows, 16 * BLOCK_BYTES // row_bytes))
    step = unit * max(1, BLOCK_BYTES // (row_bytes * unit))
    for start in range(0, reader.shape[0], step):
        yield start, min(start + step, reader.shape[0])


def overlaps(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield each piece between `edges` that has rows of a range: its number, and their range within it."""
    for at in range(bisect_right(edges, start) - 1, bisect_left(edges, min(stop, edges[-1]))):
        if (low := max(start, edges[at])) < (high := min(stop, edges[at + 1])):
            yield at, low - edges[at], high - edges[at]


def blocks_of(reader: Reader) -> Iterator[Any]:
    return (reader.read(*span) for span in ranges(reader))


def read_whole(reader: Reader) -> np.ndarray:
    """Read all of a 1-D array."""
    return flat_values(reader.read(0, reader.shape[0]))


def stacked_rows(blocks: list[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)
