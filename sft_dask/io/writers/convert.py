"""Stream any input into Zarr that workers can read well: whole rows, in chunks of up to 8 MB."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.ids import warn_of_dropped_ids
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.labels import missing_labels, read_with_gaps
from sft_dask.io.options import Input
from sft_dask.io.readers.base import ranges
from sft_dask.io.rows import Column, Rows
from sft_dask.io.stores.destinations import check_place
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url
from sft_dask.io.stores.versions import watching
from sft_dask.io.writers.zarr_arrays import write_store
from sft_dask.progress import report


def open_any(data: Input, name: str) -> Rows | Column:
    """Open features, or labels if the data is one column of text or of whole numbers."""
    try:
        rows = open_rows(data, name)
    except InputError as error:
        if data.label_column is not None and "no column of features" not in str(error):
            raise
        try:
            if "several arrays" not in str(error):
                return open_column(data, name)
        except InputError:
            pass
        raise
    if rows.n_columns == 1 and rows.labels is None and rows.reader.density is None:
        first = replace(rows, allow_missing=True).read(*next(ranges(rows.reader)))
        if np.all(first == np.round(first)):
            return open_column(data, name)
    return rows


def check_store_output(out: str | os.PathLike[str], overwrite: bool) -> str:
    if not absolute_url(out).lower().endswith(".zarr"):
        raise InputError(f"out: convert writes Zarr, so the name {os.fspath(out)} must end in .zarr")
    return check_place(out, overwrite, is_store=True)


def convert(data: Rows | Column, out: str | os.PathLike[str], overwrite: bool = False) -> str:
    """Write `data` with its type, feature names, labels and ids, and return the absolute URL.

    Missing features and labels are kept.
    """
    with guarding(out):
        url = check_store_output(out, overwrite)
        warn_of_dropped_ids(data)
        names = data.feature_names if isinstance(data, Rows) else None
        write_store(url, _batches(data), data.n_rows, names)
    return url


def _batches(data: Rows | Column) -> Iterator[dict[str, Any]]:
    labels = data.labels if isinstance(data, Rows) else data
    with watching(data.versions):
        missing = missing_labels(labels) if labels else None
        for start, stop in ranges(data.reader):
            batch = {"labels": read_with_gaps(labels, missing, start, stop)} if labels else {}
            batch |= {"ids": data.ids.read(start, stop)} if data.ids else {}
            if isinstance(data, Rows):
                raw = data.reader.read(start, stop)
                checked = replace(data, allow_missing=True).finish(raw, start)
                raw = sparse.csr_array(raw) if sparse.issparse(raw) else np.asarray(raw)
                batch["features"] = checked if data.steps else raw.astype(data.reader.dtype, copy=False)
            yield batch
            report("Writing", stop, data.n_rows)
