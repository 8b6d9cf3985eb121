"""Whether the verdict and the intervals hold with several scans of each sample, under one id.

The corn and the tablets have one scan of each sample, so refilling the cup is simulated: each scan gets its
own path length, offset and slope, and noise. Errors are those of single scans.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from calibration_suites import MAIN
from measuring import record

from sft_dask import TransferRegressor, TransferWarning


def scanned(rows, scans, rng):
    ids = pd.Index([f"S{number}" for number in range(len(rows))], name="sample").repeat(scans)
    size, rows = rows.std(axis=0).mean(), rows.repeat(scans, axis=0)
    length, offset, slope = rng.normal(size=(3, len(rows), 1))
    baseline = 0.1 * size * (offset + 0.3 * slope * np.linspace(-1, 1, rows.shape[1]))
    return pd.DataFrame(rows * (1 + 0.02 * length) + baseline + rng.normal(0, 1e-3 * size, rows.shape), ids)


def run(tasks, scans):
    rng, found = np.random.default_rng(scans), []
    for task in tasks:
        sides = task.source, task.target, task.paired_source, task.paired_target
        source, target, *paired = (scanned(rows[:, ::2], scans, rng) for rows in sides)
        y, truth = task.y.repeat(scans, axis=0), task.y_target.repeat(scans, axis=0)
        model = TransferRegressor().fit(source, y, X_target=target, paired=paired)
        error = np.sqrt(np.mean((model.predict(target) - truth) ** 2, axis=0))
        low, high = model.predict_interval(target)
        inside = np.mean((low <= truth) & (truth <= high), axis=0)
        found += zip(error / task.y.std(axis=0), model.verdict_.error / error, inside, strict=True)
    return dict(zip(("error", "stated over true", "90% intervals hold"), np.mean(found, axis=0), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder with corn.npz and tablets.npz.")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", TransferWarning)
    for suite in ("corn", "tablets"):
        tasks = [task for seed in range(arguments.seeds) for task in MAIN[suite](arguments.data, seed)]
        record("calibration", {f"{suite}, {scans} scans": run(tasks, scans) for scans in range(1, 5)})
