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
import pyarrow.parquet as pq

from sft_dask.errors import InputError, StorageError
from sft_dask.io.readers.base import Derived, Opened, Request, open_file, reading
from sft_dask.io.readers.spool import MEMORY_BYTES, Spool
from sft_dask.io.readers.tables import arrow
from sft_dask.io.readers.tables.columns import assign_roles, open_table, with_member
from sft_dask.io.rows import Reader
from sft_dask.io.stores.locations import listing


@dataclass(frozen=True)
class _RowGroup:
    file: str
    index: int
    n_rows: int
    implied: dict[str, str | range]
    """The columns that the file does not store: those in folders' names, and a pandas RangeIndex."""
    gappy: frozenset[str]


@contextmanager
def _opened(url: str) -> Iterator[Any]:
    with reading(url), open_file(url) as file:
        yield pq.ParquetFile(file, page_checksum_verification=True, buffer_size=2**16, pre_buffer=False)


class ParquetReader(arrow.ArrowReader):
    def __init__(self, url: str, groups: list[_RowGroup], columns: list[str], width: int | None, dtype: Any):
        self.groups, self.starts = groups, [0, *accumulate(group.n_rows for group in groups)]
        super().__init__(url, self.starts[-1], columns, width, dtype)
        self.chunk_rows = max(group.n_rows for group in groups)

    def batches(self, start: int, stop: int) -> Iterator[Any]:
        for index in range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1)):
            first = self.starts[index]
            for batch in self._group(self.groups[index]):
                if (low := max(start - first, 0)) < len(batch):
                    yield batch.slice(low, stop - first - low)
                if (first := first + len(batch)) >= stop:
                    return

    def _group(self, group: _RowGroup) -> Iterator[Any]:
        if (implied := group.implied.get(self.columns[0])) is not None:
            values = (
                pa.array(implied) if isinstance(implied, range) else pa.repeat(implied or None, group.n_rows)
            )
            yield pa.record_batch(
                [values.cast("int64" if self.dtype.kind == "i" else "string")], self.columns
            )
            return
        with _opened(f"{self.origin}/{group.file}".rstrip("/")) as file:
            if file.metadata.row_group(group.index).num_rows != group.n_rows:
                raise StorageError(f"{self.origin} changed while it was being read")
            yield from file.iter_batches(self.batch_rows, [group.index], self.columns, use_threads=False)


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
    index, request = [_index_name(entry) for entry in _index_entries(schema)], with_member(request, member)

    def first_value(name: str) -> Any:
        reader = ParquetReader(url, groups, [name], None, object)
        reader.batch_rows = 256
        return arrow.first_filled(reader.batches(0, reader.shape[0]))

    roles = assign_roles(
        names,
        request,
        index=[names.index(name) for name in index if name in names],
        aside=range(len(schema.names), len(names)),
        vectors=arrow.vector_columns(schema, first_value),
    )
    opened = open_table(
        roles,
        request,
        lambda at: _column(url, groups, schema, names[at]),
        lambda: _features(
            url, groups, [schema.field(at) for at in roles.features], roles.of_vectors, first_value
        ),
    )
    levels = [name for name in index if name in names and names.index(name) != roles.label]
    if len(levels) > 1 and roles.held_id is not None and names[roles.held_id] in levels:
        opened = replace(opened, held_ids=_Levels(*(_column(url, groups, schema, name) for name in levels)))
    return opened


def _features(
    url: str, groups: list[_RowGroup], fields: list[Any], of_vectors: bool, first_value: Any
) -> Reader:
    width, dtype = arrow.feature_layout(fields, of_vectors, first_value)
    reader: Any = ParquetReader(url, groups, [field.name for field in fields], width, dtype)
    if reader.chunk_rows * width * reader.dtype.itemsize > MEMORY_BYTES:  # too much for a worker to decode
        blocks, reader = reader.blocks(0, reader.shape[0]), Spool(url)
        for block in blocks:
            reader.append(block)
    is_text = not pa.types.is_nested(getattr(fields[0].type, "storage_type", fields[0].type))
    reader.has_null_rows = of_vectors and (is_text or any(fields[0].name in group.gappy for group in groups))
    return reader


def data_files(url: str) -> list[str]:
    """List a folder without hidden files and notes, in natural order: part.2 comes before part.10."""
    files = [name for name in listing(url) if not re.search(r"(^|/)(\.|_[^=/]*(/|$)|(?i:readme))", name)]
    files = [name for name in files if not name.endswith((".md", ".json"))]
    return sorted(
        files, key=lambda name: [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
    )


def is_parquet_folder(url: str) -> bool:
    files = [name for name in data_files(url) if not name.endswith(".txt")]
    if not files:
        return False
    with open_file(f"{url}/{files[0]}") as file:
        return bool(file.read(4) == b"PAR1")


def _survey(url: str) -> tuple[Any, list[_RowGroup]]:
    """Read each file's footer."""
    files = [name for name in data_files(url) if not name.endswith(".txt")]
    schema, groups = None, []
    for name in files:
        with _opened(f"{url}/{name}".rstrip("/")) as file:
            schema = schema or file.schema_arrow
            if set(file.schema_arrow.names) != set(schema.names):
                raise InputError(f"{url}: the columns of {name} are not those of {files[0]}")
            schema = pa.unify_schemas([schema, file.schema_arrow], promote_options="permissive")
            sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
            gappy = [_gappy(file.metadata.row_group(at)) for at in range(len(sizes))]
            folders = {key: value for key, value in _partitions(name).items() if key not in schema.names}
            counted = _range_index(file.schema_arrow, sum(sizes))
        for index, (size, first) in enumerate(zip(sizes, accumulate(sizes, initial=0), strict=False)):
            implied = folders | {key: values[first : first + size] for key, values in counted.items()}
            groups += [_RowGroup(name, index, size, implied, gappy[index])] if size else []
    if not groups:
        raise InputError(f"{url} has no rows")
    shared = set.intersection(*(set(group.implied) for group in groups))
    for group in groups:
        for name in set(group.implied) - shared:
            del group.implied[name]
    return schema, groups


def _gappy(group: Any) -> frozenset[str]:
    """Name the columns of lists that may have null or empty ones, by a row group's statistics."""
    columns = (group.column(at) for at in range(group.num_columns))
    return frozenset(
        column.path_in_schema.rsplit(".", 2)[0]
        for column in columns
        if "." in column.path_in_schema and not (column.is_stats_set and column.statistics.null_count == 0)
    )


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
    return arrow.column_dtype(schema.field(name))
