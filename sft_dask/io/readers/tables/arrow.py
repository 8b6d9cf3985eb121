"""What the formats that give Arrow's batches share: the meaning of their types, and reading by range."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sft_dask.errors import InputError
from sft_dask.io.readers.base import BLOCK_BYTES, FileReader
from sft_dask.io.readers.tables import vectors
from sft_dask.io.readers.tables.columns import not_numbers

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


class ArrowReader(FileReader):
    """Columns of numbers, or one column of vectors. With no `width`, one column of labels or ids."""

    def __init__(self, url: str, n_rows: int, columns: list[str], width: int | None, dtype: Any) -> None:
        super().__init__(url, columns)
        self.columns, self.width, self.dtype = columns, width, np.dtype(dtype)
        self.shape = (n_rows,) if width is None else (n_rows, width)
        self.nullable, self.batch_rows = width is None, max(1, BLOCK_BYTES // (8 * (width or 8)))
        self.unlabelled: int | None = None

    @abstractmethod
    def batches(self, start: int, stop: int) -> Iterator[Any]:
        """Yield exactly those rows, in batches of up to `batch_rows`."""

    def read(self, start: int, stop: int) -> Any:
        blocks = list(self.blocks(start, min(stop, self.shape[0])))
        return np.concatenate(blocks) if blocks else np.empty((0, *self.shape[1:]), self.dtype)

    def blocks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for batch in self.batches(start, stop) if start < stop else ():
            yield self._convert(batch, start)
            start += len(batch)

    def _convert(self, batch: Any, first: int) -> np.ndarray:
        name = self.columns[0]
        column = getattr(batch.column(name), "storage", batch.column(name))
        if self.width is None:
            column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            if self.unlabelled is not None:
                column = pc.if_else(pc.equal(column, self.unlabelled), None, column)
            if column.null_count and pa.types.is_integer(column.type):
                return np.array(column.to_pylist(), object)  # floats would round them
            return column.to_numpy(zero_copy_only=False)
        if _is_numeric(column.type):
            return np.stack([self._numbers(batch.column(name)) for name in self.columns], axis=1)
        if isinstance(column.type, _LISTS):
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            if (lengths == self.width).all():
                return self._numbers(column.flatten()).reshape(-1, self.width)
            if np.isin(lengths, (0, self.width)).all():
                rows = np.full((len(column), self.width), np.nan, self.dtype)
                rows[lengths > 0] = self._numbers(column.flatten()).reshape(-1, self.width)
                return rows
        return vectors.stacked(column.to_pylist(), name, self.width, first).astype(self.dtype)

    def _numbers(self, column: Any) -> np.ndarray:
        return column.cast(pa.from_numpy_dtype(self.dtype), safe=False).to_numpy(zero_copy_only=False)


def vector_columns(schema: Any, first_value: Callable[[str], Any]) -> list[int]:
    """Return the places of lists of numbers, and of text whose first value that is not null is one."""
    return [
        at
        for at, field in enumerate(schema)
        if _is_list(field.type) or (field.type in _TEXT and vectors.is_vector(first_value(field.name)))
    ]


def first_filled(batches: Iterator[Any]) -> Any:
    """Return the first value of one column that is neither null nor empty."""
    columns = (getattr(batch.column(0), "storage", batch.column(0)).drop_null() for batch in batches)
    cells = (cell.as_py() for column in columns for cell in column)
    return next((cell for cell in cells if not vectors.is_null(cell)), None)


def feature_layout(fields: list[Any], of_vectors: bool, first_value: Callable[[str], Any]) -> tuple[int, str]:
    """Return the number of features and their type, which is single precision only if that is exact."""
    kinds = [field.type.value_type if _is_list(field.type) else field.type for field in fields]
    single = all(pa.types.is_floating(kind) and kind.bit_width <= 32 for kind in kinds)
    name, width = fields[0].name, len(fields)
    if width == 1 and (pa.types.is_binary(kinds[0]) or pa.types.is_fixed_size_binary(kinds[0])):
        raise InputError(f"column {name!r} holds bytes, which may be packed bits. {vectors.PACKED}")
    if of_vectors and not (width := vectors.stacked([first_value(name)], name).shape[1]):
        raise vectors.all_null(name)
    for field in () if of_vectors else fields:
        if not _is_numeric(field.type):
            raise not_numbers(field.name, f"its type is {field.type}")
    return width, "f4" if single else "f8"


def column_dtype(field: Any) -> Any:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_nested(kind):
        raise InputError(f"column {field.name!r} must hold integers or text, but its type is {kind}")
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype


def _is_numeric(kind: Any) -> bool:
    return any(test(kind) for test in _NUMERIC)


def _is_list(kind: Any) -> bool:
    is_flat_tensor = isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) == 1
    return (is_flat_tensor or isinstance(kind, _LISTS)) and _is_numeric(kind.value_type)
