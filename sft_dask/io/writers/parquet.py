"""Write results as Parquet, with a checksum on each page."""

from itertools import chain

from pyarrow.parquet import ParquetWriter
from pyarrow.types import is_floating, is_nested

from sft_dask.io.stores.destinations import whole_file
from sft_dask.io.writers.results import Results


def write_parquet(url: str, results: Results) -> None:
    first = next(tables := results.tables())
    # Floats rarely repeat, and trying a dictionary on them takes most of the time of writing.
    repeating = [
        field.name for field in first.schema if not (is_floating(field.type) or is_nested(field.type))
    ]
    options = {"use_dictionary": repeating, "write_page_checksum": True}
    with whole_file(url) as file, ParquetWriter(file, first.schema, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))
