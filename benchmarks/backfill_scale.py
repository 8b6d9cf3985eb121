"""Fit a migration on a large index and move it, with two workers of 1 GB. A quarter of it is finished."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import noise, record, watched

WIDTH, GROUP = 384, 10_000
WORKERS = "--workers", 2, "--memory-limit", "1GB"
TURN = noise(0, WIDTH, WIDTH, seed=1) / WIDTH**0.5


def row_group(start):
    old, is_waiting = noise(start, GROUP, WIDTH), np.arange(GROUP) % 4 > 0
    new = np.zeros_like(old)
    new[~is_waiting] = old[~is_waiting] @ TURN
    offsets = pa.array(np.append(0, np.cumsum(~is_waiting)) * WIDTH, pa.int32())
    return pa.table(
        {
            "id": start + np.arange(GROUP),
            "old": pa.FixedSizeListArray.from_arrays(old.ravel(), WIDTH),
            "new": pa.ListArray.from_arrays(offsets, new[~is_waiting].ravel(), mask=pa.array(is_waiting)),
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help="it needs 3.5 kB of scratch for each")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        index, model, moved = (Path(folder) / name for name in ("index.parquet", "m.zarr", "moved.parquet"))
        with pq.ParquetWriter(index, row_group(0).schema, use_dictionary=False) as writer:
            for start in range(0, rows, GROUP):
                writer.write_table(row_group(start))
        form = "--inverse", "--float32", "--normalize", "--vector-column", "vector"
        found = {
            "fit": watched(
                "migrate", "--old", f"{index}:old", "--new", f"{index}:new", "--out", model, *WORKERS
            ),
            "move": watched("transform", model, f"{index}:old", *form, "--out", moved, *WORKERS),
        }
        assert pq.read_metadata(moved).num_rows == rows
    record("backfill", {f"{rows:,} rows, {step}": figures for step, figures in found.items()})
