"""Accuracy of TransferClassifier() beside 28 scikit-learn recipes, its ablation, and its verdict.

    python benchmarks/accuracy.py --data DIR peers main    # recipes, eight suites and ablation
    python benchmarks/accuracy.py --data DIR development untouched
    python benchmarks/accuracy.py --data DIR labels source-model whole-target shuffled
    python benchmarks/accuracy.py report                   # tables and the plot, from the saved results

Each finished task is saved, and a later run goes on from there. Delete the results to measure afresh.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import suites
from accuracy_report import report
from peers import accuracies_alone, peer_accuracies
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sft_dask import SparseFeatureTransformer, TransferClassifier, TransferWarning
from sft_dask.classification import refinement
from sft_dask.classification.self_training import SelfTraining
from sft_dask.pipeline import classifier as stage
from sft_dask.pipeline import stages as pipeline

RESULTS = Path(__file__).parent / "results" / "accuracy.jsonl"
SMALL_SUITES = {
    "wikipedia": 15,
    "cbmc": 3,
    "patchseq": 5,
    "wine, 6 and 7 columns": 5,
    "breast cancer, 2 classes": 5,
    "synthetic, 6 columns, 30 pairs": 5,
}
"""Suites of two small tasks get this many times the seeds, as one split says little."""
TARGET_LABELS = (1, 3, 10)


def fit(model: TransferClassifier, task: suites.Task, **more) -> TransferClassifier:
    paired = task.paired_source, task.paired_target
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TransferWarning)  # the verdict keeps them
        return model.set_params(on_failed_check="warn").fit(
            task.X_source, task.y, X_target=task.X_target, paired=paired, X_unlabeled=task.X_unlabeled, **more
        )


def percent(model: TransferClassifier, task: suites.Task) -> float:
    return round(100 * model.score(task.X_target, task.y_target), 2)


def judged(model: TransferClassifier, task: suites.Task) -> dict:
    """The accuracy, the verdict's estimate of it, and how the probabilities and the 90% sets do."""
    sets, confidence = model.predict_set(task.X_target), model.predict_proba(task.X_target).max(axis=1)
    right, bins = model.predict(task.X_target) == task.y_target, np.minimum(10 * confidence, 9).astype(int)
    return {
        "accuracy": percent(model, task),
        "estimate": [round(100 * value, 1) for value in vars(model.verdict_.accuracy).values()],
        "coverage": round(100 * (sets & (model.classes_ == task.y_target[:, None])).any(axis=1).mean(), 1),
        "set_size": round(sets.sum(axis=1).mean(), 2),
        "calibration_error": round(100 * np.abs(np.bincount(bins, confidence - right)).sum() / len(right), 1),
    }


def defaults(task: suites.Task, ablate: bool = False) -> dict:
    started = time.process_time()
    with patch.object(stage, "fit_head", wraps=stage.fit_head) as last_stage:
        model = fit(TransferClassifier(), task)
    seconds, verdict = time.process_time() - started, model.verdict_
    return judged(model, task) | {
        "cpu_seconds": round(seconds, 2),
        "agreement": round(100 * verdict.agreement.rate, 1),
        "source_accuracy": round(100 * verdict.agreement.source_accuracy, 1),
        "refinement": verdict.refinement,
        "warned": bool(verdict.warnings),
        "refused": bool(verdict.failures),
        "unlabelled": float(np.mean(model.status(task.X_target) != "ok")),
        "ablation": ablation(task, *last_stage.call_args.args) if ablate else None,
    }


def peers(task: suites.Task) -> dict:
    return {"peers": {name: round(value, 2) for name, value in peer_accuracies(task).items()}}


def ablation(task: suites.Task, statistics, supervision, fitted_map, settings) -> dict:
    """Redo a fit's last stages, on the same map, with parts taken out."""

    def redone(supervision, settings) -> TransferClassifier:
        given = statistics, supervision, fitted_map
        return TransferClassifier.from_result(
            stage.assess(*given, stage.fit_head(*given, settings), settings)
        )

    plain = redone(replace(supervision, smoothers=None), replace(settings, refine=False))
    with patch.object(SelfTraining, "run", lambda self: self.start):
        return {"plain": judged(plain, task), "stack": percent(redone(supervision, settings), task)}


def with_target_labels(task: suites.Task) -> dict:
    """Label some rows of each class. Every method is scored on the other rows."""
    with patch.object(stage, "fit_head", wraps=stage.fit_head) as last:
        without, found = fit(TransferClassifier(), task), {}
    for count in TARGET_LABELS:
        given, rest = suites.with_labelled_target(task, count)
        with patch.object(
            pipeline, "fit_map", return_value=last.call_args.args[2]
        ):  # labels do not change it
            model = fit(TransferClassifier(), rest, labeled_target=given)
        alone = {name: round(value, 2) for name, value in accuracies_alone(*given, rest).items()}
        found[str(count)] = {"with": judged(model, rest), "without": judged(without, rest), "alone": alone}
    return {"labels": found}


def with_source_model(task: suites.Task) -> dict:
    """The labelled rows train a logistic regression, and the fit gets only that."""
    source_model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(
        task.X_source, task.y
    )
    gone = replace(task, X_source=None, y=None, X_unlabeled=None)
    return judged(fit(TransferClassifier(source_model=source_model), gone), task)


def whole_target(task: suites.Task) -> dict:
    with patch.object(refinement, "TARGET_PASSES", 0):
        sample = percent(fit(TransferClassifier(), task), task)
    with patch.object(refinement, "fold", wraps=refinement.fold) as passes:
        whole = percent(fit(TransferClassifier(), task), task)
    return {"sample": sample, "whole": whole, "passes": passes.call_count}


def shuffled(task: suites.Task) -> dict:
    """Shuffle the pairs three times, and count the warnings and the refusals."""
    rng, warned, refused = np.random.default_rng(0), 0, 0
    for _ in range(3):
        # The test of the pairs does not depend on the map's settings, so the quickest will do.
        model = SparseFeatureTransformer(None, covariance_weight=0, ridge=1.0, on_failed_check="warn")
        with warnings.catch_warnings(action="ignore"):
            verdict = model.fit(task.paired_source, rng.permutation(task.paired_target)).verdict_
        warned += any("shuffled" in text for text in verdict.warnings)
        refused += bool(verdict.failures)
    return {"pairs": len(task.paired_source), "warned": warned, "refused": refused}


PARTS = {
    "peers": (peers, suites.SUITES, 1),
    "main": (partial(defaults, ablate=True), suites.MAIN, 1),
    "development": (defaults, suites.DEVELOPMENT, 1),
    "untouched": (defaults, suites.UNTOUCHED, 1),
    "labels": (with_target_labels, suites.MAIN, 3),
    "source-model": (with_source_model, suites.MAIN, 3),
    "whole-target": (whole_target, suites.LARGE, 1),
    "shuffled": (shuffled, suites.MAIN, 1),
}
"""What each part measures, on which suites, and on every how-manyth task of those that have many."""


def jobs(parts: list[str], data: Path, seeds: int) -> Iterator[tuple[dict, Callable, suites.Task]]:
    for part in parts:
        measure, names, step = PARTS[part]
        for suite in names:
            repeats = SMALL_SUITES.get(suite, 1)
            for seed in range(seeds * (repeats if step == 1 else min(repeats, 3))):
                tasks = list(suites.tasks(suite, data, seed))
                for task in tasks[:: step if len(tasks) > step else 1]:
                    key = {"part": part, "suite": suite, "seed": seed, "task": task.name}
                    yield key, measure, task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*PARTS, "report"])
    parser.add_argument("--data", type=Path, help="the folder of data sets")
    parser.add_argument("--suites", nargs="+", help="measure only these")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--minutes", type=float, default=np.inf, help="start no task after this long")
    options = parser.parse_args()
    parts = [part for part in options.parts if part != "report"]
    if parts and options.data is None:
        parser.error("--data is needed to measure")
    options.results.parent.mkdir(exist_ok=True)
    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    deadline = time.monotonic() + 60 * options.minutes
    for key, measure, task in jobs(parts, options.data, options.seeds):
        if time.monotonic() > deadline:
            break
        if options.suites and key["suite"] not in options.suites:
            continue
        if not any(key.items() <= row.items() for row in rows):
            rows.append(key | measure(task))
            with options.results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    if "report" in options.parts:
        report(rows, options.results.with_name("verdict.png"))


if __name__ == "__main__":
    main()
