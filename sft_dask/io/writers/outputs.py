"""Write results in bounded memory. An output is whole or absent, or else marked as unfinished."""

from __future__ import annotations

import csv
import io
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.lib import format as npy

from sft_dask.errors import DataWarning, InputError
from sft_dask.io.rows import Column
from sft_dask.io.stores.destinations import check_output, output_format, whole_file
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url
from sft_dask.io.writers.zarr_arrays import write_store
from sft_dask.numerics.row_blocks import dense

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_blocks(
    url: str | os.PathLike[str],
    blocks: Iterable[Any],
    n_rows: int,
    *,
    names: Sequence[str] | None = None,
    ids: Column | None = None,
    id_name: str = "id",
    dtype: Any = None,
    overwrite: bool = False,
    escape_formulas: bool = False,
) -> str:
    """Write consecutive blocks of labels (1-D) or features (2-D), and return the absolute URL.

    Structured arrays are a table with a column for each field. As .zarr it is a group of arrays.

    Parameters
    ----------
    url : path or URL
        Its ending gives the format: .zarr, .npy, .csv, .tsv or .parquet.
    blocks : iterable of arrays
    n_rows : int
        The rows in all the blocks. Any other number leaves no output.
    names : sequence of str, optional
        Column names. By default "label", or 0, 1, 2 and so on.
    ids : Column, optional
        Written first, as the column `id_name`. A .zarr output becomes a group, with an array "ids".
    dtype : dtype, optional
        The type of every block, such as `classes.dtype`. By default that of the first.
    overwrite : bool
        Whether to replace a finished output.
    escape_formulas : bool
        In CSV and TSV, put an apostrophe before text that a spreadsheet would evaluate.
        By default text is written exactly, in quotes, and such text draws a warning.
    """
    with guarding(url):
        url = check_output(url, overwrite)
        kind = output_format(url)
        if kind == ".npy" and dtype is not None and np.dtype(dtype).names:
            raise InputError(f"{url} cannot hold named columns. Write .csv, .tsv, .parquet or .zarr")
        if kind == ".h5ad":
            raise InputError("out: only predict and transform write .h5ad. Use .csv, .parquet or .zarr")
        if kind == ".npy" and ids is not None:
            message = (
                f"{url} cannot hold ids. Its rows are in the order of the input; .csv and .parquet keep ids"
            )
            warnings.warn(message, DataWarning, stacklevel=2)
            ids = None
        batches = _batches(blocks, n_rows, ids, dtype)
        # An input that fails at once should not leave so much as an unfinished output.
        batches = chain([next(batches)], batches)
        if kind == ".zarr":
            write_store(url, batches, n_rows, names)
            return url
        with whole_file(url) as file:
            tables = (_table(batch, names, id_name) for batch in batches)
            if kind == ".npy":
                _write_npy(file, (dense(*batch.values()) for batch in batches), n_rows)
            elif kind == ".parquet":
                _write_parquet(file, tables)
            else:
                _write_text(file, tables, "," if kind == ".csv" else "\t", escape_formulas, url)
    return url


def write_csv(url: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a small table that people open in a spreadsheet, replacing any file of that name.

    Text that a spreadsheet would evaluate gets an apostrophe before it. None is an empty cell.
    """
    text = io.StringIO(newline="")
    writer = csv.writer(text)
    for row in chain([header], rows):
        writer.writerow(
            [_escaped(pa.array([cell]))[0].as_py() if isinstance(cell, str) else cell for cell in row]
        )
    with whole_file(absolute_url(url)) as file:
        file.write(text.getvalue().encode())


def _batches(blocks: Iterable[Any], n_rows: int, ids: Column | None, dtype: Any) -> Iterator[dict[str, Any]]:
    start = 0
    for block in blocks:
        stop = start + block.shape[0]
        if stop > start:
            block = block if dtype is None else block.astype(dtype, copy=False)
            block = np.array(block.tolist()) if block.dtype.kind in "OT" else block
            batch = {} if ids is None else {"ids": ids.read(start, stop)}
            columns = {name: np.ascontiguousarray(block[name]) for name in block.dtype.names or ()}
            yield batch | (columns or {"labels" if block.ndim == 1 else "features": block})
        start = stop
    if start != n_rows or not start:
        raise InputError(f"out: expected {n_rows} rows to write, but got {start}")


def _table(batch: dict[str, Any], names: Sequence[str] | None, id_name: str) -> Any:
    if "labels" in batch:
        columns, names = [batch["labels"]], names or ["label"]
    elif "features" not in batch:
        names = [name for name in batch if name != "ids"]
        columns = [batch[name] for name in names]
    else:
        columns = list(np.ascontiguousarray(dense(batch["features"]).T))
        names = [str(place) for place in range(len(columns))] if names is None else names
    if "ids" in batch:
        columns, names = [batch["ids"], *columns], [id_name, *names]
    return pa.table([pa.array(column) for column in columns], names=[str(name) for name in names])


def _write_npy(file: Any, blocks: Iterator[np.ndarray], n_rows: int) -> None:
    first = next(blocks)
    shape = (n_rows, *first.shape[1:])
    npy.write_array_header_1_0(
        file, {"descr": npy.dtype_to_descr(first.dtype), "fortran_order": False, "shape": shape}
    )
    for block in chain([first], blocks):
        # A safe cast refuses to cut short a label that is longer than those of the first block.
        file.write(block.astype(first.dtype, casting="safe", copy=False).tobytes())


def _write_parquet(file: Any, tables: Iterator[Any]) -> None:
    first = next(tables)
    with pa.parquet.ParquetWriter(file, first.schema, write_page_checksum=True) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_text(file: Any, tables: Iterator[Any], separator: str, escape: bool, url: str) -> None:
    formula = None
    for number, table in enumerate(tables):
        names, columns = pa.array(table.column_names), table.columns
        if escape:
            columns = [_escaped(column) if column.type == pa.string() else column for column in columns]
            table = pa.table(columns, names=_escaped(names).to_pylist())
        elif formula is None:
            texts = (column for column in (names, *columns) if column.type == pa.string())
            formula = next((cell.as_py() for text in texts for cell in text.filter(_is_formula(text))), None)
        pa.csv.write_csv(table, file, pa.csv.WriteOptions(include_header=number == 0, delimiter=separator))
    if formula is not None:
        warnings.warn(
            f"{url} holds the text {formula!r}, which a spreadsheet would run as a formula. "
            "Import its columns as text, or write it with --escape-formulas",
            DataWarning,
            stacklevel=3,
        )


def _is_formula(text: Any) -> Any:
    return pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))


def _escaped(text: Any) -> Any:
    return pc.if_else(_is_formula(text), pc.binary_join_element_wise("'", text, ""), text)
