"""One trial of a sweep: fits on shared statistics, and a score that needs no target label."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.classification.source_classifier import pseudo_label_pairs
from sft_dask.classification.svm import train_svm
from sft_dask.errors import InputError
from sft_dask.inputs.statistics import Statistics
from sft_dask.io.rows import is_missing
from sft_dask.models.map import FittedMap
from sft_dask.numerics.resampling import split_folds
from sft_dask.pipeline.classifier import plain_classifier
from sft_dask.pipeline.map import trial_map
from sft_dask.pipeline.stages import learn, refuse_failed_inputs
from sft_dask.settings.allowed import Allowed
from sft_dask.settings.fit import ClassifierSettings, FitSettings, RegressorSettings

MEANINGS = {
    "soft-agreement": "the source classifier's probability for the label given to each held-out pair",
    "expected-r2": "R² that the verdict's error implies for the predicted values",
    "r2": "R² of the map on held-out pairs",
    "partner-rank": "reciprocal rank of each held-out pair's partner",
    "source-cv": "cross-validated SVM accuracy on the mapped source rows",
}
ENOUGH_PAIRS = 1000
"""Once this many pairs are scored, further folds would cost more than they tell."""


@dataclass(frozen=True)
class TrialInputs:
    """What the trials on one set of statistics share. It reads no data. An array not needed is empty."""

    statistics: Statistics
    source_probabilities: np.ndarray  # of each class, for each sampled pair
    target_labels: np.ndarray  # of the sample of the target


def score_name(score: Any, settings: FitSettings, target_varies: bool) -> str:
    """Resolve "auto", and refuse a score that these trials cannot have or be compared by."""
    labelled = isinstance(settings, ClassifierSettings)
    if isinstance(settings, RegressorSettings):
        if score not in ("auto", "expected-r2"):
            raise InputError(f"a regressor is scored by expected-r2, not by {score!r}")
        return "expected-r2"
    if score == "expected-r2":
        raise InputError("score 'expected-r2' is for a regressor, whose labels are numbers to predict")
    Allowed(("auto", *MEANINGS)).check("score", score)
    if score == "auto":
        return "soft-agreement" if labelled else "partner-rank" if target_varies else "r2"
    if score in ("soft-agreement", "source-cv") and not labelled:
        raise InputError(f"score {score!r} needs source labels. A map alone is scored by r2 or partner-rank")
    if score == "r2" and target_varies:
        raise InputError(
            "score 'r2' is in the target's units, which target_prepare changes. Use 'partner-rank'"
        )
    return score


def source_probabilities(statistics: Statistics) -> np.ndarray:
    """Return what a classifier of the labelled rows says of each pair. No trial's setting reaches it."""
    return pseudo_label_pairs(
        statistics.with_labels().distinct, statistics.sufficient.pairs.source
    ).probabilities


def target_accuracy(fitted: Any, shared: TrialInputs) -> float:
    predicted = fitted.label_map().bounded(shared.statistics.sufficient.target_sample.rows)
    return 100 * float(np.mean((predicted == shared.target_labels)[~is_missing(shared.target_labels)]))


def run_trial(settings: FitSettings, score: str, folds: int, shared: TrialInputs) -> dict[str, Any]:
    settings.check()
    refuse_failed_inputs(shared.statistics, settings)
    if score == "expected-r2":
        return _regression_trial(settings, shared)
    if len(shared.target_labels):
        classifier = _classifier(settings, shared.statistics)
        fitted, outcome = classifier.map, {"accuracy": target_accuracy(classifier, shared)}
    else:
        fitted, outcome = trial_map(shared.statistics, settings.map), {}
    if score == "source-cv":
        labelled = shared.statistics.with_labels().distinct
        mapped = fitted.affine.source.apply(labelled.rows) @ fitted.affine.mapping
        mean = train_svm(mapped, labelled.labels, settings.map.random_state).accuracy
        error = np.sqrt(mean * (1 - mean) / len(mapped))
    else:
        values = _held_out(settings, OF_PAIRS[score], folds, shared)
        mean, error = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
    return outcome | _measures(fitted, score, mean, error)


def _regression_trial(settings: FitSettings, shared: TrialInputs) -> dict[str, Any]:
    """The verdict holds pairs out already. It counts the source's error too, which a preparation changes."""
    fitted: Any = learn(shared.statistics, settings)
    verdict, outcome = fitted.verdict, {}
    with np.errstate(all="ignore"):
        missed = np.square(verdict.error) / np.square(verdict.deviation)
    if len(known := shared.target_labels):
        errors = fitted.head(shared.statistics.sufficient.target_sample.rows) - known
        outcome["rmse"] = float(np.sqrt(np.nanmean(errors**2)))
    error = np.mean(missed * np.sqrt(2 / verdict.degrees_of_freedom))
    return outcome | _measures(fitted.map, "expected-r2", 1 - np.mean(missed), error)


def _measures(fitted: FittedMap, score: str, mean: Any, error: Any) -> dict[str, Any]:
    if not np.isfinite(mean):
        raise InputError(f"the score {score!r} is not defined on this data")
    return {
        "score": float(mean),
        "score_error": float(error),
        "nonzero": float(np.mean(fitted.affine.mapping != 0)),
        "iterations": fitted.solution.n_iter,
        "converged": bool(fitted.solution.converged),
    }


def _classifier(settings: Any, statistics: Statistics) -> Any:
    """Fit without a verdict where possible, as that would hold pairs out again inside each fold."""
    if settings.refines:
        return learn(statistics, settings)
    return plain_classifier(statistics.with_labels(), trial_map(statistics, settings.map), settings)


def _held_out(
    settings: FitSettings, measure: Callable[..., np.ndarray], folds: int, shared: TrialInputs
) -> np.ndarray:
    """Return the measure of each pair, by a model that did not see it. One seed gives the same folds."""
    statistics = replace(shared.statistics.under(settings.map), given=None)
    sufficient = statistics.sufficient
    values: list[np.ndarray] = []
    for held in split_folds(len(sufficient.pairs.source), folds, settings.map.random_state):
        training = replace(statistics, sufficient=replace(sufficient, pairs=sufficient.pairs.without(held)))
        values.append(measure(settings, training, held, shared))
        if sum(map(len, values)) >= ENOUGH_PAIRS:
            break
    return np.concatenate(values)


def _soft_agreement(
    settings: FitSettings, training: Statistics, held: np.ndarray, shared: TrialInputs
) -> np.ndarray:
    # Probabilities, not labels: a preparation that ruins the source classifier must not gain by it.
    fitted = _classifier(settings, training)
    predicted = fitted.label_map().bounded(shared.statistics.sufficient.pairs.target[held])
    return shared.source_probabilities[held, np.searchsorted(fitted.classes, predicted)]


def _r2(settings: FitSettings, training: Statistics, held: np.ndarray, shared: TrialInputs) -> np.ndarray:
    pairs, affine = shared.statistics.sufficient.pairs, trial_map(training, settings.map).affine
    errors = ((affine(pairs.source[held]) - pairs.target[held]) ** 2).sum(axis=1)
    variance = pairs.target.var(axis=0).sum()
    return 1 - errors / variance if variance else np.full(len(held), np.nan)


def _partner_rank(
    settings: FitSettings, training: Statistics, held: np.ndarray, shared: TrialInputs
) -> np.ndarray:
    pairs, affine = shared.statistics.sufficient.pairs, trial_map(training, settings.map).affine
    mapped, targets = affine.target.apply(affine(pairs.source[held])), affine.target.apply(pairs.target[held])
    cosines = mapped @ targets.T / np.maximum(np.linalg.norm(targets, axis=1), 1e-300)
    return 1 / (cosines >= cosines.diagonal()[:, None]).sum(axis=1)


OF_PAIRS = {"soft-agreement": _soft_agreement, "r2": _r2, "partner-rank": _partner_rank}
