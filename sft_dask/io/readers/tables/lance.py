"""Lance tables, such as those of LanceDB, read at the version that they had when they were opened."""

from collections.abc import Iterator
from typing import Any

from sft_dask.errors import import_extra
from sft_dask.io.readers.base import Opened, Request, reading
from sft_dask.io.readers.tables.arrow import ArrowTable, open_arrow
from sft_dask.io.readers.tables.columns import with_member
from sft_dask.io.stores.locations import filesystem


class _Table(ArrowTable):
    def __init__(self, url: str, dataset: Any) -> None:
        self.url, self.version, self.n_rows = url, dataset.version, dataset.count_rows()

    def batches(self, columns: list[str], start: int, stop: int, size: int) -> Iterator[Any]:
        with reading(self.url):
            dataset = _dataset(self.url, self.version)
            yield from dataset.to_batches(columns, offset=start, limit=stop - start, batch_size=size)

    def has_null_lists(self, name: str) -> bool:
        return bool(_dataset(self.url, self.version).count_rows(f"`{name}` IS NULL"))

    def filled(self, name: str) -> Iterator[Any]:
        return _dataset(self.url, self.version).to_batches([name], filter=f"`{name}` IS NOT NULL", limit=1000)


def is_table(url: str) -> bool:
    fs, path = filesystem(url)
    return bool(fs.isdir(f"{path}/_versions"))


def open_lance(url: str, member: str, request: Request) -> Opened:
    dataset = _dataset(url)
    return open_arrow(_Table(url, dataset), dataset.schema, with_member(request, member))


def _dataset(url: str, version: int | None = None) -> Any:
    return import_extra("lance", "lance").dataset(url, version=version)
