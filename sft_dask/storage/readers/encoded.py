"""Readers of values that are stored in code: packed, categorical, nullable or sparse."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import StorageError
from sft_dask.storage.readers.base import Derived, ranges
from sft_dask.storage.rows import Reader


class Packed(Derived):
    """The CF convention, as xarray and netCDF write it: a scale, an offset and marks for missing values."""

    def __init__(self, stored: Reader, scale: float, offset: float, missing: list[float]) -> None:
        super().__init__(stored, settings=(scale, offset, missing))
        self.scale, self.offset, self.missing = scale, offset, missing
        self.dtype = np.dtype(np.float64)

    def read(self, start: int, stop: int) -> Any:
        stored = self.parts[0].read(start, stop)
        values = stored.astype(np.float64) * self.scale + self.offset
        absent = np.isin(stored, np.array(self.missing).astype(stored.dtype))
        return np.where(absent, np.nan, values) if absent.any() else values


def unpacked(reader: Reader, attrs: dict[str, Any]) -> Reader:
    if reader.dtype.kind not in "iuf":
        return reader
    missing = []
    for mark in (attrs[key] for key in ("_FillValue", "missing_value") if attrs.get(key) is not None):
        if isinstance(mark, str):  # xarray spells floats in base64 in Zarr format 3
            mark = np.frombuffer(base64.b64decode(mark), "<f8") if mark.endswith("=") else float(mark)
        missing += [value for value in np.ravel(mark).tolist() if value == value]
    scale = float(np.ravel(attrs.get("scale_factor", 1))[0])
    offset = float(np.ravel(attrs.get("add_offset", 0))[0])
    return Packed(reader, scale, offset, missing) if missing or (scale, offset) != (1, 0) else reader


class Categorical(Derived):
    """Codes into a list of categories, with -1 for a missing value."""

    def __init__(self, codes: Reader, categories: Reader) -> None:
        super().__init__(codes, categories)
        self.dtype = np.dtype(object)

    def read(self, start: int, stop: int) -> Any:
        codes, categories = self.parts
        choices = np.array([*categories.read(0, categories.shape[0]).tolist(), None], object)
        return choices[codes.read(start, stop)]


class Nullable(Derived):
    """Values with a mask of the missing ones."""

    def read(self, start: int, stop: int) -> Any:
        values, mask = (part.read(start, stop) for part in self.parts)
        return np.where(mask, None, values.astype(object)) if mask.any() else values


class Csr(Derived):
    """A sparse matrix kept as its three arrays."""

    def __init__(self, data: Reader, indices: Reader, indptr: Reader, shape: tuple[int, ...], name: str):
        super().__init__(data, indices, indptr, settings=shape)
        if len(shape) != 2 or indptr.shape != (shape[0] + 1,) or data.shape != indices.shape:
            raise StorageError(
                f"{name}: the sparse matrix is damaged: its arrays do not fit the shape {shape}"
            )
        self.shape, self.name, self.chunk_rows = shape, name, 1
        self.density = data.shape[0] / max(1, shape[0] * shape[1])

    def read(self, start: int, stop: int) -> Any:
        data, indices, indptr = self.parts
        edges = indptr.read(start, stop + 1)
        span = int(edges[0]), int(edges[-1])
        arrays = data.read(*span), indices.read(*span), edges - edges[0]
        return checked_sparse(sparse.csr_array, arrays, (len(edges) - 1, self.shape[1]), self.name)


def checked_sparse(kind: Any, arrays: Any, shape: tuple[int, ...] | None, name: str) -> Any:
    """Build a CSR array from a file's arrays. SciPy's kernels would follow a bad index out of bounds."""
    try:
        matrix = kind(arrays, shape=shape)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise StorageError(f"{name}: the sparse matrix is damaged: {error}") from error
    return canonical(sparse.csr_array(matrix))


def canonical(matrix: Any) -> Any:
    """Add up repeated entries, on a copy. Steps such as log1p work on each stored value alone."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


class Integers(Derived):
    """Whole numbers that their format could only store as floats or as text."""

    def __init__(self, stored: Reader) -> None:
        super().__init__(stored)
        self.dtype = np.dtype(np.int64)

    def read(self, start: int, stop: int) -> Any:
        values = self.parts[0].read(start, stop)
        try:
            return values.astype(np.int64)
        except ValueError:
            absent = np.isin(values, ("", "NA", "#N/A"))
            values = np.char.replace(np.where(absent, "nan", values), ",", ".").astype(np.float64)
            return values if np.isnan(values).any() else values.astype(np.int64)


def whole_numbers(labels: Reader) -> Reader:
    """Return float labels as integers if they all are."""
    if labels.dtype.kind != "f" or labels.density is not None:
        return labels
    blocks = (labels.read(*span) for span in ranges(labels))
    whole = all(np.all((block == np.round(block)) & (np.abs(block) < 2**53)) for block in blocks)
    return Integers(labels) if whole else labels
