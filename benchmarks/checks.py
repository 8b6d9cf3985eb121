"""How often the checks of the inputs warn of sound data, and how often they notice a fault put into it.

Only the passes, the checks and the source classifier run, so no map is solved.
"""

import argparse
import warnings
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import suites
from measuring import record
from scipy import sparse

from sft_dask import pick_pairs
from sft_dask.checks.screening import missed_classes
from sft_dask.checks.watching import under_policy
from sft_dask.inputs.opening import ARGUMENTS, open_inputs
from sft_dask.pipeline.stages import gather_statistics
from sft_dask.settings.fit import ClassifierSettings, MapSettings
from sft_dask.sweeps.scores import source_probabilities


def split(source, target, y, rng, pairs, labelled):
    paired, known, rest = np.split(rng.permutation(len(source)), [pairs, pairs + labelled])
    labels = (None, None) if y is None else (y[known], y[rest])
    return suites.Task("", source[known], labels[0], source[paired], target[paired], target[rest], labels[1])


def spectra(data, rng):
    views = {"corn": ("m5", "mp5"), "tablets": ("inst1", "inst2"), "emulsions": ("nir", "raman")}
    for (name, both), labelled in zip(views.items(), (40, 300, 30), strict=True):
        file = np.load(data / f"{name}.npz")
        for source, target in permutations(both):
            yield split(file[source], file[target], None, rng, 15, labelled)


def sparse_text(data, rng):
    views = [sparse.load_npz(data / "reuters" / f"{name}.npz").toarray() for name in ("en", "es")]
    for source, target in permutations(views):
        yield split(source, target, np.load(data / "reuters" / "y.npy"), rng, 100, 120)


def heavy_tails(data, rng):
    tails = (
        lambda rows: rows + 0.4 * rng.standard_t(2, rows.shape),
        lambda rows: np.exp(1.5 * rows + 0.3 * rng.normal(size=rows.shape)),
        lambda rows: (rows + 0.3 * rng.normal(size=rows.shape)) / np.sqrt(rng.chisquare(3, (len(rows), 1))),
        lambda rows: rng.poisson(np.exp(rows - 1)),
    )
    for tail in tails:
        for width in (5, 60):
            y = rng.choice(5, 2000, p=[0.5, 0.25, 0.15, 0.07, 0.03])
            hidden = 1.5 * rng.normal(size=(5, 8))[y] + rng.normal(size=(2000, 8))
            yield split(*(tail(hidden @ rng.normal(size=(8, width)) / 5) for _ in "st"), y, rng, 100, 200)


def picked(data, rng):
    cells = partial(suites.every_direction, file="cbmc.npz", views=("rna", "adt"), pairs=2000)
    for task in (*suites.digits(data, rng, pairs=800, step=3), *cells(data, rng)):
        rows = pick_pairs(task.paired_target, 40)
        yield replace(task, paired_source=task.paired_source[rows], paired_target=task.paired_target[rows])


SOUND = suites.MAIN | {
    "spectra": spectra,
    "sparse text": sparse_text,
    "heavy tails": heavy_tails,
    "picked pairs": picked,
}


def one_column(rows):
    return rows * np.where(np.arange(rows.shape[1]) == rows.std(axis=0).argmax(), 1000, 1)


def one_cell(rows):
    rows = rows.copy()
    rows[5, 3] = 999_999
    return rows


FAULTS = {
    "divided by 255": lambda rows: rows / 255,
    "doubled": lambda rows: 2 * rows,
    "offset by 2 deviations": lambda rows: rows + 2 * rows.std(axis=0),
    "columns reversed": lambda rows: rows[:, ::-1],
    "columns shuffled": lambda rows: rows[:, np.random.default_rng(0).permutation(rows.shape[1])],
    "one column times 1,000": one_column,
    "one cell of 999,999": one_cell,
}


def checked(task):
    """Return the fit's statistics, and its warnings."""
    data = {"paired_source": task.paired_source, "paired_target": task.paired_target, "target": task.X_target}
    settings = MapSettings() if task.y is None else ClassifierSettings()
    if task.y is None:
        data["source"] = task.X_source
    else:
        data |= {"labelled": task.X_source, "labels": task.y, "source": task.X_unlabeled}
    statistics = gather_statistics(open_inputs(data, ARGUMENTS, settings), settings.needs, 0)
    findings = list(statistics.findings(settings.map))
    if task.y is not None:
        found = source_probabilities(statistics).argmax(axis=1)
        findings += missed_classes(found, statistics.labelled.classes, statistics.screening.coverage)[1]
    return statistics, [finding.text for finding in findings]


def warns(statistics, batch):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        rows = statistics.target.open(batch, "X", "the model", statistics.source, "target")
        under_policy(rows, "warn").read(0, len(batch))
    return bool(seen)


def trials(task, rng, with_faults):
    """Yield each kind of trial, and whether it drew a warning. Batches are rows that the fit did not see."""
    new, seen = np.split(rng.permutation(len(task.X_target)), [len(task.X_target) // 3])
    batch, task = task.X_target[new], replace(task, X_target=task.X_target[seen])
    statistics, said = checked(task)
    for text in said:
        print(f"  {task.name}: {text}")
    yield "fits", bool(said)
    yield "whole batches", warns(statistics, batch)
    for count, starts in ((1, range(8)), (4, (0, 4))):
        yield from (("batches of 1 or 4 rows", warns(statistics, batch[start:][:count])) for start in starts)
    for label in np.unique(task.y_target[new]) if task.y is not None else ():
        yield "batches of one class", warns(statistics, batch[task.y_target[new] == label])
    for name, fault in FAULTS.items() if with_faults else ():
        yield f"at the fit: {name}", bool(checked(replace(task, y=None, X_target=fault(task.X_target)))[1])
        yield f"in a batch: {name}", warns(statistics, fault(batch))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11])
    arguments = parser.parse_args()
    warned, tried = Counter(), Counter()
    for name, suite in SOUND.items():
        print(name, flush=True)
        for seed in arguments.seeds:
            rng = np.random.default_rng(seed)
            for number, task in enumerate(suite(arguments.data, rng)):
                with_faults = name in suites.MAIN and seed == arguments.seeds[0] and number < 2
                for kind, found in trials(task, rng, with_faults):
                    warned[kind] += found
                    tried[kind] += 1
    record("checks", {kind: {"warned": warned[kind], "of": tried[kind]} for kind in tried})


if __name__ == "__main__":
    main()
