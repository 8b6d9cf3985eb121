"""A sweep of 100 trials on one worker and on two, the rows that it reads, and what warm starts would do.

python benchmarks/sweep.py speed|warm
"""

import argparse
import importlib
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import zarr
from measuring import record, timed, workers

from sft_dask import SparseFeatureTransformer, TransferClassifier, sweep
from sft_dask.data import load_digits, split_rows
from sft_dask.paper.protocols import open_protocol
from sft_dask.paper.reproduction import statistics_of
from sft_dask.pipeline.map import solve_map
from sft_dask.settings.fit import MapSettings

GRID = {"gamma": np.geomspace(0.3, 10, 25).tolist(), "penalty": ["l1", "l12"], "alpha": [1, 2]}
ESTIMATOR = TransferClassifier(SparseFeatureTransformer(gamma=1.0, scaling="global"), refine=False)


def stored_digits(folder, source, target):
    digits = load_digits()
    paired, labelled, rest = split_rows(digits["y"], 100, 20, 0)

    def store(name, view, rows):
        zarr.create_array(folder / f"{name}.zarr", data=digits[view][rows])
        return str(folder / f"{name}.zarr")

    return {
        "X_source": store("source", source, labelled),
        "y": store("labels", "y", labelled),
        "X_target": store("target", target, rest),
        "paired": (store("paired_source", source, paired), store("paired_target", target, paired)),
    }


def count_reads():
    """Count the rows that this process reads from each store."""
    from sft_dask.io.readers.zarr_arrays import ZarrReader

    importlib.import_module("sft_dask.sweeps.scores")  # so that no timing includes the imports
    if not hasattr(ZarrReader, "counts"):
        ZarrReader.counts, real = Counter(), ZarrReader.read

        def read(self, start, stop):
            ZarrReader.counts[Path(self.url).stem] += stop - start
            return real(self, start, stop)

        ZarrReader.read = read
    counts = ZarrReader.counts.copy()
    ZarrReader.counts.clear()
    return counts


def timed_sweep(count, data, out):
    with workers(count) as client:

        def rows_read():
            return dict(sum(client.run(count_reads).values(), count_reads()))

        rows_read()
        ESTIMATOR.fit(**data)
        by_fit = rows_read()
        seconds, result = timed(lambda: sweep(ESTIMATOR, GRID, out=out, **data))
        assert (result.trials["status"] == "ok").all()
        found = {"trials": len(result.trials), "seconds": seconds}
        found["seconds_in_trials"] = float(result.trials["seconds"].sum())
        return found | {"rows_read": rows_read(), "rows_read_by_fit": by_fit}, result.trials["score"]


def speed(source, target, repeats):
    """One worker and two take turns, and the run of median time stands for each."""
    runs, scores = {1: [], 2: []}, []
    with tempfile.TemporaryDirectory() as name:
        data = stored_digits(Path(name), source, target)
        for repeat, count in product(range(repeats), runs):
            found, score = timed_sweep(count, data, Path(name) / f"{repeat}-on-{count}")
            runs[count].append(found)
            scores.append(score)
    one, two = (sorted(runs[count], key=lambda run: run["seconds"])[repeats // 2] for count in runs)
    results = {"task": f"{source}->{target}", "workers_1": one, "workers_2": two}
    results["speedup"] = one["seconds"] / two["seconds"]
    results["speedup_of_each_run"] = [
        a["seconds"] / b["seconds"] for a, b in zip(*runs.values(), strict=True)
    ]
    results["largest_score_difference"] = float(np.ptp(scores, axis=0).max())
    record("sweep", {"speed": results})


def warm():
    """Walk down a path of gamma on each digits task, from the last map and from the usual start."""
    iterations, changes = Counter(), []
    for make in open_protocol("digits", None).tasks.values():
        statistics, last = statistics_of(make(0)), None
        for gamma in (10, 3, 1, 0.3, 0.1):
            settings = MapSettings(gamma=gamma, scaling="global")
            cold = solve_map(statistics, settings).solution
            last = cold if last is None else solve_map(statistics, settings, start=last.mapping).solution
            iterations.update(cold=cold.n_iter, warm=last.n_iter)
            if last is not cold:
                changes.append(np.linalg.norm(last.mapping - cold.mapping) / np.linalg.norm(cold.mapping))
    record("sweep", {"warm": {"iterations": iterations, "median_change_of_map": float(np.median(changes))}})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "warm"])
    parser.add_argument("--views", nargs=2, default=["fac", "kar"], help="the source and target of speed")
    parser.add_argument("--repeats", type=int, default=7)
    given = parser.parse_args()
    speed(*given.views, given.repeats) if given.part == "speed" else warm()
