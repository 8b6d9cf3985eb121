"""Write results as one NumPy array."""

import warnings
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.lib import format as npy

from sft_dask.errors import DataWarning, InputError
from sft_dask.io.stores.destinations import whole_file
from sft_dask.io.writers.results import Results
from sft_dask.numerics.row_blocks import dense


def write_npy(url: str, results: Results) -> None:
    if np.dtype(results.dtype).names:
        raise InputError(f"{url} cannot hold named columns. Write .csv, .tsv, .parquet or .zarr")
    if results.ids is not None:
        message = f"{url} cannot hold ids. Its rows are in the order of the input; .csv and .parquet keep ids"
        warnings.warn(message, DataWarning, stacklevel=3)
    blocks = (dense(*batch.values()) for batch in replace(results, ids=None).batches())
    first = next(blocks)
    shape, kind = (results.n_rows, *first.shape[1:]), npy.dtype_to_descr(first.dtype)
    with whole_file(url) as file:
        npy.write_array_header_1_0(file, {"descr": kind, "fortran_order": False, "shape": shape})
        for block in chain([first], blocks):
            # A safe cast refuses to cut short a label that is longer than those of the first block.
            file.write(block.astype(first.dtype, casting="safe", copy=False).tobytes())
