"""Write results as Parquet, with a checksum on each page."""

from __future__ import annotations

from itertools import chain

from pyarrow.parquet import ParquetWriter

from sft_dask.io.stores.destinations import whole_file
from sft_dask.io.writers.results import Results


def write_parquet(url: str, results: Results) -> None:
    first = next(tables := results.tables())
    with whole_file(url) as file, ParquetWriter(file, first.schema, write_page_checksum=True) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))
