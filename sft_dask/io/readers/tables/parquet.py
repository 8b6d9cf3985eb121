"""Parquet, as one file or a folder of them, read by row group."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sft_dask.errors import InputError, StorageError
from sft_dask.io.readers.base import (
    BLOCK_BYTES,
    Derived,
    FileReader,
    Opened,
    Request,
    open_file,
    reading,
    some,
)
from sft_dask.io.readers.spool import MEMORY_BYTES, Spool
from sft_dask.io.readers.tables.columns import assign_roles, not_numbers, open_table
from sft_dask.io.rows import Reader
from sft_dask.io.stores.locations import listing


@dataclass(frozen=True)
class _RowGroup:
    file: str
    index: int
    n_rows: int
    implied: dict[str, str | range]
    """The columns that the file does not store: those in folders' names, and a pandas RangeIndex."""


@contextmanager
def _opened(url: str) -> Iterator[Any]:
    with reading(url), open_file(url) as file:
        yield pq.ParquetFile(file, page_checksum_verification=True, buffer_size=2**16, pre_buffer=False)


class ParquetReader(FileReader):
    """Columns of numbers, or one column of vectors. With no `width`, one column of labels or ids."""

    def __init__(self, url: str, groups: list[_RowGroup], columns: list[str], width: int | None, dtype: Any):
        super().__init__(url, columns)
        self.groups, self.columns, self.width, self.dtype = groups, columns, width, np.dtype(dtype)
        self.starts = [0, *accumulate(group.n_rows for group in groups)]
        self.shape = (self.starts[-1],) if width is None else (self.starts[-1], width)
        self.chunk_rows = max(group.n_rows for group in groups)
        self.nullable = width is None
        self.unlabelled: int | None = None

    def read(self, start: int, stop: int) -> Any:
        stop = min(stop, self.shape[0])
        indices = range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1))
        blocks = [block for index in indices for block in self._blocks(index, start, stop)]
        return np.concatenate(blocks) if blocks else np.empty((0, *self.shape[1:]), self.dtype)

    def staged(self) -> Reader:
        """Return a copy in small blocks, for row groups too large for a worker to decode at once."""
        spool = Spool(self.origin)
        for index in range(len(self.groups)):
            for block in self._blocks(index, 0, self.shape[0]):
                spool.append(block)
        return spool

    def _blocks(self, index: int, start: int, stop: int) -> Iterator[np.ndarray]:
        group, first = self.groups[index], self.starts[index]
        if (implied := group.implied.get(self.columns[0])) is not None:
            low, high = max(start - first, 0), min(stop - first, group.n_rows)
            if isinstance(implied, range):
                yield np.array(implied[low:high])
            else:
                yield np.full(high - low, implied).astype(self.dtype if implied else object)
            return
        size = max(1, BLOCK_BYTES // (8 * (self.width or 8)))
        with _opened(f"{self.origin}/{group.file}".rstrip("/")) as file:
            if file.metadata.row_group(group.index).num_rows != group.n_rows:
                raise StorageError(f"{self.origin} changed while it was being read")
            for batch in file.iter_batches(size, [group.index], self.columns, use_threads=False):
                low, high = max(start - first, 0), min(stop - first, len(batch))
                if low < high:
                    yield self._convert(batch.slice(low, high - low), first + low)
                first += len(batch)
                if first >= stop:
                    return

    def _convert(self, batch: Any, first: int) -> np.ndarray:
        column = batch.column(self.columns[0])
        if self.width is None:
            column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            if self.unlabelled is not None:
                column = pc.if_else(pc.equal(column, self.unlabelled), None, column)
            if column.null_count and pa.types.is_integer(column.type):
                return np.array(column.to_pylist(), object)  # floats would round them
            return column.to_numpy(zero_copy_only=False)
        if _is_vector(column.type):
            column = getattr(column, "storage", column)
            wrong = pc.list_value_length(column).fill_null(-1).to_numpy() != self.width
            if wrong.any():
                raise InputError(
                    f"{self.origin}: row {first + int(wrong.argmax())} of {self.columns[0]!r} "
                    f"is not a vector of {self.width} numbers, as others are"
                )
            return self._numbers(column.flatten()).reshape(-1, self.width)
        return np.stack([self._numbers(batch.column(name)) for name in self.columns], axis=1)

    def _numbers(self, column: Any) -> np.ndarray:
        return column.cast(pa.from_numpy_dtype(self.dtype), safe=False).to_numpy(zero_copy_only=False)


class _Levels(Derived):
    """The ids of a pandas index of several levels, as the tuples that pandas gives."""

    def __init__(self, *levels: Reader) -> None:
        super().__init__(*levels)
        self.dtype = np.dtype(object)

    def read(self, start: int, stop: int) -> Any:
        return pd.MultiIndex.from_arrays([level.read(start, stop) for level in self.parts]).to_numpy()


def open_parquet(url: str, member: str, request: Request) -> Opened:
    schema, groups = _survey(url)
    names = [*schema.names, *groups[0].implied]
    if len(set(names)) < len(names):
        raise InputError(f"{url} repeats the name of a column")
    if member and member not in names:
        raise InputError(f"{url} has no column {member!r}. It has {some(names)}")
    index = [_index_name(entry) for entry in _index_entries(schema)]
    if member and request.want_labels:
        request = request.with_options(label_column=member)
    aside = [name for name in names if name != member] if member else groups[0].implied
    roles = assign_roles(
        names,
        request,
        index=[names.index(name) for name in index if name in names and name != member],
        aside=[at for at, name in enumerate(names) if name in aside],
    )
    if stray := [names[at] for at in roles.features if at >= len(schema.names)]:
        raise InputError(f"{url}: {stray[0]!r} is a partition or an index, which can be labels or ids only")
    opened = open_table(
        roles,
        request,
        lambda at: _column(url, groups, schema, names[at]),
        lambda: _features(url, groups, [schema.field(at) for at in roles.features]),
    )
    levels = [name for name in index if name in names and names.index(name) != roles.label]
    if len(levels) > 1 and roles.held_id is not None and names[roles.held_id] in levels:
        opened = replace(opened, held_ids=_Levels(*(_column(url, groups, schema, name) for name in levels)))
    of_vectors = any(_is_vector(schema.field(at).type) for at in roles.features)
    return replace(opened, feature_names=None) if of_vectors else opened


def _features(url: str, groups: list[_RowGroup], fields: list[Any]) -> Reader:
    vectors = [field.name for field in fields if _is_vector(field.type)]
    if vectors and len(fields) > 1:
        raise InputError(f"{url} has vectors among other columns. Name one column, as in {url}:{vectors[0]}")
    types = [field.type.value_type if vectors else field.type for field in fields]
    for field, kind in zip(fields, types, strict=True):
        if not any(test(kind) for test in _NUMERIC):
            raise not_numbers(field.name, f"its type is {field.type}")
    single = all(pa.types.is_floating(kind) and kind.bit_width <= 32 for kind in types)
    width = _vector_width(url, groups, vectors[0]) if vectors else len(fields)
    reader = ParquetReader(url, groups, [field.name for field in fields], width, "f4" if single else "f8")
    return reader.staged() if reader.chunk_rows * width * reader.dtype.itemsize > MEMORY_BYTES else reader


_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)


def _survey(url: str) -> tuple[Any, list[_RowGroup]]:
    """Read each file's footer, in natural order: part.2 comes before part.10."""
    files = [name for name in listing(url) if not re.search(r"(^|/)(\.|_[^=/]*(/|$))", name)]
    files = [name for name in files if not name.endswith((".md", ".txt", ".json"))]  # notes beside the data
    files.sort(key=lambda name: [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)])
    if not files or (files[0] and not _is_parquet(f"{url}/{files[0]}")):
        raise InputError(f"{url} is a folder, but not a Zarr store, a 10x folder or one of Parquet files")
    schema, groups = None, []
    for name in files:
        with _opened(f"{url}/{name}".rstrip("/")) as file:
            schema = schema or file.schema_arrow
            if set(file.schema_arrow.names) != set(schema.names):
                raise InputError(f"{url}: the columns of {name} are not those of {files[0]}")
            schema = pa.unify_schemas([schema, file.schema_arrow], promote_options="permissive")
            sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
            folders = {key: value for key, value in _partitions(name).items() if key not in schema.names}
            counted = _range_index(file.schema_arrow, sum(sizes))
        for index, (size, first) in enumerate(zip(sizes, accumulate(sizes, initial=0), strict=False)):
            implied = folders | {key: values[first : first + size] for key, values in counted.items()}
            groups += [_RowGroup(name, index, size, implied)] if size else []
    if not groups:
        raise InputError(f"{url} has no rows")
    shared = set.intersection(*(set(group.implied) for group in groups))
    for group in groups:
        for name in set(group.implied) - shared:
            del group.implied[name]
    return schema, groups


def _is_parquet(url: str) -> bool:
    with open_file(url) as file:
        return bool(file.read(4) == b"PAR1")


def _partitions(file: str) -> dict[str, Any]:
    """The columns that folder names such as label=cat stand for, as text: Arrow would read 007 as 7."""
    from pyarrow import dataset

    keys = [unquote(folder.partition("=")[0]) for folder in file.split("/")[:-1] if "=" in folder]
    hive = dataset.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))
    return {key: dataset.get_partition_keys(hive.parse(file)).get(key) or "" for key in keys}


def _index_entries(schema: Any) -> list[Any]:
    return list((schema.pandas_metadata or {}).get("index_columns", []))


def _index_name(entry: Any) -> str:
    return entry if isinstance(entry, str) else str(entry["name"] or "__index_level_0__")


def _range_index(schema: Any, n_rows: int) -> dict[str, Any]:
    """pandas keeps evenly spaced ids in the metadata alone. Like Arrow, pass over them if they do not fit."""
    entries = [entry for entry in _index_entries(schema) if isinstance(entry, dict)]
    found = {_index_name(entry): range(entry["start"], entry["stop"], entry["step"]) for entry in entries}
    return {name: ids for name, ids in found.items() if len(ids) == n_rows and name not in schema.names}


def _column(url: str, groups: list[_RowGroup], schema: Any, name: str) -> Reader:
    reader = ParquetReader(url, groups, [name], None, _column_dtype(schema, groups, name))
    described = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    if isinstance(described.get(name), dict) and described[name].get("_type") == "ClassLabel":
        reader.unlabelled = -1 if reader.dtype.kind == "i" else None  # as Hugging Face defines it
    return reader


def _column_dtype(schema: Any, groups: list[_RowGroup], name: str) -> Any:
    if name not in schema.names:
        texts = {value for group in groups if isinstance(value := group.implied[name], str)}
        return np.int64 if all(re.fullmatch(r"0|-?[1-9]\d{0,17}|", text) for text in texts) else object
    kind = schema.field(name).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_nested(kind):
        raise InputError(f"column {name!r} must hold integers or text, but its type is {kind}")
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype


def _is_vector(kind: Any) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) == 1
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _vector_width(url: str, groups: list[_RowGroup], column: str) -> int:
    """Return the length of the first vector that has one."""
    for group in groups:
        with _opened(f"{url}/{group.file}".rstrip("/")) as file:
            for batch in file.iter_batches(16, [group.index], [column]):
                vectors = getattr(batch.column(0), "storage", batch.column(0))
                if width := next(filter(None, pc.list_value_length(vectors).to_pylist()), 0):
                    return int(width)
    raise InputError(f"{url}: every vector of {column!r} is null or empty")
