"""What the formats that give Arrow's batches share: the meaning of their types, and reading by range."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sft_dask.errors import InputError
from sft_dask.io.readers.base import BLOCK_BYTES, Derived, FileReader, Opened, Request
from sft_dask.io.readers.spool import MEMORY_BYTES, Spool
from sft_dask.io.readers.tables import vectors
from sft_dask.io.readers.tables.columns import Roles, assign_roles, not_numbers, open_table
from sft_dask.io.rows import Reader

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


class ArrowTable(ABC):
    """A stored table. Its readers hold it, so it keeps no handle."""

    url: str
    n_rows: int
    chunk_rows = 1

    @abstractmethod
    def batches(self, columns: list[str], start: int, stop: int, size: int) -> Iterator[Any]:
        """Yield exactly those rows, in batches of up to `size`."""

    @abstractmethod
    def has_null_lists(self, name: str) -> bool:
        """Say whether a column may have some, without reading it."""

    def filled(self, name: str) -> Iterator[Any]:
        """Yield batches of one column, among which is its first value that is not null."""
        return self.batches([name], 0, self.n_rows, 256)

    def first_value(self, name: str) -> Any:
        cells = (cell.as_py() for batch in self.filled(name) for cell in _stored(batch, name).drop_null())
        return next((cell for cell in cells if not vectors.is_null(cell)), None)


class ArrowReader(FileReader):
    """Columns of numbers, or one column of vectors. With no `width`, one column of labels or ids."""

    def __init__(self, table: ArrowTable, columns: list[str], width: int | None, dtype: Any) -> None:
        super().__init__(table.url, columns)
        self.table, self.columns, self.width, self.dtype = table, columns, width, np.dtype(dtype)
        self.shape = (table.n_rows,) if width is None else (table.n_rows, width)
        self.nullable, self.chunk_rows = width is None, table.chunk_rows
        self.unlabelled: int | None = None

    def read(self, start: int, stop: int) -> Any:
        blocks = list(self.blocks(start, min(stop, self.shape[0])))
        return np.concatenate(blocks) if blocks else np.empty((0, *self.shape[1:]), self.dtype)

    def blocks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        size = max(1, BLOCK_BYTES // (8 * (self.width or 8)))
        for batch in self.table.batches(self.columns, start, stop, size) if start < stop else ():
            yield self._convert(batch, start)
            start += len(batch)

    def _convert(self, batch: Any, first: int) -> np.ndarray:
        column = _stored(batch, name := self.columns[0])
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


class _Levels(Derived):
    """The ids of a pandas index of several levels, as the tuples that pandas gives."""

    def __init__(self, *levels: Reader) -> None:
        super().__init__(*levels)
        self.dtype = np.dtype(object)

    def read(self, start: int, stop: int) -> Any:
        return pd.MultiIndex.from_arrays([level.read(start, stop) for level in self.parts]).to_numpy()


def open_arrow(
    table: ArrowTable, schema: Any, request: Request, index: Sequence[int] = (), aside: Sequence[int] = ()
) -> Opened:
    """`index` and `aside` are as for `assign_roles`."""
    roles = assign_roles(schema.names, request, index, aside, vector_columns(schema, table.first_value))
    column = partial(_column, table, schema)
    opened = open_table(roles, request, column, partial(_features, table, schema, roles))
    levels = [at for at in index if at != roles.label]
    if len(levels) > 1 and roles.held_id in levels:
        return replace(opened, held_ids=_Levels(*map(column, levels)))
    return opened


def vector_columns(schema: Any, first_value: Callable[[str], Any]) -> list[int]:
    """Return the places of lists of numbers, and of text whose first value that is not null is one."""
    return [
        at
        for at, field in enumerate(schema)
        if _is_list(field.type) or (field.type in _TEXT and vectors.is_vector(first_value(field.name)))
    ]


def _features(table: ArrowTable, schema: Any, roles: Roles) -> Reader:
    """They are in single precision only if that is exact."""
    fields = [schema.field(at) for at in roles.features]
    kinds = [field.type.value_type if _is_list(field.type) else field.type for field in fields]
    single = all(pa.types.is_floating(kind) and kind.bit_width <= 32 for kind in kinds)
    name, width = fields[0].name, len(fields)
    if width == 1 and (pa.types.is_binary(kinds[0]) or pa.types.is_fixed_size_binary(kinds[0])):
        raise InputError(f"column {name!r} holds bytes, which may be packed bits. {vectors.PACKED}")
    width = vectors.stacked([table.first_value(name)], name).shape[1] if roles.of_vectors else width
    for field in () if roles.of_vectors else fields:
        if not _is_numeric(field.type):
            raise not_numbers(field.name, f"its type is {field.type}")
    reader: Any = ArrowReader(table, [field.name for field in fields], width, "f4" if single else "f8")
    if table.chunk_rows * width * reader.dtype.itemsize > MEMORY_BYTES:  # too much for a worker to decode
        reader = Spool(table.url, reader.blocks(0, table.n_rows))
    reader.has_null_rows = roles.of_vectors and (kinds[0] in _TEXT or table.has_null_lists(name))
    return reader


def _column(table: ArrowTable, schema: Any, place: int) -> Reader:
    field = schema.field(place)
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_nested(kind):
        raise InputError(f"column {field.name!r} must hold integers or text, but its type is {kind}")
    reader = ArrowReader(table, [field.name], None, pa.array([], kind).to_numpy(zero_copy_only=False).dtype)
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    described = info.get("features", {}).get(field.name)
    if isinstance(described, dict) and described.get("_type") == "ClassLabel" and reader.dtype.kind == "i":
        reader.unlabelled = -1  # as Hugging Face defines it
    return reader


def _stored(batch: Any, name: str) -> Any:
    """Return a column without its extension type."""
    return getattr(batch.column(name), "storage", batch.column(name))


def _is_numeric(kind: Any) -> bool:
    return any(test(kind) for test in _NUMERIC)


def _is_list(kind: Any) -> bool:
    is_flat_tensor = isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) == 1
    return (is_flat_tensor or isinstance(kind, _LISTS)) and _is_numeric(kind.value_type)
