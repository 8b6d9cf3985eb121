"""pandas and Dask DataFrames."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse

from sft_dask.io.memory import ArrayReader, DaskReader
from sft_dask.io.readers.base import Opened, Request
from sft_dask.io.readers.tables.columns import Roles, assign_roles, is_censored, not_numbers, open_table
from sft_dask.io.readers.tables.vectors import is_null, is_vector, stacked
from sft_dask.io.rows import Reader


def is_dask_frame(data: Any) -> bool:
    module = sys.modules.get("dask.dataframe")  # slow to import, and already in if the caller has one
    return module is not None and isinstance(data, module.DataFrame | module.Series)


def frame_roles(frame: Any, request: Request) -> Roles:
    """Assign roles to the columns, and to the index, which counts as one more after them."""
    names = [*map(str, frame.columns), str(frame.index.name or "")]
    texts = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"]
    vectors = [at for at in texts if _holds_vectors(frame.iloc[:, at])]
    return assign_roles(names, request, [len(names) - 1], (), vectors)


def _holds_vectors(column: Any) -> bool:
    filled = (cell for cell in column if not is_null(cell))
    return is_vector(cell := next(filled, None)) or (isinstance(cell, bytes) and not cell.isascii())


def open_frame(frame: Any, request: Request) -> Opened:
    if isinstance(frame, pd.Series):
        if not request.want_labels and not _holds_vectors(frame):
            return Opened(ArrayReader(frame.to_numpy()))
        frame = frame.to_frame()
    if frame.shape[1] == 0:
        return Opened(ArrayReader(np.empty(frame.shape)))
    roles = frame_roles(frame, request)
    features = partial(_features, frame, roles)
    return open_table(roles, request, lambda place: ArrayReader(column_values(frame, place)), features)


def _features(frame: Any, roles: Roles) -> Reader:
    if not roles.of_vectors:
        return ArrayReader(feature_values(frame, roles.features))
    reader = ArrayReader(rows := _vector_values(frame, (roles.features[0], None)))
    reader.has_null_rows = bool(np.isnan(rows[:, :1]).any())
    return reader


def _vector_values(frame: Any, column: tuple[int, int | None]) -> np.ndarray:
    place, width = column
    rows = stacked(frame.iloc[:, place], str(frame.columns[place]), width)
    return rows if width is None else rows.reshape(-1, width).astype(np.float64)


def open_dask_frame(frame: Any, request: Request) -> Opened:
    from dask.dataframe.utils import make_meta

    frame = frame.to_frame() if frame.ndim == 1 else frame
    has_objects = not request.want_labels and any(dtype.kind in "OU" for dtype in frame.dtypes)
    head = make_meta(frame)
    if has_objects:  # Dask's own `head` warns of a first partition that is shorter
        head = frame.partitions[0].map_partitions(pd.DataFrame.head, 1000, meta=head).compute()
    roles = frame_roles(head, request)
    if roles.held_id == frame.shape[1] and not frame.index.name and frame.index.dtype.kind in "iu":
        roles = replace(roles, held_id=None)  # row numbers are not worth a pass over the frame
    lengths = tuple(int(length) for length in frame.map_partitions(len).compute())

    def lazy(convert: Any, places: Any) -> Reader:
        meta = convert(make_meta(frame), places)
        array = frame.map_partitions(convert, places, meta=meta)
        chunks = (lengths, *((width,) for width in meta.shape[1:]))
        reader = DaskReader(da.Array(array.dask, array.name, chunks, meta=meta))
        reader.has_null_rows = convert is _vector_values
        reader.nullable = not all(isinstance(dtype, np.dtype) for dtype in frame.dtypes)
        return reader

    features = partial(lazy, feature_values, roles.features)
    if roles.of_vectors:
        features = partial(lazy, _vector_values, (roles.features[0], _features(head, roles).shape[1]))
    return open_table(roles, request, partial(lazy, column_values), features)


def column_values(frame: Any, place: int) -> np.ndarray:
    return series_values(frame.index if place == frame.shape[1] else frame.iloc[:, place])


def series_values(series: Any) -> np.ndarray:
    """Integers among missing values become objects, since floats would round them."""
    kind = getattr(series.dtype, "categories", series).dtype.kind
    if kind in "biu" and series.hasnans:
        return np.asarray(series.astype(object))
    return np.asarray(series)


def feature_values(frame: Any, places: tuple[int, ...]) -> Any:
    if len(places) < frame.shape[1]:
        frame = frame.iloc[:, list(places)]
    dtypes = list(frame.dtypes)
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        return sparse.csr_array(frame.sparse.to_coo())
    if len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "biufc":
        return frame.to_numpy()
    values = np.empty(frame.shape, order="F")
    for place, (name, column) in enumerate(frame.items()):
        if column.dtype.kind in "OU" and (words := [cell for cell in column if isinstance(cell, str)]):
            word = next(filter(is_censored, words), words[0])
            raise not_numbers(str(name), f"it holds text, such as {word[:60]!r}", word)
        if column.dtype != object and (not pd.api.types.is_numeric_dtype(column) or column.dtype.kind == "c"):
            raise not_numbers(str(name), f"its type is {column.dtype}")
        try:
            values[:, place] = column.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise not_numbers(str(name), str(error)) from error
    return values
