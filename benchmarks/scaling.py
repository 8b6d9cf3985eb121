"""One against two single-thread workers on a 2,048 x 2,048 map, and from it a cost model for more."""

import argparse
import statistics
import time
import warnings
from collections import defaultdict
from itertools import product

import numpy as np
import psutil
from measuring import median_time, record, timed, workers
from threadpoolctl import threadpool_limits

from sft_dask import SparseFeatureTransformer, moments
from sft_dask.clusters.context import Resources
from sft_dask.core.linalg import Gram, Inverse
from sft_dask.parallel.budget import solver_layout
from sft_dask.progress import Progress, reporting_to

WIDTH, N_ROWS, N_PAIRS = 2048, 6000, 1000
COUNTS, WIDTHS = (1, 10, 30, 100, 300, 1000), (2048, 8192, 16384)
LINK = 10e9 / 8
"""The one assumed figure: bytes a second between machines."""


def views(width):
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((2 * N_ROWS + N_PAIRS, 128)) / np.arange(1, 129) ** 0.5
    source, target = (
        hidden @ rng.standard_normal((128, width)) + rng.standard_normal((len(hidden), width)) for _ in "st"
    )
    unpaired = {"X_source": moments(source[:N_ROWS]), "X_target": moments(target[N_ROWS:-N_PAIRS])}
    return (source[-N_PAIRS:], target[-N_PAIRS:]), unpaired


class Clock(Progress):
    def __init__(self):
        self.ticks = []

    def update(self, stage, done, total, detail=""):
        if detail.startswith("iteration"):
            self.ticks.append((time.perf_counter(), psutil.net_io_counters().bytes_sent))


def fit(data, **settings):
    """Return the seconds of a whole fit, the median seconds and bytes sent of an iteration, and the fit."""
    transformer = SparseFeatureTransformer(**{"gamma": 1.0, "scaling": "standard"} | settings)
    with reporting_to(clock := Clock()):
        seconds, _ = timed(lambda: transformer.fit(*data[0], **data[1]))
    each_seconds, each_bytes = np.median(np.diff(clock.ticks, axis=0), axis=0).tolist()
    return seconds, each_seconds, transformer, each_bytes


def bare_product():
    matrix = np.ones((WIDTH, WIDTH), np.float32)
    return median_time(lambda: matrix @ matrix, 9)


def projected(found):
    """Seconds an iteration: the products divide, H is built once and sent, and each worker receives M."""
    table = {}
    for width in WIDTHS:
        size, matrix = (width / WIDTH) ** 3, 4 * width**2
        table[width] = {}
        for count in COUNTS:
            blocks = solver_layout(width, width, "auto", Resources(count, 1, 0, 0))[0]
            compute = size * (found["iteration_seconds_1"] / blocks + found["factorising_seconds"] / 25)
            exchange = matrix * (1 - 1 / blocks) * found["exchanged_over_m"] / LINK
            scheduling = found["round_trip_seconds"] + blocks * found["seconds_per_block"]
            table[width][count] = compute + exchange + scheduling
    return table


def main(repeats):
    data, tiny, runs = views(WIDTH), views(64), defaultdict(list)
    for _, count in product(range(repeats), (1, 2)):  # in turn, so that both meet the same machine
        with workers(count) as client:
            seconds, each_seconds, fitted, each_bytes = fit(data)
            bare = [client.submit(bare_product, workers=[home], pure=False) for home in client.nthreads()]
            runs[f"seconds_{count}"].append(seconds)
            runs[f"iteration_seconds_{count}"].append(each_seconds)
            runs[f"objective_{count}"].append(fitted.objective_)
            runs[f"iterations_{count}"].append(fitted.n_iter_)
            runs[f"product_seconds_{count}"].append(max(client.gather(bare)))
            if count == 2:
                few, many = (fit(tiny, column_blocks=blocks, tol=0, max_iter=20)[1] for blocks in (2, 16))
                runs["exchanged_over_m"].append(each_bytes / (4 * WIDTH**2))
                runs["seconds_per_block"].append((many - few) / 14)
                runs["round_trip_seconds"].append(max(few - (many - few) / 7, 0))
    found = {name: statistics.median(values) for name, values in runs.items()}
    found["speed_up_of_each_run"] = np.divide(runs["seconds_1"], runs["seconds_2"]).tolist()
    with threadpool_limits(1):
        M = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), dtype=np.float32)
        found["factorising_seconds"] = median_time(lambda: Inverse.of(Gram(M, thin=True), np.ones(WIDTH)), 3)
    found["speed_up"] = found["seconds_1"] / found["seconds_2"]
    found["speed_up_of_bare_products"] = 2 * found["product_seconds_1"] / found["product_seconds_2"]
    record("scaling", {"measured": found, "projected_iteration_seconds": projected(found)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    warnings.simplefilter("ignore")
    main(parser.parse_args().repeats)
