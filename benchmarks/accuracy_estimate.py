"""Refit the constants of the verdict's estimate of accuracy, and test them on suites that set nothing.

    python benchmarks/accuracy_estimate.py --data DIR --signs FILE [--suites NAME ...]

Each task is fitted as it is, and again with 30% of the classes taken out of its labelled rows, or for cells a
lineage. The signs of each fit are kept in FILE, so a second run only fits the constants. It prints them for
`sft_dask/verdict/accuracy.py`, and how the present and the new ones do.
"""

import argparse
import json
import re
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import cell_suites
import numpy as np
import pandas as pd
import suites
from scipy.optimize import minimize
from sklearn.metrics import f1_score, roc_auc_score

from sft_dask import TransferClassifier
from sft_dask.verdict.accuracy import CONSTANTS, Signs, angle

SEEDS = {"wikipedia": 5, "cbmc": 3, "patchseq": 3, "wine, 6 and 7 columns": 3, "breast cancer, 2 classes": 3}
LINEAGES = "Astro|Oligo|OPC|[Mm]ono|DC|Myeloid", "Astro|Oligo|OPC|^B"
REMOVED_WEIGHT = 0.4
"""Most users' sources have every class, so fits that lack some count for less."""
MAX_ERROR_WEIGHT = 0.9
"""Beyond this, intervals with unknown classes hold more often but are too wide to be of use."""
TUNING = [*suites.MAIN, *suites.DEVELOPMENT, "cells"]


def measure(source, y, paired, target, truth, unlabelled=None):
    model = TransferClassifier(on_failed_check="warn")
    with warnings.catch_warnings(action="ignore"), patch.object(Signs, "of", wraps=Signs.of) as spy:
        model.fit(source, y, X_target=target, paired=paired, X_unlabeled=unlabelled)
        labels, status, familiarity = model.predict(target), model.status(target), model.familiarity(target)
    verdict, new = model.verdict_, ~np.isin(truth, y)
    return {
        "signs": {name: float(value) for name, value in vars(Signs.of(*spy.call_args.args)).items()},
        "unknown": verdict.unknown.estimate if verdict.unknown else 0.0,
        "unchecked": verdict.unchecked,
        "refused": bool(verdict.failures),
        "warnings": verdict.warnings,
        "accuracy": float(np.mean(labels == truth)),
        "f1": f1_score(truth, labels, labels=np.unique(truth), average="macro"),
        "said_f1": verdict.macro_f1,
        "new": float(new.mean()),
        "known_marked": float(np.mean(status[~new] != "ok")),
        "new_marked": float(np.mean(status[new] == "unknown")) if new.any() else None,
        "auc": roc_auc_score(new, -familiarity) if new.any() else None,
    }


def fits(suite, data):
    """Yield each task's name, whether classes are removed, and the arguments of `measure`."""
    if suite == "cells":
        for number, name in enumerate(cell_suites.MAIN):
            task = cell_suites.task(data, name, 0)
            gone = np.array([bool(re.search(LINEAGES[number % 2], label)) for label in task.labels])
            for removed, own in enumerate((task, replace(task, reference=task.reference[~gone].copy()))):
                paired = own.bridge_rna, own.bridge_other
                yield name, removed, (own.reference, own.labels, paired, own.query, own.truth)
        return
    for seed in range(SEEDS.get(suite, 1)):
        for number, task in enumerate(suites.tasks(suite, data, seed)):
            classes, rng = np.unique(task.y), np.random.default_rng([seed, number])
            gone = np.isin(task.y, rng.choice(classes, round(0.3 * len(classes)), replace=False))
            rest = (task.paired_source, task.paired_target), task.X_target, task.y_target, task.X_unlabeled
            yield f"{task.name} {seed}", 0, (task.X_source, task.y, *rest)
            if suite in suites.MAIN:
                yield f"{task.name} {seed}", 1, (task.X_source[~gone], task.y[~gone], *rest)


def posteriors(table, constants):
    parts = zip(table.signs, table.unknown, table.unchecked, strict=True)
    return [Signs(**signs).posterior(unknown, constants).doubted(share) for signs, unknown, share in parts]


def refitted(table):
    """Maximise a Student's t likelihood, in which each suite counts alike."""
    weights = 1 / table.groupby(["suite", "removed"]).accuracy.transform("size").clip(lower=4)
    weights *= np.where(table.removed, REMOVED_WEIGHT, 1) * np.where(
        table.suite.isin(suites.DEVELOPMENT), 0.5, 1
    )
    truth, start = table.accuracy.map(angle), np.array(list(CONSTANTS.values()))

    def loss(values):
        found = posteriors(table, dict(zip(CONSTANTS, values, strict=True)))
        mean, deviation = np.array([(each.mean, each.deviation) for each in found]).T
        misfit = np.log(deviation) + 2.5 * np.log1p(((truth - mean) / deviation) ** 2 / 3)
        return np.average(misfit, weights=weights) + 0.02 * np.sum((values - start) ** 2)

    bounds = [(0, MAX_ERROR_WEIGHT) if name.endswith("_error") else (None, None) for name in CONSTANTS]
    values = minimize(loss, start, bounds=bounds, options={"maxiter": 40}).x
    return dict(zip(CONSTANTS, values.round(3).tolist(), strict=True))


def summary(table, constants):
    said = pd.DataFrame([vars(each.accuracy()) for each in posteriors(table, constants)], table.index)
    table = table.assign(
        said=said.estimate,
        error=(said.estimate - table.accuracy).abs(),
        holds=table.accuracy.between(said.low, said.high),
        width=said.high - said.low,
        group=np.select([table.suite.isin(group) for group in (suites.MAIN, TUNING[:-1], TUNING)],
                        ["main", "development", "cells"], "untouched"),
    )  # fmt: skip
    columns = [
        "accuracy",
        "said",
        "error",
        "holds",
        "width",
        "refused",
        "new",
        "unknown",
        "known_marked",
        "new_marked",
        "auc",
        "f1",
        "said_f1",
    ]
    by_suite = 100 * table.groupby(["removed", "group", "suite"])[columns].mean()
    by_group = by_suite.groupby(["removed", "group"]).mean()
    return f"{by_suite.round(1).to_string()}\n{by_group.round(2).to_string()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--signs", type=Path, required=True)
    parser.add_argument("--suites", nargs="*", default=[*TUNING, *suites.UNTOUCHED])
    options = parser.parse_args()
    options.signs.touch()
    rows = [json.loads(line) for line in options.signs.read_text().splitlines()]
    for suite in options.suites:
        for task, removed, arguments in fits(suite, options.data):
            key = {"suite": suite, "task": task, "removed": removed}
            if not any(key.items() <= row.items() for row in rows):
                rows.append(key | measure(*arguments))
                with options.signs.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)
    table = pd.DataFrame(rows)
    constants = refitted(table[table.suite.isin(TUNING)])
    print("Present:", summary(table, CONSTANTS), "Refitted:", summary(table, constants), constants, sep="\n")


if __name__ == "__main__":
    main()
