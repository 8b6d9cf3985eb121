"""The formats of results. A new one is a file with a writer, and a line in `FORMATS`."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from sft_dask.errors import InputError
from sft_dask.io.stores.destinations import check_place
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url
from sft_dask.io.writers.h5ad import write_h5ad
from sft_dask.io.writers.npy import write_npy
from sft_dask.io.writers.parquet import write_parquet
from sft_dask.io.writers.results import Results
from sft_dask.io.writers.text import write_text
from sft_dask.io.writers.zarr_arrays import write_zarr

FORMATS: dict[str, Callable[[str, Results], None]] = {
    ".zarr": write_zarr,
    ".npy": write_npy,
    ".csv": write_text,
    ".tsv": partial(write_text, separator="\t"),
    ".parquet": write_parquet,
    ".h5ad": write_h5ad,
}


def output_format(url: str) -> str:
    for suffix in FORMATS:
        if url.lower().endswith(suffix):
            return suffix
    if ".zarr/" in url.lower().replace(os.sep, "/") and "." not in os.path.basename(url):  # noqa: PTH119
        return ".zarr"
    raise InputError(f"out: the name {url} must end in one of {', '.join(FORMATS)}")


def check_output(url: str | os.PathLike[str], overwrite: bool) -> str:
    """Refuse, before any work, an output that cannot be written. Return its absolute URL."""
    return check_place(url, overwrite, is_store=output_format(absolute_url(url)) == ".zarr")


def write_blocks(
    url: str | os.PathLike[str], blocks: Iterable[Any], n_rows: int, *, overwrite: bool = False, **more: Any
) -> str:
    """Write `Results(blocks, n_rows, **more)` whole or not at all, and return the absolute URL."""
    with guarding(url):
        url = check_output(url, overwrite)
        FORMATS[output_format(url)](url, Results(blocks, n_rows, **more))
    return url
