"""One trial of a sweep: fits on a shared study, and a score that needs no target label."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from sft_dask.core.summary import Evidence
from sft_dask.errors import InputError, suggestion
from sft_dask.estimators.classifier import TransferClassifier
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.fitting import classifiers as transfer
from sft_dask.fitting.selection import choose
from sft_dask.fitting.statistics import Study
from sft_dask.sweeps.grid import SEED, check_estimator, parameters_of
from sft_dask.transfer.svm import train_svm
from sft_dask.transfer.teacher import teach

MEANINGS = {
    "agreement": "agreement with the source classifier on held-out pairs",
    "r2": "R² of the map on held-out pairs",
    "retrieval": "reciprocal rank of each held-out pair's partner",
    "source-cv": "cross-validated SVM accuracy on the mapped source rows",
}
ENOUGH_PAIRS = 1000
"""Once this many pairs are scored, further folds would cost more than they tell."""


@dataclass(frozen=True)
class Bench:
    """What the trials on one study share. It reads no data."""

    study: Study
    source_probabilities: np.ndarray | None = None  # of each class, for each of the study's pairs
    target_labels: np.ndarray | None = None  # of the study's sample of the target


def score_name(score: Any, labelled: bool, target_varies: bool) -> str:
    """Resolve "auto", and refuse a score that these trials cannot have or be compared by."""
    if score == "auto":
        return "agreement" if labelled else "retrieval" if target_varies else "r2"
    if not isinstance(score, str) or score not in MEANINGS:
        hint = suggestion(str(score), MEANINGS)
        raise InputError(f"score must be auto, {', '.join(MEANINGS)}, not {score!r}{hint}")
    if score in ("agreement", "source-cv") and not labelled:
        raise InputError(f"score {score!r} needs source labels. A map alone is scored by r2 or retrieval")
    if score == "r2" and target_varies:
        raise InputError("score 'r2' is in the target's units, which target_prepare changes. Use 'retrieval'")
    return score


def source_probabilities(evidence: Evidence) -> np.ndarray:
    """Return what a classifier of the labelled rows says of each pair. No trial's setting reaches it."""
    assert evidence.labelled is not None
    labelled = replace(evidence.labelled, sample=transfer._thinned(evidence.labelled, transfer.TEACHING_ROWS))
    return teach(labelled, evidence.pairs.source).probabilities


def target_accuracy(fitted: Any, bench: Bench) -> float:
    sample = bench.study.evidence.target.sample
    assert sample is not None
    return 100 * float(np.mean(fitted._label_map().function(sample.rows) == bench.target_labels))


def run_trial(estimator: Any, score: str, folds: int, bench: Bench) -> dict[str, Any]:
    check_estimator(estimator)
    evidence, seed = bench.study.evidence, parameters_of(estimator)[SEED]
    if bench.target_labels is None:
        transformer, record = _fit_map(estimator, bench.study), {}
    else:
        fitted = _fit_classifier(estimator, bench.study)
        transformer, record = fitted.transformer_, {"accuracy": target_accuracy(fitted, bench)}
    if score == "source-cv":
        sample = evidence.labelled.sample if evidence.labelled else None
        assert sample is not None and sample.labels is not None
        mapped = transformer._affine().source.apply(sample.rows) @ transformer.mapping_
        mean = train_svm(mapped, sample.labels, seed).accuracy
        error = np.sqrt(mean * (1 - mean) / len(mapped))
    else:
        values = _held_out(estimator, OF_PAIRS[score], folds, seed, bench)
        mean, error = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
    if not np.isfinite(mean):
        raise InputError(f"the score {score!r} is not defined on this data")
    return record | {
        "score": float(mean),
        "score_error": float(error),
        "nonzero": float(np.mean(transformer.mapping_ != 0)),
        "iterations": transformer.n_iter_,
        "converged": transformer.converged_,
    }


def _fit_map(estimator: Any, study: Study) -> SparseFeatureTransformer:
    """Fit without a verdict, which would hold pairs out again inside each fold."""
    is_classifier = isinstance(estimator, TransferClassifier)
    transformer = estimator._unfitted_transformer() if is_classifier else clone(estimator)
    return transformer._fit_study(study, choose(study.evidence, transformer.get_params(deep=False)))


def _fit_classifier(estimator: Any, study: Study) -> TransferClassifier:
    fitted, labelled = clone(estimator), study.evidence.labelled
    if transfer._refines(estimator.classifier, estimator.refine):
        return fitted._fit_study(study)
    assert labelled is not None and labelled.classes is not None
    transformer = _fit_map(estimator, study)
    head = transfer._plain_head(study.evidence, transformer, estimator.classifier)
    fitted._adopt(transformer, labelled.classes.labels, transfer.Transfer(head))
    return fitted


def _held_out(
    estimator: Any, measure: Callable[..., np.ndarray], folds: int, seed: int, bench: Bench
) -> np.ndarray:
    """Return the measure of each pair, by a model that did not see it. One seed gives the same folds."""
    evidence = bench.study.evidence
    order = np.random.default_rng(seed).permutation(len(evidence.pairs.source))
    values: list[np.ndarray] = []
    for held in np.array_split(order, folds):
        study = replace(bench.study, evidence=replace(evidence, pairs=evidence.pairs.without(held)))
        values.append(measure(estimator, study, held, bench))
        if sum(map(len, values)) >= ENOUGH_PAIRS:
            break
    return np.concatenate(values)


def _agreement(estimator: Any, study: Study, held: np.ndarray, bench: Bench) -> np.ndarray:
    # Probabilities, not labels: a preparation that ruins the source classifier must not gain by it.
    assert bench.source_probabilities is not None
    fitted = _fit_classifier(estimator, study)
    predicted = fitted._label_map().function(bench.study.evidence.pairs.target[held])
    return bench.source_probabilities[held, np.searchsorted(fitted.classes_, predicted)]


def _r2(estimator: Any, study: Study, held: np.ndarray, bench: Bench) -> np.ndarray:
    pairs, affine = bench.study.evidence.pairs, _fit_map(estimator, study)._affine()
    errors = ((affine(pairs.source[held]) - pairs.target[held]) ** 2).sum(axis=1)
    spread = pairs.target.var(axis=0).sum()
    return 1 - errors / spread if spread else np.full(len(held), np.nan)


def _retrieval(estimator: Any, study: Study, held: np.ndarray, bench: Bench) -> np.ndarray:
    pairs, affine = bench.study.evidence.pairs, _fit_map(estimator, study)._affine()
    mapped, targets = affine.target.apply(affine(pairs.source[held])), affine.target.apply(pairs.target[held])
    cosines = mapped @ targets.T / np.maximum(np.linalg.norm(targets, axis=1), 1e-300)
    return 1 / (cosines >= cosines.diagonal()[:, None]).sum(axis=1)


OF_PAIRS = {"agreement": _agreement, "r2": _r2, "retrieval": _retrieval}
