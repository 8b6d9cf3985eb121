"""The columns of an input table that are not its features, to write beside its results."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import csv

from sft_dask.errors import InputError, import_extra
from sft_dask.io.inputs import open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers.base import reading
from sft_dask.io.readers.tables import arrow, lance, parquet
from sft_dask.io.stores.locations import filesystem
from sft_dask.silencing import ignoring

BATCHES = {"batch_size": 4096, "batch_readahead": 1, "fragment_readahead": 1}


class KeptColumns:
    """Reads them in step with the results. Cells of CSV and TSV stay text, so that 007 is not 7."""

    def __init__(self, data: Input) -> None:
        with ignoring(UserWarning):  # those were given when the features were opened
            rows = open_rows(data, "DATA")
        self.url = rows.reader.origin or ""
        with reading(self.url):
            table = _dataset(self.url, data.separator)
            found = arrow.vector_columns(
                table.schema, lambda name: table.head(1, columns=[name])[0][0].as_py()
            )
            features = rows.feature_names or [str(place) for place in range(rows.n_columns)]
            if rows.reader.of_vectors:
                vectors, named = [table.schema.names[at] for at in found], str(data.data).rpartition(":")[2]
                features = [name for name in vectors if name in (named, data.columns)] or vectors[:1]
            if (count := table.count_rows()) != rows.n_rows:
                raise InputError(
                    f"--keep-columns: {self.url} has {count:,} rows, for {rows.n_rows:,} results"
                )
            names = [name for name in table.schema.names if name not in features]
            self._batches: Iterator[Any] = iter(table.to_batches(columns=names, **BATCHES))
        self._held = pa.schema([table.schema.field(name) for name in names]).empty_table()

    def take(self, count: int) -> Any:
        with reading(self.url):
            while self._held.num_columns and len(self._held) < count:
                self._held = pa.concat_tables([self._held, pa.table(next(self._batches))])
        taken, self._held = self._held[:count], self._held[count:]
        return taken


def _dataset(url: str, separator: str | None) -> Any:
    (fs, path), kind = filesystem(url), url.lower().removesuffix(".gz").rpartition(".")[2]
    if lance.is_table(url):
        return import_extra("lance", "lance").dataset(url)
    if kind in ("csv", "tsv"):
        parsing = csv.ParseOptions(
            delimiter=separator or ("," if kind == "csv" else "\t"), newlines_in_values=True
        )
        names = ds.dataset(path, filesystem=fs, format=ds.CsvFileFormat(parsing)).schema.names
        as_text = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        return ds.dataset(path, filesystem=fs, format=ds.CsvFileFormat(parsing, convert_options=as_text))
    if kind in ("jsonl", "ndjson"):
        return ds.dataset(path, filesystem=fs, format="json")
    if kind not in ("parquet", "pq") and not (fs.isdir(path) and kind != "zarr"):
        raise InputError("--keep-columns takes a table in Parquet, Lance, CSV, TSV or JSON Lines")
    files = [f"{path}/{name}" for name in parquet.data_files(url)] if fs.isdir(path) else path
    return ds.dataset(files, filesystem=fs, partitioning="hive", partition_base_dir=path)
