"""Accuracy of TransferClassifier() beside sixteen scikit-learn recipes, its ablation, and its verdict.

    python benchmarks/accuracy.py --data DIR peers main    # recipes, five suites and ablation
    python benchmarks/accuracy.py --data DIR development untouched
    python benchmarks/accuracy.py --data DIR shuffled
    python benchmarks/accuracy.py report                   # tables and the plot, from the saved results

Each finished task is saved, and a later run goes on from there. Delete the results to measure afresh.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import suites
from accuracy_report import report
from peers import peer_accuracies

from sft_dask import SparseFeatureTransformer, TransferClassifier, TransferWarning
from sft_dask.fitting import classifiers as transfer
from sft_dask.transfer import self_training
from sft_dask.transfer.kernels import Ridge

RESULTS = Path(__file__).parent / "results" / "accuracy.jsonl"
GROUPS = {"main": suites.MAIN, "development": suites.DEVELOPMENT, "untouched": suites.UNTOUCHED}
SMALL_SUITES = {
    "wikipedia": 15,
    "wine, 6 and 7 columns": 5,
    "breast cancer, 2 classes": 5,
    "synthetic, 6 columns, 30 pairs": 5,
}
"""Suites of two small tasks get this many times the seeds, as one split says little."""


def fit(model: TransferClassifier, task: suites.Task) -> TransferClassifier:
    paired = task.paired_source, task.paired_target
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TransferWarning)  # the verdict keeps them
        return model.fit(
            task.X_source, task.y, X_target=task.X_target, paired=paired, X_unlabeled=task.X_unlabeled
        )


def percent(model: TransferClassifier, task: suites.Task) -> float:
    return round(100 * model.score(task.X_target, task.y_target), 2)


def defaults(task: suites.Task, ablate: bool = False) -> dict:
    started = time.process_time()
    with patch.object(transfer, "_refined", wraps=transfer._refined) as last_stage:
        model = fit(TransferClassifier(), task)
    seconds, verdict = time.process_time() - started, model.verdict_
    return {
        "accuracy": percent(model, task),
        "cpu_seconds": round(seconds, 2),
        "agreement": [round(100 * getattr(verdict.agreement, name), 1) for name in ("rate", "low", "high")],
        "source_accuracy": round(100 * verdict.agreement.source_accuracy, 1),
        "r2": round(verdict.sparse.r2, 3),
        "retrieval": round(verdict.sparse.retrieval, 3),
        "refinement": verdict.refinement,
        "warned": bool(verdict.warnings),
        "zeros": round(float(np.mean(model.transformer_.mapping_ == 0)), 3),
        "ablation": ablation(model, task, *last_stage.call_args.args) if ablate else None,
    }


def peers(task: suites.Task) -> dict:
    return {"peers": {name: round(value, 2) for name, value in peer_accuracies(task).items()}}


def ablation(model: TransferClassifier, task: suites.Task, study, evidence, labels, mapped, *rest) -> dict:
    """Score one fit's stages, and redo its last stage with parts taken out."""
    fitted = model.transformer_

    def score(head) -> float:
        return round(100 * np.mean(model.classes_[head.codes(task.X_target)] == task.y_target), 2)

    def without(change=None, means=mapped) -> float:
        with change or nullcontext():
            return score(transfer._refined(study, evidence, labels, means, *rest)[0])

    source, target = evidence.scales(fitted.scaling_)
    ridge = Ridge(source.apply(task.paired_source)).fit(target.apply(task.paired_target)).weights
    training = self_training.SelfTraining
    return {
        "ridge map, LDA": score(transfer._trial_head(evidence, fitted, None, ridge)),
        "sparse map, LDA": score(transfer._trial_head(evidence, fitted, None, fitted.mapping_)),
        "blend": without(patch.object(training, "run", lambda self: self.start)),
        "defaults": percent(model, task),
        "defaults, no sparse map": without(means=None),
    }


def shuffled(task: suites.Task) -> dict:
    """Shuffle the pairs many times, and count how often the verdict says so."""
    rng, alignments, warned = np.random.default_rng(0), [], 0
    for _ in range(3):
        broken = replace(task, paired_target=rng.permutation(task.paired_target))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            # The test of the pairs does not depend on the map's settings, so the quickest will do.
            model = SparseFeatureTransformer(None, covariance_weight=0, ridge=1.0)
            model.fit(broken.paired_source, broken.paired_target)
        warned += any("shuffled" in str(warning.message) for warning in caught)
        alignments.append(round(model.verdict_.alignment, 2))
    return {"alignments": alignments, "warned": warned}


def jobs(parts: list[str], data: Path, seeds: int) -> Iterator[tuple[dict, Callable, suites.Task]]:
    for part in parts:
        measure = {"peers": peers, "main": partial(defaults, ablate=True), "shuffled": shuffled}.get(
            part, defaults
        )
        for suite in GROUPS.get(part, suites.SUITES):
            for seed in range(seeds * SMALL_SUITES.get(suite, 1)):
                for task in suites.tasks(suite, data, seed):
                    yield {"part": part, "suite": suite, "seed": seed, "task": task.name}, measure, task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*GROUPS, "peers", "shuffled", "report"])
    parser.add_argument("--data", type=Path, help="the folder of data sets")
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
        if not any(key.items() <= row.items() for row in rows):
            rows.append(key | measure(task))
            with options.results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    if "report" in options.parts:
        report(rows, options.results.with_name("verdict.png"))


if __name__ == "__main__":
    main()
