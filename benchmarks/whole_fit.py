"""The whole default fit against release 0.1.0, and on one worker against two.

Each fit runs in a process of its own, and the sides take turns. `wide` goes from 1,536 to 3,072 features.
`suites` times one default fit of each accuracy suite.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import zarr

ROOT = Path(__file__).parents[1]
RELEASE = "c5437e7"
CLASSES, FACTORS, PAIRS = 10, 32, 200
INPUTS = ("source", "labels", "target", "paired_source", "paired_target")


def write_wide(folder, widths, n_rows):
    """Class centres in a few factors, with unit noise, seen through two matrices, with unit noise again."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=2 * n_rows + PAIRS)
    hidden = rng.standard_normal((CLASSES, FACTORS))[labels] + rng.standard_normal((len(labels), FACTORS))
    arrays = {"labels": labels[:n_rows], "truth": labels[n_rows : 2 * n_rows]}
    for number, (side, width) in enumerate(zip(("source", "target"), widths, strict=True)):
        seen = np.vstack([hidden[number * n_rows :][:n_rows], hidden[-PAIRS:]]).astype("f4")
        rows = seen @ rng.standard_normal((FACTORS, width), "f4") + rng.standard_normal(
            (len(seen), width), "f4"
        )
        arrays[side], arrays[f"paired_{side}"] = rows[:n_rows], rows[n_rows:]
    for name, array in arrays.items():
        zarr.create_array(folder / f"{name}.zarr", data=array, chunks=(1000, *array.shape[1:]))


def fit_wide(folder, n_workers):
    from sft_dask import TransferClassifier

    source, labels, target, *paired = (f"{folder}/{name}.zarr" for name in INPUTS)
    with ExitStack() as stack:
        if int(n_workers):
            from measuring import workers

            stack.enter_context(workers(int(n_workers))).run(exec, "from sft_dask import TransferClassifier")
        began, used = time.perf_counter(), time.process_time()
        model = TransferClassifier().fit(source, labels, X_target=target, paired=tuple(paired))
        found = {"seconds": time.perf_counter() - began, "driver_cpu_seconds": time.process_time() - used}
        return found | {"accuracy": 100 * model.score(target, f"{folder}/truth.zarr")}


def fit_suites(data):
    import suites

    from sft_dask import TransferClassifier

    seconds = {}
    for name in ("digits", *suites.MAIN):  # the first fit also pays for imports, so it is repeated
        task = next(suites.tasks(name, Path(data), 0))
        others = {"X_target": task.X_target, "X_unlabeled": task.X_unlabeled}
        began = time.perf_counter()
        TransferClassifier().fit(
            task.X_source, task.y, paired=(task.paired_source, task.paired_target), **others
        )
        seconds[name] = time.perf_counter() - began
    return seconds


def in_turn(sides, repeats):
    """Run each side's (package folder, arguments), and return the median of each figure."""
    runs = {name: [] for name in sides}
    for _ in range(repeats):
        for name, (package, arguments) in sides.items():
            command = [sys.executable, __file__, "--child", *map(str, arguments)]
            printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(package)})
            runs[name].append(json.loads(printed))
            print(name, runs[name][-1], flush=True)
    return {
        name: {key: statistics.median(run[key] for run in own) for key in own[0]}
        for name, own in runs.items()
    }


def main(given):
    from measuring import record

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.check_output(["git", "archive", RELEASE, "sft_dask"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        if given.part == "suites":
            found = in_turn({"release": (folder, [given.data]), "now": (ROOT, [given.data])}, given.repeats)
            found["speedup"] = {suite: found["release"][suite] / time for suite, time in found["now"].items()}
            return record("whole_fit", {"suites": found})
        write_wide(folder, given.widths, given.rows)
        sides = {
            "wide": {"release": (folder, [folder, 0]), "now": (ROOT, [folder, 0])},
            "workers": {"one worker": (ROOT, [folder, 1]), "two workers": (ROOT, [folder, 2])},
        }
        found = in_turn(sides[given.part], given.repeats)
        slow, fast = (side["seconds"] for side in found.values())
        return record("whole_fit", {given.part: found | {"speedup": slow / fast, "widths": given.widths}})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        warnings.simplefilter("ignore")
        print(json.dumps((fit_suites if len(sys.argv) == 3 else fit_wide)(*sys.argv[2:])))
        sys.exit()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["wide", "workers", "suites"])
    parser.add_argument("--data", help="the folder of data sets, for suites")
    parser.add_argument("--widths", type=int, nargs=2, default=[1536, 3072])
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    main(parser.parse_args())
