"""A classifier's own stages: pseudo-labels for the pairs, a head for target rows, and the verdict on it."""

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.checks.screening import missed_classes
from sft_dask.classification.familiarity import Familiarity, fit_familiarity
from sft_dask.classification.heads import Head, Trained
from sft_dask.classification.mapped_rows import MappedTraining
from sft_dask.classification.refinement import refine
from sft_dask.classification.source_classifier import PseudoLabels
from sft_dask.classification.supervision import STAGE, Supervision, begin_supervision
from sft_dask.classification.target_labels import TargetLabels
from sft_dask.execution.tasks import Task
from sft_dask.inputs.statistics import LabelledStatistics, Statistics
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.map import FittedMap
from sft_dask.models.projection import project
from sft_dask.numerics.resampling import some_rows
from sft_dask.pipeline.map import JudgedMap
from sft_dask.progress import report
from sft_dask.settings.fit import ClassifierSettings
from sft_dask.stats.summary import with_few_pairs
from sft_dask.verdict.accuracy import unknown_share
from sft_dask.verdict.confidence import with_confidence
from sft_dask.verdict.transfer import SKILLED, Verdict, judge_labels, measure_agreement

JUDGED_ROWS = 2000
"""Rows on which a classifier of the mapped rows is calibrated, and from which familiarity is set."""


@dataclass(frozen=True)
class ClassifierHead:
    """`trained` is None if no pairs were held out. `checked` marks the labelled target rows that were."""

    head: Head
    familiarity: Task[Familiarity]
    trained: Trained | None = None
    checked: np.ndarray | None = None


def pseudo_label(statistics: Statistics, settings: ClassifierSettings) -> Supervision:
    """Begin to train the source classifier, and to label the pairs by it."""
    return begin_supervision(statistics, settings)


def fit_head(
    statistics: Statistics, supervision: Supervision, judged: JudgedMap, settings: ClassifierSettings
) -> ClassifierHead:
    """Train the classifier of target rows, and score each pair as if it had been left out."""
    report(STAGE, 0, 1)
    given, sufficient, training = (
        supervision.given,
        statistics.sufficient,
        _training(supervision, judged, settings),
    )
    sample, paired = sufficient.target_sample.rows, with_few_pairs(sufficient).pairs.target
    known = supervision.labelled.thinned(JUDGED_ROWS), given
    familiarity = Task(STAGE, fit_familiarity, *known, judged.map.affine, sample, paired, supervision.novelty)
    if supervision.pseudo_labels is None or not judged.folds:
        return ClassifierHead(training.head(), familiarity)
    probe = some_rows(sample, JUDGED_ROWS)
    checked = (given.folds() >= 0) & (not statistics.screening.unlike_labels)
    if supervision.smoothers is None:
        folds, head = _fold_scores(training, supervision, judged, "sparse", paired), training.head()
        on_target, held_out = head.scores(probe), _gathered(folds)
        for held, _ in folds if settings.classifier == "svm" else ():  # each fold chose a C of its own
            held_out[held] *= on_target.std(axis=1).mean() / (held_out[held].std(axis=1).mean() or 1.0)
        return ClassifierHead(head, familiarity, Trained(head, on_target, held_out, held_out), checked)
    whole = statistics.target_rows if len(sample) < sufficient.target.moments.count else None
    labels, forced = supervision.pseudo_labels.result(), settings.refine != "auto"
    trained = refine(supervision, supervision.smoothers, labels, judged.cross_fitted, whole, forced)
    if settings.classifier is not None:
        head, checked = training.head_of_guesses(sample, trained.head.codes(sample)), np.zeros_like(checked)
        held_out = head.scores(np.vstack([paired, given.rows]))
        trained = replace(trained, head=head, on_target=head.scores(probe), held_out=held_out)
    return ClassifierHead(trained.head, familiarity, trained, checked)


def assess(
    statistics: Statistics,
    supervision: Supervision,
    judged: JudgedMap,
    fitted: ClassifierHead,
    settings: ClassifierSettings,
) -> FittedClassifier:
    """Estimate the accuracy from the held-out scores, and calibrate the probabilities to it."""
    given, verdict, calibration = supervision.given, judged.verdict.with_findings(supervision.findings), None
    if fitted.trained and fitted.checked is not None and supervision.pseudo_labels:
        labels = supervision.pseudo_labels.result()
        plain = _plain_codes(statistics, supervision, judged, settings)
        verdict = _with_agreement(verdict, statistics, supervision, labels, fitted.trained, plain)
        sample = some_rows(statistics.sufficient.target_sample.rows, JUDGED_ROWS)
        marked = float(fitted.familiarity.result().is_unknown(sample).mean())
        if novelty := supervision.novelty and supervision.novelty.result():
            verdict = replace(verdict, unknown=unknown_share(*novelty.share(), marked))
        verdict, calibration = with_confidence(verdict, fitted.trained, labels, given, fitted.checked, marked)
    projection = project(statistics.sufficient, judged.map.affine, supervision.labelled, fitted.head.codes)
    projection = replace(projection, source_codes=given.source_places[projection.source_codes])
    parts = given.classes, fitted.head, verdict, calibration, fitted.familiarity.result()
    report(STAGE, 1, 1)
    return FittedClassifier(settings, replace(judged.map, projection=projection), *parts)


def plain_classifier(
    statistics: LabelledStatistics, fitted: FittedMap, settings: ClassifierSettings
) -> FittedClassifier:
    """The paper's method, with no verdict: a classifier of the mapped source rows."""
    labelled = statistics.labelled
    given = TargetLabels.none(labelled.classes.labels, fitted.affine.mapping.shape[1])
    training = MappedTraining(labelled, given, fitted.affine, settings.classifier, settings.map.random_state)
    return FittedClassifier(settings, fitted, given.classes, training.head())


def _training(supervision: Supervision, judged: JudgedMap, settings: ClassifierSettings) -> MappedTraining:
    known = supervision.as_given, supervision.given
    return MappedTraining(*known, judged.map.affine, settings.classifier, settings.map.random_state)


def _plain_codes(
    statistics: Statistics, supervision: Supervision, judged: JudgedMap, settings: ClassifierSettings
) -> list[np.ndarray]:
    """Label each held-out pair by discriminant analysis after a ridge map, and after a Procrustes one."""
    paired = with_few_pairs(statistics.sufficient).pairs.target
    none = TargetLabels.none(supervision.labelled.classes.labels, paired.shape[1])
    training = replace(_training(supervision, judged, settings), classifier=None, given=none)
    plain = [_fold_scores(training, supervision, judged, kind, paired) for kind in ("ridge", "procrustes")]
    return [supervision.given.source_places[_gathered(scores).argmax(axis=1)] for scores in plain]


def _with_agreement(
    verdict: Verdict,
    statistics: Statistics,
    supervision: Supervision,
    labels: PseudoLabels,
    trained: Trained,
    plain: list[np.ndarray],
) -> Verdict:
    expected = labels.probabilities.argmax(axis=1)
    missed, findings = missed_classes(expected, supervision.labelled.classes, statistics.screening.coverage)
    skill, source_accuracy = (labels.check.skill, labels.check.accuracy) if labels.check else (np.inf, None)
    # A source classifier that guesses, or is shown rows unlike its own, cannot say what the pairs miss.
    if skill >= SKILLED and verdict.unchecked < 1:
        verdict = replace(verdict.with_findings(findings), missed_classes=missed)
    found = trained.held_out[: len(expected)].argmax(axis=1)
    agreement = measure_agreement(supervision.given.source_places[expected], found, source_accuracy, *plain)
    return judge_labels(
        replace(verdict, refinement=trained.kept), agreement, skill, len(supervision.labelled.rows)
    )


def _fold_scores(
    training: MappedTraining, supervision: Supervision, judged: JudgedMap, kind: str, paired: np.ndarray
) -> list[tuple[np.ndarray, Task[np.ndarray]]]:
    """Score each pair and labelled target row by a classifier that is trained without it, by a fold's map."""
    given, tasks = training.given, []
    folds, rows = given.folds(len(judged.folds)), np.vstack([paired, given.rows])
    for number, fold in enumerate(judged.folds):
        trial = replace(training, labelled=supervision.labelled_without(fold.held)).without(folds == number)
        held = np.concatenate([fold.held, len(paired) + np.flatnonzero(folds.clip(0) == number)])
        tasks.append((held, Task(STAGE, trial.scores, getattr(fold, kind), rows[held])))
    return tasks


def _gathered(folds: list[tuple[np.ndarray, Task[np.ndarray]]]) -> np.ndarray:
    order = np.argsort(np.concatenate([held for held, _ in folds]))
    return np.vstack([task.result() for _, task in folds])[order]
