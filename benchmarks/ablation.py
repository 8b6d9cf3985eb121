"""What each part of the default classifier gains: its accuracy less that without the part.

    python benchmarks/ablation.py --data DIR --results FILE [--parts NAME ...] [--in-turn]

A part stays if it gains 0.3 points on average over the development suites, or 1.5 on one of them by more than
twice the standard error. Finished tasks are kept in FILE. `--in-turn` leaves each part out together with
those before it, since two parts can cover for each other.
"""

import argparse
import json
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import cell_suites
import numpy as np
import pandas as pd
import suites

from sft_dask import TransferClassifier
from sft_dask.classification.base_learners.distillation import distilled
from sft_dask.classification.base_learners.registry import BASE_LEARNERS
from sft_dask.classification.feature_space import combine
from sft_dask.classification.self_training import Smoothers
from sft_dask.numerics.ridge import RidgePath
from sft_dask.pipeline import classifier, stages

MAP, SOURCE, HEAD = range(3)
"""The first stage of a fit that a part changes. Earlier ones are shared with the whole fit."""
PLAN = {
    "digits": (1, 2), "digits-skewed": (1, 2), "wikipedia": (4, 1), "office": (1, 5), "banking": (1, 2),
    "cbmc": (2, 1), "patchseq": (2, 1), "landuse": (1, 1), "digits, 30 pairs": (1, 1),
    "digits, mixed units": (1, 1), "8x8 digits, random columns": (1, 1), "wine, 6 and 7 columns": (4, 1),
    "reuters en, fr": (1, 1), "banking, 20 skewed intents": (1, 2), "cbmc, natural shares": (1, 1),
    "digits, natural shares": (2, 1), "wikipedia, natural shares": (1, 1), "synthetic, 40 classes": (1, 1),
    "synthetic, 3 modes a class": (1, 2), "synthetic, 6 columns, 30 pairs": (4, 1),
}  # fmt: skip
"""The seeds of each suite, and every how-manyth of its tasks is fitted."""
CELLS = "snare 500", "tea 100", "tea 500", "pitt 100", "labs tea pitt tenx", "labs pitt tea tea"


def without(name, value):
    return lambda: patch(f"sft_dask.{name}", value)


def smoothers_without(place, fit=Smoothers.fit):
    def silenced(*given):
        return [combine([at != place], [learner]) for at, learner in enumerate(fit(*given))]

    return without("classification.self_training.Smoothers.fit", silenced)


class Silent(RidgePath):
    def fit(self, outputs):
        return super().fit(0 * outputs)


TRAINING = "classification.self_training.SelfTraining"
PARTS = {
    **{name: (HEAD, lambda n=name: patch.dict(BASE_LEARNERS, {n: lambda _: []})) for name in BASE_LEARNERS},
    "stack's kernel ridge": (HEAD, without("classification.stacking.RidgePath", Silent)),
    "logit adjustment": (HEAD, without("classification.refinement_steps.prior_adjustment", lambda *_: 0.0)),
    "self-training": (HEAD, without(f"{TRAINING}.run", lambda self: self.start)),
    "discriminant": (HEAD, smoothers_without(0)),
    "kernel smoother": (HEAD, smoothers_without(1)),
    "anchor": (HEAD, without("classification.self_training.ANCHOR", 0.0)),
    "proportions": (HEAD, without(f"{TRAINING}._estimated", lambda self, _: self.proportions)),
    "balancing": (HEAD, without(f"{TRAINING}._balanced", lambda _, learner: learner)),
    "guard": (HEAD, without(f"{TRAINING}.share_to_keep", lambda *_: 1.0)),
    "second discriminant": (SOURCE, without("classification.source_classifier.SHRINKAGES", (0.3,))),
    "mixed scale": (SOURCE, without("classification.feature_space.TEMPER", 1e9)),
    "source's kernel": (SOURCE, without("classification.source_classifier._kernel_ridge", lambda *_: [])),
    "square roots": (SOURCE, without("classification.sqrt_transform.wants_sqrt", lambda _: False)),
    "second scaling": (SOURCE, without("classification.supervision.SCALINGS", ("standard",))),
    "linear scores": (HEAD, lambda: patch.dict(BASE_LEARNERS, distilled=lambda i: distilled(i)[:1])),
    "gamma path": (MAP, without("mapping.selection.PENALTY_PATH", ((0.3, 0.2),))),
    "matching": (MAP, without("matching.trial.may_match", lambda *_: False)),
}  # fmt: skip


def tasks(data):
    for suite, (seeds, step) in PLAN.items():
        for seed in range(seeds):
            for task in list(suites.tasks(suite, data, seed))[::step]:
                paired = task.paired_source, task.paired_target
                given = task.X_source, task.y, task.X_target, paired, task.X_unlabeled
                yield suite, f"{task.name} {seed}", given, task.y_target
    for name in CELLS:
        task = cell_suites.task(data, name, 0)
        paired = task.bridge_rna, task.bridge_other
        yield (
            f"cells, {name.split()[0]}",
            name,
            (task.reference, task.labels, task.query, paired, None),
            task.truth,
        )


def gains(given, truth, groups):
    inputs, settings = TransferClassifier()._open(*given, None)
    statistics = stages.gather_statistics(inputs, settings.needs, 0)
    rows = statistics.target_rows.read(0, len(truth))

    def accuracy(judged=None, supervision=None):
        judged = judged or stages.fit_map(statistics, settings.map)
        supervision = supervision or classifier.pseudo_label(statistics, settings)
        head = classifier.fit_head(statistics, supervision, judged, settings).head
        return 100 * np.mean(supervision.given.classes[head.codes(rows)] == truth), judged, supervision

    whole, *shared = accuracy()
    for name, parts in groups.items():
        with ExitStack() as stack:
            for part in parts:
                stack.enter_context(PARTS[part][1]())
            yield name, whole - accuracy(*shared[: min(PARTS[part][0] for part in parts)])[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--in-turn", action="store_true")
    options = parser.parse_args()
    groups = {
        part: options.parts[: at + 1] if options.in_turn else [part] for at, part in enumerate(options.parts)
    }
    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    warnings.simplefilter("ignore")
    for suite, task, given, truth in tasks(options.data):
        done = {row["part"] for row in rows if (row["suite"], row["task"]) == (suite, task)}
        left = {name: parts for name, parts in groups.items() if name not in done}
        for name, gain in gains(given, truth, left) if left else ():
            rows.append({"suite": suite, "task": task, "part": name, "gain": round(gain, 2)})
            with options.results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    for part, table in pd.DataFrame(rows).groupby("part", sort=False):
        found = table.groupby("suite").gain.agg(["mean", "sem"])
        best, sure = found["mean"].idxmax(), (found["mean"] >= 1.5) & ~(found["mean"] < 2 * found["sem"])
        stays = "stays" if found["mean"].mean() >= 0.3 or sure.any() else "goes"
        print(f"{part:30}{found['mean'].mean():6.2f}{found['mean'][best]:6.1f} on {best:32}{stays}")


if __name__ == "__main__":
    main()
