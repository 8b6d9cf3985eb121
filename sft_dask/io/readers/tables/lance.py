"""Lance tables, such as those of LanceDB, read at the version that they had when they were opened."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sft_dask.errors import import_extra
from sft_dask.io.readers.base import Opened, Request, reading
from sft_dask.io.readers.tables import arrow
from sft_dask.io.readers.tables.columns import assign_roles, open_table, with_member
from sft_dask.io.rows import Reader
from sft_dask.io.stores.locations import filesystem


class LanceReader(arrow.ArrowReader):
    version: int

    def batches(self, start: int, stop: int) -> Iterator[Any]:
        with reading(self.origin):
            yield from _table(self.origin, self.version).to_batches(
                self.columns, offset=start, limit=stop - start, batch_size=self.batch_rows
            )


def is_table(url: str) -> bool:
    fs, path = filesystem(url)
    return bool(fs.isdir(f"{path}/_versions"))


def open_lance(url: str, member: str, request: Request) -> Opened:
    table, request = _table(url), with_member(request, member)
    schema = table.schema

    def first_value(name: str) -> Any:
        return arrow.first_filled(table.to_batches([name], filter=f"`{name}` IS NOT NULL", limit=1000))

    def reader(fields: list[Any], width: int | None, dtype: Any) -> Reader:
        opened = LanceReader(url, table.count_rows(), [field.name for field in fields], width, dtype)
        opened.version = table.version
        return opened

    def features() -> Reader:
        fields = [schema.field(at) for at in roles.features]
        opened = reader(fields, *arrow.feature_layout(fields, roles.of_vectors, first_value))
        opened.has_null_rows = roles.of_vectors and table.count_rows(f"`{fields[0].name}` IS NULL") > 0
        return opened

    roles = assign_roles(schema.names, request, vectors=arrow.vector_columns(schema, first_value))
    return open_table(
        roles,
        request,
        lambda at: reader([schema.field(at)], None, arrow.column_dtype(schema.field(at))),
        features,
    )


def _table(url: str, version: int | None = None) -> Any:
    return import_extra("lance", "lance").dataset(url, version=version)
