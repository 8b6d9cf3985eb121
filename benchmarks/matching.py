"""Time the streamed rounds of matching: by workers, against the bare products and FAISS, and by rows.

The rows are clusters on a sphere, and the other domain is a noisy rotation of them. The last two fits run
from Zarr through the command, with `--memory-limit 1GB`.
"""

import argparse
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from measuring import median_time, noise, record, watched, workers, write_rows
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

import sft_dask
from sft_dask.matching.inverted_file import InvertedFile
from sft_dask.matching.streamed import NEIGHBOURS, QUERIES, STAGE, WIDTH
from sft_dask.numerics.top_k import TopK
from sft_dask.progress import Progress, reporting_to

PAIRS, CLUSTERS, TILE = 40, 200, 512


class Stopwatch(Progress):
    def __init__(self):
        self.times = []

    def update(self, stage, done, total, detail=""):
        if stage == STAGE:
            self.times.append(time.perf_counter())


def write_inputs(folder, n_rows, width):
    centres = noise(0, CLUSTERS, width, 9) * np.geomspace(2, 0.2, width, dtype="f4")
    rotation = np.linalg.qr(noise(0, width, width, 8))[0]

    def view(side, seed):
        def block(start, count):
            chosen = np.random.default_rng([seed, start, 1]).integers(CLUSTERS, size=count)
            rows = centres[chosen] + 0.3 * noise(start, count, width, seed)
            return normalize(rows @ rotation + 0.1 * noise(start, count, width, 7) if side else rows)

        return block

    sizes = {"paired-source": PAIRS, "paired-target": PAIRS, "source": n_rows, "target": n_rows}
    return {
        name: write_rows(folder / f"{name}-{n_rows}.zarr", count, width, view("target" in name, seed))
        for (name, count), seed in zip(sizes.items(), (0, 0, 1, 2), strict=True)
    }


def rounds_seconds(paths, n_workers):
    pairs = paths["paired-source"], paths["paired-target"]
    with workers(n_workers) as client, reporting_to(watch := Stopwatch()):
        client.run(exec, "import sft_dask.matching.streamed")
        sft_dask.SparseFeatureTransformer().fit(*pairs, X_source=paths["source"], X_target=paths["target"])
    return watch.times[-1] - watch.times[0]


@threadpool_limits.wrap(limits=1)
def kernel_seconds(width, n_rows=32_768):
    """Return the seconds for each row searched."""
    queries, rows = normalize(noise(0, QUERIES, width)), normalize(noise(1, n_rows, width))
    cells, found = InvertedFile(queries), partial(TopK, queries, NEIGHBOURS + 1, discount_hubs=True)
    kernels = {
        "bare products": lambda: [(rows[at : at + TILE] @ queries.T).size for at in range(0, n_rows, TILE)],
        "every row": lambda: found().add(np.arange(n_rows), rows),
        "cells": lambda: cells.search(np.arange(n_rows), rows, found()),
    }
    if find_spec("faiss"):
        import faiss

        faiss.omp_set_num_threads(1)
        kernels["faiss"] = lambda: faiss.knn(queries, rows, NEIGHBOURS + 1, faiss.METRIC_INNER_PRODUCT)
    return {name: median_time(kernel, 3) / n_rows for name, kernel in kernels.items()}


def command_fit(paths, out):
    flags = [part for name, path in paths.items() for part in (f"--{name}", path)]
    found = watched("fit", *flags, "--out", out, "--workers", 2, "--memory-limit", "1GB")
    return found | {"rows matched": sft_dask.load(out).verdict_.matching.target_rows}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=65_536, help="rows a side for the speed; 0 skips it")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--large", type=int, default=0, help="also fit this many rows a side, and a tenth")
    parser.add_argument("--large-width", type=int, default=32)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.rows:
            paths = write_inputs(folder, arguments.rows, arguments.width)
            one, two = (rounds_seconds(paths, count) for count in (1, 2))
            kernels = kernel_seconds(min(arguments.width, WIDTH))
            bare = kernels.pop("bare products")
            speed = {"one worker": one, "two workers": two, "speed-up": one / two}
            speed |= {f"{kernel} over bare products": seconds / bare for kernel, seconds in kernels.items()}
            record("matching", {f"{arguments.rows} x {arguments.width}": speed})
        for count in (arguments.large // 10, arguments.large) * bool(arguments.large):
            found = command_fit(write_inputs(folder, count, arguments.large_width), folder / f"{count}.zarr")
            record("matching", {f"command, {count} x {arguments.large_width}": found})
