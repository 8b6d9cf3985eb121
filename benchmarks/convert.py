"""Peak memory and time of `sft-dask convert` on a CSV, and on one ten times the size.

    python benchmarks/convert.py SCRATCH_FOLDER [--gigabytes 2]

The folder needs room for about three times the larger file.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

WIDTH = 128
ROWS_PER_PIECE = 8192


def write_table(path, gigabytes):
    """Write a label and WIDTH features in each row, repeating one random piece. Return the rows."""
    rng = np.random.default_rng(0)
    values = np.c_[rng.integers(0, 10, ROWS_PER_PIECE), rng.normal(size=(ROWS_PER_PIECE, WIDTH))]
    piece = io.BytesIO()
    np.savetxt(piece, values, ["%d"] + ["%.7g"] * WIDTH, ",")
    repeats = max(1, round(gigabytes * 1e9 / piece.tell()))
    with path.open("wb") as file:
        file.write(",".join(["label", *(f"x{place}" for place in range(WIDTH))]).encode() + b"\n")
        for _ in range(repeats):
            file.write(piece.getbuffer())
    return repeats * ROWS_PER_PIECE


def measure(folder, gigabytes):
    """Return the file's bytes, the command's seconds and its peak resident bytes."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        table = Path(scratch, "table.csv")
        n_rows = write_table(table, gigabytes)
        command = [Path(sys.executable).with_name("sft-dask"), "convert", table, "--label-column", "label"]
        start = time.perf_counter()
        with subprocess.Popen(
            [*command, "--out", f"{scratch}/table.zarr"],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": scratch},
        ) as process:
            said = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status or f"{n_rows:,} rows" not in said:
            sys.exit(f"convert failed: {said}")
        return table.stat().st_size, seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=2)
    arguments = parser.parse_args()
    small, large = (measure(arguments.folder, arguments.gigabytes * share) for share in (0.1, 1))
    for size, seconds, peak in (small, large):
        print(f"{size / 1e9:5.2f} GB of CSV: {seconds:6.1f} s, peak memory {peak / 1e6:4.0f} MB")
    print(f"{large[0] / small[0]:.1f} times the size took {large[1] / small[1]:.1f} times as long")


if __name__ == "__main__":
    main()
