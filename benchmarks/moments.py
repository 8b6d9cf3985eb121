"""The moments pass against `da.cov`, and against its floor: reading plus the bare products.

The data is float32 Zarr with the default codec, of unit variance and offset by 1e4.
Two workers have a thread each.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from measuring import noise, record, timed, workers, write_rows

from sft_dask import moments

ROWS = {256: 2**21, 1024: 2**19, 4096: 2**16}


def read_half(path, half):
    array = zarr.open_array(path, mode="r")
    rows, step = array.shape[0] // 2, array.chunks[0]
    for start in range(half * rows, (half + 1) * rows, step):
        array[start : start + step]


def products_of_half(n_rows, width):
    """Time x.T @ x on a block in memory, as large as suits BLAS, until half the rows are covered."""
    block = noise(0, min(2**26 // width, n_rows // 2), width)
    began = time.perf_counter()
    for _ in range(n_rows // 2 // len(block)):
        block.T @ block
    return time.perf_counter() - began


def measure(client, path, n_rows, width, repeats):
    def on_each(function, *arguments):
        homes = client.nthreads()
        return client.gather(
            [
                client.submit(function, *given, workers=[home], pure=False)
                for home, given in zip(homes, arguments, strict=True)
            ]
        )

    runs = []
    for _ in range(repeats):
        reading = timed(lambda: on_each(read_half, (path, 0), (path, 1)))[0]
        products = max(on_each(products_of_half, (n_rows, width), (n_rows, width)))
        seconds, found = timed(lambda: moments(path))
        dask_seconds, reference = timed(lambda: da.cov(da.from_zarr(path).T).compute())
        runs.append((reading, products, seconds, dask_seconds))
    reading, products, seconds, dask_seconds = map(statistics.median, zip(*runs, strict=True))
    return {
        "reading_seconds": reading,
        "products_seconds": products,
        "seconds": seconds,
        "da_cov_seconds": dask_seconds,
        "over_floor": seconds / (reading + products),
        "faster_than_da_cov": dask_seconds / seconds,
        "largest_error": float(np.abs(found.covariance - reference).max()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--columns", type=int, nargs="+", choices=ROWS, default=list(ROWS))
    arguments = parser.parse_args()
    with workers(2) as connected:
        for columns in arguments.columns:
            rows = ROWS[columns]
            with tempfile.TemporaryDirectory() as folder:
                store = write_rows(
                    Path(folder) / "x.zarr", rows, columns, lambda *at, d=columns: 1e4 + noise(*at, d)
                )
                record(
                    "moments",
                    {f"{rows} x {columns}": measure(connected, store, rows, columns, arguments.repeats)},
                )
