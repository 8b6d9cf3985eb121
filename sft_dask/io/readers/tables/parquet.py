"""Parquet, as one file or a folder of them, read by row group."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from sft_dask.errors import InputError, StorageError
from sft_dask.io.readers.base import Opened, Request, open_file, overlaps, reading
from sft_dask.io.readers.tables.arrow import ArrowTable, open_arrow
from sft_dask.io.readers.tables.columns import with_member
from sft_dask.io.stores.locations import listing

_NO_DATA = re.compile(r"(^|/)(\.|_[^=/]*(/|$)|(?i:readme))|\.(md|json)$")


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


class _Table(ArrowTable):
    def __init__(self, url: str, groups: list[_RowGroup]) -> None:
        self.url, self.groups, self.starts = url, groups, [0, *accumulate(group.n_rows for group in groups)]
        self.n_rows, self.chunk_rows = self.starts[-1], max(group.n_rows for group in groups)
        shared = [name for name in groups[0].implied if all(name in group.implied for group in groups)]
        self.implied = {name: _implied_type(group.implied[name] for group in groups) for name in shared}

    def batches(self, columns: list[str], start: int, stop: int, size: int) -> Iterator[Any]:
        for at, low, high in overlaps(self.starts, start, stop):
            for batch in self._group(self.groups[at], columns, size):
                if low < len(batch):
                    yield batch[max(low, 0) : high]
                low, high = low - len(batch), high - len(batch)
                if high <= 0:
                    break

    def has_null_lists(self, name: str) -> bool:
        return any(name in group.gappy for group in self.groups)

    def _group(self, group: _RowGroup, columns: list[str], size: int) -> Iterator[Any]:
        if kind := self.implied.get(columns[0]):
            given = group.implied[columns[0]]
            values = pa.array(given) if isinstance(given, range) else pa.repeat(given or None, group.n_rows)
            yield pa.record_batch([values.cast(kind)], columns)
            return
        with _opened(f"{self.url}/{group.file}".rstrip("/")) as file:
            if file.metadata.row_group(group.index).num_rows != group.n_rows:
                raise StorageError(f"{self.url} changed while it was being read")
            yield from file.iter_batches(size, [group.index], columns, use_threads=False)


def open_parquet(url: str, member: str, request: Request) -> Opened:
    stored, groups = _survey(url)
    table = _Table(url, groups)
    schema = pa.schema([*stored, *table.implied.items()], stored.metadata)
    if len(set(names := schema.names)) < len(names):
        raise InputError(f"{url} repeats the name of a column")
    index = [names.index(name) for name in _index_entries(schema) if name in names]
    return open_arrow(table, schema, with_member(request, member), index, range(len(stored), len(schema)))


def data_files(url: str) -> list[str]:
    """List a folder without hidden files and notes, in natural order: part.2 comes before part.10."""
    files = (name for name in listing(url) if not _NO_DATA.search(name))
    return sorted(files, key=lambda name: [int(s) if s.isdigit() else s for s in re.split(r"(\d+)", name)])


def is_parquet_folder(url: str) -> bool:
    if not (files := [name for name in data_files(url) if not name.endswith(".txt")]):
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


def _index_entries(schema: Any) -> dict[str, Any]:
    """Map each level of a pandas index to its entry, which is its name unless it is a range."""
    entries = (schema.pandas_metadata or {}).get("index_columns", [])
    return {at if isinstance(at, str) else str(at["name"] or "__index_level_0__"): at for at in entries}


def _range_index(schema: Any, n_rows: int) -> dict[str, Any]:
    """pandas keeps evenly spaced ids in the metadata alone. Like Arrow, pass over them if they do not fit."""
    entries = {name: entry for name, entry in _index_entries(schema).items() if isinstance(entry, dict)}
    found = {name: range(entry["start"], entry["stop"], entry["step"]) for name, entry in entries.items()}
    return {name: ids for name, ids in found.items() if len(ids) == n_rows and name not in schema.names}


def _implied_type(values: Iterable[str | range]) -> str:
    texts = (value for value in values if isinstance(value, str))
    return "int64" if all(re.fullmatch(r"0|-?[1-9]\d{0,17}|", text) for text in texts) else "string"
