"""`fit` and `predict` with the defaults in small workers, beside what `plan` projected.

Sizes are millions of rows: that many labelled rows of 256 features, and that many target rows of 128.
"large" has more labelled rows than the machine has memory. "wide" is the moments of 16,384 features, which
have to be tiled. "solve" is a 2,048 x 1,536 map on column blocks. "values" fits a classifier and a
regressor on the same 6 GB.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import zarr
from measuring import noise, record, watched, write_rows

from sft_dask.execution.context import Resources
from sft_dask.execution.plan import pass_phase
from sft_dask.io.inputs import open_rows

WHERE = ("--workers", "2", "--memory-limit", "500MB")
CENTRES = 0.8 * noise(0, 10, 24, seed=1)


def labels(start, count):
    return np.arange(start, start + count) * 7 // 3 % 10


def view(width, rows_seed):
    mixing = noise(0, 24, width, seed=width)

    def block(start, count):
        hidden = CENTRES[labels(start, count)] + noise(start, count, 24, rows_seed)
        return hidden @ mixing + noise(start, count, width, rows_seed + width)

    return block


def planned(*flags):
    command = [sys.executable, "-m", "sft_dask", "plan", *flags, "--json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {name: plan[name] for name in ("worker_bytes", "driver_bytes")}


def large_run(folder):
    """One chunk's rows repeat, uncompressed, or making the data would take longer than fitting it."""
    n_rows = round(1.05 * psutil.virtual_memory().total / (4 * 256))
    rows = view(256, 2)(0, 2**14 + 30)  # the labels have a period of 30
    source = write_rows(
        folder / "big.zarr", n_rows, 256, lambda start, count: rows[start % 30 :][:count], compressors=None
    )
    return rows_run(folder, 1, source, n_rows)


def rows_run(folder, millions, source=None, n_labelled=None):
    n_rows, flags = round(millions * 10**6), []
    for name, *shape in (
        ("source", n_rows, 256, view(256, 2)),
        ("labels", n_labelled or n_rows, 1, labels, "i8"),
        ("target", n_rows, 128, view(128, 3)),
        ("paired-source", 1000, 256, view(256, 4)),
        ("paired-target", 1000, 128, view(128, 4)),
    ):
        given = source if name == "source" else None
        flags += [f"--{name}", given or write_rows(folder / f"{name}.zarr", *shape)]
    model, out = folder / "model.zarr", folder / "predicted.zarr"
    return {
        "data_bytes": 4 * (256 * (n_labelled or n_rows) + 128 * n_rows),
        "planned": planned(*flags, *WHERE),
        "fit": watched("fit", *flags, "--out", model, *WHERE),
        "predict": watched("predict", model, folder / "target.zarr", "--out", out, *WHERE),
        "accuracy": float((zarr.open_array(out, mode="r")[:] == labels(0, n_rows)).mean()),
    }


def values_run(folder):
    """As in `large_run`, the rows of one chunk repeat."""
    n_rows, period, flags = 4 * 10**6, 2**15 * 3 // 30 * 30, []

    def repeated(rows):
        return lambda start, count: rows[np.arange(start, start + count) % period]

    for name, count, width, block in (
        ("source", n_rows, 256, repeated(view(256, 2)(0, period))),
        ("target", n_rows, 128, repeated(view(128, 3)(0, period))),
        ("paired-source", 1000, 256, view(256, 4)),
        ("paired-target", 1000, 128, view(128, 4)),
    ):
        flags += [f"--{name}", write_rows(folder / f"{name}.zarr", count, width, block, compressors=None)]
    values, truth = ((CENTRES[labels(0, period)] + noise(0, period, 24, seed))[:, 0] for seed in (2, 3))
    found = {"data_bytes": 4 * (256 + 128) * n_rows}
    for kind, block, dtype in (("classifier", labels, "i8"), ("regressor", repeated(values), "f8")):
        given = [
            *flags,
            "--labels",
            write_rows(folder / f"{kind}_labels.zarr", n_rows, 1, block, dtype),
            *WHERE,
        ]
        found[kind] = {"planned": planned(*given), "fit": watched("fit", *given, "--out", folder / kind)}
    out = folder / "predicted.zarr"
    found["regressor"]["predict"] = watched(
        "predict", folder / kind, folder / "target.zarr", "--out", out, *WHERE
    )
    errors = zarr.open_array(out, mode="r")[:period].ravel() - truth
    return found | {"error_over_deviation": float(np.sqrt(np.mean(errors**2)) / truth.std())}


def wide_run(folder):
    path = write_rows(folder / "wide.zarr", 4096, 16384, lambda *at: noise(*at, 16384))
    plan = pass_phase([open_rows(path, "DATA")], Resources(2, 1, 10**9, 10**12))
    return {
        "planned": {
            "worker_bytes": plan.worker_bytes,
            "driver_bytes": plan.driver_bytes,
            "passes": plan.passes,
        },
        "moments": watched("moments", path, "--out", folder / "moments", *WHERE[:3], "1GB"),
    }


def solve_run(folder):
    flags = ["--gamma", "1", "--scaling", "global", "--workers", "2", "--memory-limit", "2GB"]
    for name, n_rows, seed in (
        ("source", 5000, 2),
        ("target", 5000, 3),
        ("paired-source", 1000, 4),
        ("paired-target", 1000, 4),
    ):
        width = 2048 if "source" in name else 1536
        flags += [f"--{name}", write_rows(folder / f"{name}.zarr", n_rows, width, view(width, seed))]
    return {"planned": planned(*flags), "fit": watched("fit", *flags, "--out", folder / "model.zarr")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["0.4", "4", "large", "values", "wide", "solve"])
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as scratch:
            special = {"large": large_run, "values": values_run, "wide": wide_run, "solve": solve_run}.get(
                size
            )
            record(
                "memory", {size: special(Path(scratch)) if special else rows_run(Path(scratch), float(size))}
            )
