"""Arrays that the caller holds: NumPy, SciPy sparse, lists and Dask."""

from typing import Any

import numpy as np
import pandas as pd
from dask.array.utils import meta_from_array
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.memory import ArrayReader, DaskReader
from sft_dask.io.readers import zarr_stores
from sft_dask.io.readers.base import Request
from sft_dask.io.readers.encoded import canonical
from sft_dask.io.readers.internals import zarr_sources
from sft_dask.io.rows import Reader


class NotNumbersError(InputError, TypeError):
    """scikit-learn's convention is a TypeError for objects that are not numbers."""


def array_reader(data: Any, is_column: bool) -> Reader:
    if sparse.issparse(data):
        if data.ndim != 2:
            raise InputError(f"a sparse array must be 2-D, but its shape is {data.shape}. Reshape your data")
        return ArrayReader(canonical(sparse.csr_array(data)))
    if data is None:
        raise InputError("expected an array, a DataFrame or a path, got None")
    try:
        array = _unmask(data, is_column) if np.ma.isMaskedArray(data) else _as_array(data, is_column)
    except ValueError as error:
        raise InputError(f"its rows differ in length ({error})") from error
    if array.ndim == 0:
        raise InputError(f"expected an array, a DataFrame or a path, got {type(data).__name__}")
    if array.dtype.kind == "O" and not is_column:
        try:
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise NotNumbersError(f"it must hold numbers: {error}") from error
    return ArrayReader(array)


def _as_array(data: Any, is_column: bool) -> np.ndarray:
    if not isinstance(data, list | tuple):
        return np.asarray(data)
    if any(np.ma.isMaskedArray(row) for row in data):
        return _unmask(np.ma.array(data), is_column)
    array = np.asarray(data)
    # Among text, NumPy would spell a missing value as "nan".
    return np.asarray(data, object) if array.dtype.kind == "U" else array


def _unmask(array: Any, is_column: bool) -> np.ndarray:
    """Make masked entries missing values, which are then refused or filled like any other."""
    if not np.ma.is_masked(array):
        return np.ma.getdata(array)
    numeric = array.dtype.kind in ("fc" if is_column else "biufc")
    return array.astype(np.result_type(array.dtype, np.float32) if numeric else object).filled(np.nan)


def dask_reader(array: Any, request: Request, is_column: bool) -> Reader:
    places = (zarr_stores.of_object(source, request) for source in zarr_sources(array))
    stores = [tree.array(path) for tree, path in places]
    if array.ndim == 0:
        raise InputError("expected an array with rows, got a single value")
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if is_masked := np.ma.isMaskedArray(meta_from_array(array)):
        dtype = np.result_type(array.dtype, np.float32) if array.dtype.kind in "biufc" else np.dtype(object)
        dtype = array.dtype if is_column else dtype
        array = array.map_blocks(_unmask, is_column, meta=np.empty((0,) * array.ndim, dtype))
    reader = DaskReader(array, *stores)
    reader.nullable = is_masked
    if sparse.issparse(meta_from_array(array)):
        first = array.blocks[0, 0].compute()
        reader.density = max(1, first.nnz) / max(1, first.shape[0] * first.shape[1])
    return reader
