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


def scanned(frame, scans, rng):
    ids = pd.Index([f"S{number}" for number in range(len(frame))], name="sample").repeat(scans)
    size, rows = frame.std(ddof=0).mean(), frame.to_numpy().repeat(scans, axis=0)
    length, offset, slope = rng.normal(size=(3, len(rows), 1))
    baseline = 0.1 * size * (offset + 0.3 * slope * np.linspace(-1, 1, rows.shape[1]))
    noise = baseline + rng.normal(0, 1e-3 * size, rows.shape)
    return pd.DataFrame(rows * (1 + 0.02 * length) + noise, ids, frame.columns)


def run(tasks, scans):
    rng, found = np.random.default_rng(scans), []
    for task in tasks:
        source, target, paired = task.frames(step=2)
        source, target, *paired = (scanned(rows, scans, rng) for rows in (source, target, *paired))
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
