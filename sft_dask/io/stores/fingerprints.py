"""Digests of values. Checkpoints and sweeps store them, so they must not vary with library versions."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from scipy import sparse

PIECE_BYTES = 2**24


def fingerprint(*values: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(values):
        digest.update(piece)
    return digest.hexdigest()[:32]


def graph_fingerprint(array: Any) -> str:
    """Digest a Dask array without computing it. Its name alone stays the same when its files change."""
    walker = _SourceFinder()
    with suppress(TypeError, ValueError):  # a graph that does not pickle holds open handles
        walker.dump(dict(array.dask))
    return fingerprint(array.name, array.shape, sorted(walker.found))


class _SourceFinder(cloudpickle.Pickler):
    """Pickling visits all that a graph holds. This notes the arrays and local files among it."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.found: set[str] = set()

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, np.ndarray):
            self.found.add(fingerprint(value))
            return 0
        if type(value).__module__.startswith("zarr."):  # stores have fingerprints of their own
            return 0
        if isinstance(value, str | Path) and Path(value).suffix not in ("", ".py") and os.path.isfile(value):  # noqa: PTH113
            status = Path(value).stat()
            self.found.add(f"{value} {status.st_size} {status.st_mtime_ns}")
        return None


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bytes | int | float):
        yield f"{value!a};".encode()
    elif isinstance(value, np.ndarray):
        yield f"array{value.shape}{value.dtype.name};".encode()
        rows = np.atleast_1d(value)
        step = max(1, PIECE_BYTES * len(rows) // max(rows.nbytes, 1))
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            yield ascii(part.tolist()).encode() if part.dtype.kind in "OT" else part.tobytes()
    elif sparse.issparse(value):
        matrix = sparse.csr_array(value)
        yield from _pieces(
            (matrix.shape, matrix.data, matrix.indices.astype("i8"), matrix.indptr.astype("i8"))
        )
    elif isinstance(value, list | tuple):
        yield f"sequence{len(value)};".encode()
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, Mapping):
        yield from _pieces(sorted(value.items(), key=lambda item: str(item[0])))
    elif is_dataclass(value):
        yield from _pieces((type(value).__name__, [getattr(value, field.name) for field in fields(value)]))
    else:
        from dask.tokenize import tokenize

        yield str(tokenize(value)).encode()  # a foreign object, such as a fitted transformer
