"""`TransferRegressor` with its defaults, beside the field's methods of calibration transfer.

The error is the root mean squared error over the standard deviation of the labelled y, as a geometric mean
over directions, columns of y and seeds. Each peer is reported at its best setting on that suite, and the
best peer is picked after seeing the answers. The defaults were chosen on seeds from 10 on.
"""

import argparse
import json
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from calibration_peers import Pls, predictions
from calibration_suites import MAIN, SUITES
from measuring import RESULTS, record

from sft_dask import SparseFeatureTransformer, TransferRegressor, TransferWarning


def run_ours(tasks, with_pls):
    logs, covered = defaultdict(list), []
    for task in tasks:
        source, target, paired = task.frames()
        fitted = TransferRegressor().fit(source, task.y, X_target=target, paired=paired)
        logs["TransferRegressor"].append(task.log_errors(fitted.predict(target)))
        logs["stated by the verdict"].append(np.log(fitted.verdict_.error / task.y.std(axis=0)))
        low, high = fitted.predict_interval(target)
        covered.append(np.mean((low <= task.y_target) & (task.y_target <= high)))
        if with_pls and task.alike:
            model = Pls(task.source, task.y)
            carried = TransferRegressor(source_model=model).fit(None, X_target=target, paired=paired)
            logs["with the PLS model as source_model"].append(task.log_errors(carried.predict(target)))
            moved = SparseFeatureTransformer().fit(*paired[::-1]).transform(target)
            logs["the map before the PLS model"].append(task.log_errors(model.predict(moved)))
    return geometric_means(logs) | {"90% intervals hold": float(np.mean(covered))}


def geometric_means(logs):
    return {name: float(np.exp(np.concatenate(values).mean())) for name, values in logs.items()}


def run_peers(tasks):
    logs = defaultdict(list)
    for task in tasks:
        for name, predicted in predictions(task, Pls(task.source, task.y)).items():
            logs[name].append(task.log_errors(predicted))
    best = {}
    for name, error in sorted(geometric_means(logs).items(), key=lambda item: item[1]):
        best.setdefault(name.partition(":")[0], (name, error))
    return dict(best.values())


def report():
    results, ratios = json.loads((RESULTS / "calibration.json").read_text()), {}
    for suite in SUITES:
        if f"{suite}: ours" in results and f"{suite}: peers" in results:
            (peer, least), own = next(iter(results[f"{suite}: peers"].items())), results[f"{suite}: ours"]
            ratios[suite] = own["TransferRegressor"] / least
            print(f"{suite:24}{own['TransferRegressor']:.3f}, {ratios[suite]:.2f} of {least:.3f} ({peer})")
    print(f"As a geometric mean: {np.exp(np.log([*ratios.values()]).mean()):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder with corn.npz, tablets.npz and emulsions.npz.")
    parser.add_argument("--suites", nargs="*", choices=SUITES, default=list(SUITES))
    parser.add_argument("--only", choices=["ours", "peers"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", TransferWarning)
    for suite in arguments.suites:
        tasks = [task for seed in range(arguments.seeds) for task in SUITES[suite](arguments.data, seed)]
        for side, run in (("peers", run_peers), ("ours", partial(run_ours, with_pls=suite in MAIN))):
            if arguments.only in (None, side):
                record("calibration", {f"{suite}: {side}": run(tasks)})
    report()
