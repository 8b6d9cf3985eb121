"""Readers of values that are stored in code: sparse, or as integers in another type."""

from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import StorageError
from sft_dask.io.readers.base import Derived, blocks_of
from sft_dask.io.rows import Reader, flat_values

NO_INTEGER = ("", "NA", "NaN", "nan", "#N/A")
"""How a text column of integers spells a missing one."""


def with_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Mark missing integers with None, since floats would round the others."""
    return np.where(missing, np.array(None), values.astype(object)) if missing.any() else values


class Csr(Derived):
    """A sparse matrix kept as its three arrays."""

    def __init__(self, data: Reader, indices: Reader, indptr: Reader, shape: tuple[int, ...], name: str):
        super().__init__(data, indices, indptr, settings=shape)
        if len(shape) != 2 or indptr.shape != (shape[0] + 1,) or data.shape != indices.shape:
            raise StorageError(f"{name}: the sparse matrix is damaged: its arrays do not fit {shape}")
        self.shape, self.name, self.chunk_rows = shape, name, 1
        self.dtype = data.dtype.newbyteorder("=")
        self.density = data.shape[0] / max(1, shape[0] * shape[1])

    def read(self, start: int, stop: int) -> Any:
        data, indices, indptr = self.parts
        edges = indptr.read(start, stop + 1)
        span = int(edges[0]), int(edges[-1])
        arrays = flat_values(data.read(*span)), indices.read(*span), edges - edges[0]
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
        self.dtype, self.nullable = np.dtype(np.int64), True

    def read(self, start: int, stop: int) -> Any:
        values = self.parts[0].read(start, stop)
        is_text = values.dtype.kind == "U"
        missing = np.isin(values, NO_INTEGER) if is_text else np.isnan(values)
        values = np.where(missing, "0" if is_text else 0, values)
        try:
            return with_gaps(values.astype(np.int64), missing)
        except ValueError:  # 3.0 or 3,0
            whole = [int(Decimal(value.replace(",", "."))) for value in values.tolist()]
            return with_gaps(np.array(whole, np.int64), missing)


def whole_numbers(labels: Reader) -> Reader:
    """Return float labels as integers if they all are."""
    if labels.dtype.kind != "f" or labels.density is not None:
        return labels
    known = (block[~np.isnan(block)] for block in blocks_of(labels))
    whole = all(np.all((values == np.round(values)) & (np.abs(values) < 2**53)) for values in known)
    return Integers(labels) if whole else labels
