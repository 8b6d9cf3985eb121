"""One against two single-thread workers on a square map, and cost models of a solve and a whole fit on more.

`solve` measures the map. `whole` times each task of a default fit on one worker, and projects from those.
`tls` measures what encryption costs two workers, against the same cluster without it.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from distributed import Security, get_task_stream
from measuring import median_time, record, timed, workers
from threadpoolctl import threadpool_limits
from whole_fit import INPUTS, write_wide

from sft_dask import SparseFeatureTransformer, TransferClassifier, moments
from sft_dask.execution.budget import solver_layout
from sft_dask.execution.clusters.starting import local_client, local_resources
from sft_dask.execution.context import Resources
from sft_dask.execution.passes import TASK_BYTES
from sft_dask.numerics.linalg import Gram, Inverse
from sft_dask.progress import Progress, reporting_to
from sft_dask.solver.inversion import MAX_PANELS, PANEL_WIDTH

N_ROWS, N_PAIRS = 6000, 1000
COUNTS, WIDTHS, ROW_FACTORS = (1, 10, 30, 100, 300, 1000), (2048, 8192, 16384), (1, 100, 10_000)
LINK = 10e9 / 8
"""Assumed: bytes a second between machines."""
ITERATIONS_PER_FACTORISATION = 4
PASSES = ("reading", "refining", "matching", "checking")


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
            self.ticks.append(time.perf_counter())


def fit(data, **settings):
    """Return the seconds of a whole fit, the median seconds of an iteration, and the fit."""
    transformer = SparseFeatureTransformer(**{"gamma": 1.0, "scaling": "standard"} | settings)
    with reporting_to(clock := Clock()):
        seconds, _ = timed(lambda: transformer.fit(*data[0], **data[1]))
    return seconds, float(np.median(np.diff(clock.ticks))), transformer


def bare_product(width):
    matrix = np.ones((width, width), np.float32)
    return median_time(lambda: matrix @ matrix, 5)


def overheads():
    """Return the seconds of an iteration's round trip, and of scheduling each block, from a tiny map."""
    tiny = views(64)
    few, many = (fit(tiny, column_blocks=blocks, tol=0, max_iter=12)[1] for blocks in (2, 16))
    return {"round_trip_seconds": max(few - (many - few) / 7, 0), "seconds_per_block": (many - few) / 14}


def n_blocks(widths, count):
    return solver_layout(*widths, "auto", Resources(count, 1, 0, 0))[0]


def waiting(found, widths, blocks):
    """Seconds of an iteration outside its products: each worker receives M, and the blocks are scheduled."""
    exchange = 4 * widths[0] * widths[1] * (1 - 1 / blocks) / LINK
    return exchange + found["round_trip_seconds"] + blocks * found["seconds_per_block"]


def projected_iteration(found, width, count):
    blocks = n_blocks((width, width), count)
    factorising = found["factorising_seconds"] / ITERATIONS_PER_FACTORISATION
    sharing = min(blocks, width // PANEL_WIDTH, MAX_PANELS)
    compute = found["iteration_seconds_1"] / blocks + factorising / sharing
    return (width / found["width"]) ** 3 * compute + waiting(found, (width, width), blocks)


def measure_solve(width, repeats):
    data, runs = views(width), defaultdict(list)
    for turn, count in product(range(repeats), (1, 2)):  # in turn, so that both meet the same machine
        with workers(count) as client:
            seconds, each_seconds, fitted = fit(data)
            homes = client.nthreads()
            bare = [client.submit(bare_product, width, workers=[home], pure=False) for home in homes]
            runs[f"seconds_{count}"].append(seconds)
            runs[f"iteration_seconds_{count}"].append(each_seconds)
            runs[f"objective_{count}"].append(fitted.objective_)
            runs[f"iterations_{count}"].append(fitted.n_iter_)
            runs[f"product_seconds_{count}"].append(max(client.gather(bare)))
            if (turn, count) == (0, 2):
                found = overheads() | {"width": width}
    found |= {name: statistics.median(values) for name, values in runs.items()}
    found["speed_up_of_each_run"] = np.divide(runs["seconds_1"], runs["seconds_2"]).tolist()
    with threadpool_limits(1):
        M = np.random.default_rng(0).standard_normal((width, width), dtype=np.float32)
        found["factorising_seconds"] = median_time(lambda: Inverse.of(Gram(M, thin=True), np.ones(width)), 3)
    found["speed_up"] = found["seconds_1"] / found["seconds_2"]
    found["speed_up_of_bare_products"] = 2 * found["product_seconds_1"] / found["product_seconds_2"]
    table = {d: {count: projected_iteration(found, d, count) for count in COUNTS} for d in WIDTHS}
    record("scaling", {"measured": found, "projected_iteration_seconds": table})


def cpu_seconds():
    driver = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (driver, *driver.children(recursive=True)))


def measure_tls(width, repeats):
    """The two column blocks exchange their parts of M at every iteration."""
    data, runs = views(width), defaultdict(list)
    for _, protocol in product(range(repeats), ("tcp", "tls")):
        began, spent = time.perf_counter(), cpu_seconds()
        security = Security.temporary() if protocol == "tls" else None
        with local_client(local_resources({"workers": 2}), False, security):
            runs["start_seconds", protocol].append(time.perf_counter() - began)
            runs["start_cpu_seconds", protocol].append(cpu_seconds() - spent)
            fit(data, column_blocks=2, max_iter=2)  # the workers import the solver
            spent = cpu_seconds()
            runs["solve_seconds", protocol].append(fit(data, column_blocks=2)[0])
            runs["solve_cpu_seconds", protocol].append(cpu_seconds() - spent)
    found = {"width": width}
    for name in dict.fromkeys(name for name, _ in runs):
        plain, encrypted = (statistics.median(runs[name, protocol]) for protocol in ("tcp", "tls"))
        found[name] = {"tcp": plain, "tls": encrypted, "ratio": encrypted / plain}
    record("scaling", {"tls": found})


def measure_whole(widths, n_rows):
    with tempfile.TemporaryDirectory() as folder, workers(1) as client:
        write_wide(Path(folder), widths, n_rows)
        source, labels, target, *paired = (f"{folder}/{name}.zarr" for name in INPUTS)
        model, found = TransferClassifier(), overheads()
        with get_task_stream(client) as stream:
            seconds, _ = timed(lambda: model.fit(source, labels, X_target=target, paired=tuple(paired)))
    stages = defaultdict(list)
    for task in stream.data:
        spans = (span["stop"] - span["start"] for span in task["startstops"] if span["action"] == "compute")
        stages[str(task["key"]).rpartition("-")[0]].append(sum(spans))
    solver = [stages.pop(name) for name in list(stages) if name.startswith("solving")]
    passes = [stages.pop(name) for name in list(stages) if name.startswith(PASSES)]
    found |= {
        "seconds": seconds,
        "pass_seconds": sum(map(sum, passes)),
        "solver_seconds": sum(map(sum, solver)),
        "iterations": model.transformer_.n_iter_,
        "task_seconds": {name: {"all": sum(times), "longest": max(times)} for name, times in stages.items()},
    }
    busy = found["pass_seconds"] + found["solver_seconds"] + sum(map(sum, stages.values()))
    found["driver_seconds"] = max(seconds - busy, 0)

    def projected(factor, count):
        """Stages are taken to run one after another, though some overlap."""
        ranges = max(4 * factor * n_rows * max(widths) / TASK_BYTES, 1)
        blocks = n_blocks(widths, count)
        solving = found["solver_seconds"] / blocks + found["iterations"] * waiting(found, widths, blocks)
        tasks = sum(max(sum(times) / count, max(times)) for times in stages.values())
        return factor * found["pass_seconds"] / min(count, ranges) + solving + tasks + found["driver_seconds"]

    table = {factor * n_rows: {count: projected(factor, count) for count in COUNTS} for factor in ROW_FACTORS}
    record("scaling", {"whole_fit": found, "projected_fit_seconds": table})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["solve", "tls", "whole"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--width", type=int, default=2048, help="of the square map")
    parser.add_argument("--widths", type=int, nargs=2, default=[1536, 3072], help="of the whole fit")
    parser.add_argument("--rows", type=int, default=20_000, help="of each side of the whole fit")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if "solve" in given.parts:
        measure_solve(given.width, given.repeats)
    if "tls" in given.parts:
        measure_tls(given.width, given.repeats)
    if "whole" in given.parts:
        measure_whole(given.widths, given.rows)
