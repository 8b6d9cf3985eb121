"""One against two single-thread workers on a square map, and what encryption costs them.

`solve` measures the map. `tls` compares two workers with the same cluster without encryption.
"""

import argparse
import statistics
import time
import warnings
from collections import defaultdict
from itertools import product

import numpy as np
import psutil
from measuring import median_time, record, timed, workers

from sft_dask import SparseFeatureTransformer, moments
from sft_dask.execution.clusters.starting import local_client, local_resources
from sft_dask.execution.clusters.tls import IsolatingSecurity
from sft_dask.progress import Progress, reporting_to

N_ROWS, N_PAIRS = 6000, 1000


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


def measure_solve(width, repeats):
    data, runs = views(width), defaultdict(list)
    for _, count in product(range(repeats), (1, 2)):  # in turn, so that both meet the same machine
        with workers(count) as client:
            seconds, each_seconds, fitted = fit(data)
            homes = client.nthreads()
            bare = [client.submit(bare_product, width, workers=[home], pure=False) for home in homes]
            runs[f"seconds_{count}"].append(seconds)
            runs[f"iteration_seconds_{count}"].append(each_seconds)
            runs[f"objective_{count}"].append(fitted.objective_)
            runs[f"iterations_{count}"].append(fitted.n_iter_)
            runs[f"product_seconds_{count}"].append(max(client.gather(bare)))
    found = {"width": width} | {name: statistics.median(values) for name, values in runs.items()}
    found["speed_up"] = found["seconds_1"] / found["seconds_2"]
    found["speed_up_of_bare_products"] = 2 * found["product_seconds_1"] / found["product_seconds_2"]
    record("scaling", {"measured": found})


def cpu_seconds():
    driver = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (driver, *driver.children(recursive=True)))


def measure_tls(width, repeats):
    """The two column blocks exchange their parts of M at every iteration."""
    data, runs = views(width), defaultdict(list)
    for _, protocol in product(range(repeats), ("tcp", "tls")):
        began, spent = time.perf_counter(), cpu_seconds()
        security = IsolatingSecurity.temporary() if protocol == "tls" else None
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["solve", "tls"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--width", type=int, default=2048, help="of the square map")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if "solve" in given.parts:
        measure_solve(given.width, given.repeats)
    if "tls" in given.parts:
        measure_tls(given.width, given.repeats)
