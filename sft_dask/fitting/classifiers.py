"""From the labelled statistics and the map to a classifier of target rows, and the verdict on it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sft_dask.fitting.confidence import with_confidence
from sft_dask.fitting.labelling import FittedClassifier
from sft_dask.fitting.mapped_heads import MappedTraining
from sft_dask.fitting.maps import FittedMap, JudgedMap
from sft_dask.fitting.picture import draw
from sft_dask.fitting.refinement import refine
from sft_dask.fitting.screening import missed_classes
from sft_dask.fitting.settings import ClassifierSettings
from sft_dask.fitting.statistics import LabelledStatistics, Statistics
from sft_dask.fitting.teaching import MOST_CLASSES, STAGE, Teaching
from sft_dask.fitting.verdict import SKILLED, Verdict, judge_labels, measure_agreement
from sft_dask.parallel.tasks import Task
from sft_dask.progress import report
from sft_dask.transfer.calibration import Calibration
from sft_dask.transfer.familiarity import fit_familiarity
from sft_dask.transfer.heads import Head, Trained
from sft_dask.transfer.kernels import spread
from sft_dask.transfer.target_labels import TargetLabels
from sft_dask.transfer.teacher import Lesson
from sft_dask.transfer.validation import with_few_pairs

JUDGED_ROWS = 2000
"""Rows on which a classifier of the mapped rows is calibrated, and from which familiarity is set."""


def fit_classifier(
    statistics: Statistics, teaching: Teaching, judged: JudgedMap, settings: ClassifierSettings
) -> FittedClassifier:
    """Train the classifier of target rows, and judge it on the folds of the map."""
    judged = replace(judged, verdict=judged.verdict.doubting(teaching.doubts))
    given, affine, verdict, calibration = teaching.given, judged.map.affine, judged.verdict, None
    training = MappedTraining(
        teaching.as_given, given, affine, settings.classifier, settings.map.random_state
    )
    report(STAGE, 0, 1)
    sample, pairs = statistics.evidence.target_sample.rows, statistics.evidence.pairs
    familiarity = Task(
        STAGE, fit_familiarity, teaching.labelled.thinned(JUDGED_ROWS), given, affine, sample, pairs
    )
    if teaching.lesson is None or not judged.folds:
        head = training.head()
    else:
        head, verdict, calibration = _taught(
            statistics, teaching, teaching.lesson.result(), training, judged, settings
        )
    if (count := len(given.classes)) > MOST_CLASSES:
        text = f"There are {count:,} classes. Over {MOST_CLASSES}, labels are neither refined nor checked"
        verdict = replace(verdict, warnings=(*verdict.warnings, text))
    picture = draw(statistics.evidence, affine, teaching.labelled, head.codes)
    picture = replace(picture, source_codes=given.source_places[picture.source_codes])
    fitted = replace(judged.map, picture=picture)
    result = FittedClassifier(
        settings, fitted, given.classes, head, verdict, calibration, familiarity.result()
    )
    report(STAGE, 1, 1)
    return result


def plain_classifier(
    statistics: LabelledStatistics, fitted: FittedMap, settings: ClassifierSettings
) -> FittedClassifier:
    """The paper's method, with no verdict: a classifier of the mapped source rows."""
    labelled = statistics.labelled
    given = TargetLabels.none(labelled.classes.labels, fitted.affine.mapping.shape[1])
    training = MappedTraining(labelled, given, fitted.affine, settings.classifier, settings.map.random_state)
    return FittedClassifier(settings, fitted, given.classes, training.head())


def _taught(
    statistics: Statistics,
    teaching: Teaching,
    lesson: Lesson,
    training: MappedTraining,
    judged: JudgedMap,
    settings: ClassifierSettings,
) -> tuple[Head, Verdict, Calibration]:
    """The source classifier has labelled the pairs, which now teach and test the target's."""
    given, verdict = teaching.given, judged.verdict
    paired, sample = with_few_pairs(statistics.evidence).pairs.target, statistics.evidence.target_sample.rows
    without_labels = replace(
        training, classifier=None, given=TargetLabels.none(teaching.labelled.classes.labels, paired.shape[1])
    )
    plain = [_fold_scores(without_labels, teaching, judged, kind, paired) for kind in ("ridge", "procrustes")]
    probe = sample[spread(len(sample), JUDGED_ROWS)]
    checked = (given.folds() >= 0) & (not statistics.screening.unlike_labels)
    if teaching.students is None:
        folds, head = _fold_scores(training, teaching, judged, "sparse", paired), training.head()
        trained = Trained(head, head.scores(probe), _gathered(folds), _gathered(folds))
    else:
        whole = statistics.target_rows if len(sample) < statistics.evidence.target.moments.count else None
        trained = refine(teaching, teaching.students, lesson, judged, whole, settings.refine != "auto")
        if settings.classifier is not None:
            head, checked = training.head_of_guesses(sample, trained.head.codes(sample)), checked & False
            held_out = head.scores(np.vstack([paired, given.rows]))
            trained = replace(trained, head=head, on_target=head.scores(probe), held_out=held_out)

    expected = lesson.probabilities.argmax(axis=1)
    missed, doubts = missed_classes(expected, teaching.labelled.classes, statistics.screening.coverage)
    skill = lesson.check.skill if lesson.check else np.inf
    # A source classifier that guesses, or is shown rows unlike its own, cannot say what the pairs miss.
    if skill >= SKILLED and verdict.unchecked < 1:
        verdict = replace(verdict.doubting(doubts), missed_classes=missed)
    places, found = given.source_places, trained.held_out[: len(paired)].argmax(axis=1)
    ridge, procrustes = (places[_gathered(scores).argmax(axis=1)] for scores in plain)
    source_accuracy = lesson.check.accuracy if lesson.check else None
    agreement = measure_agreement(places[expected], found, source_accuracy, ridge, procrustes)
    verdict = judge_labels(replace(verdict, refinement=trained.kept), agreement, skill)
    return trained.head, *with_confidence(verdict, trained, lesson, given, checked)


def _fold_scores(
    training: MappedTraining, teaching: Teaching, judged: JudgedMap, kind: str, paired: np.ndarray
) -> list[tuple[np.ndarray, Task[np.ndarray]]]:
    """Score each pair and labelled target row by a classifier that is trained without it, by a fold's map."""
    given, tasks = training.given, []
    folds, rows = given.folds(len(judged.folds)), np.vstack([paired, given.rows])
    for number, fold in enumerate(judged.folds):
        trial = replace(training, labelled=teaching.labelled_without(fold.held)).without(folds == number)
        held = np.concatenate([fold.held, len(paired) + np.flatnonzero(folds.clip(0) == number)])
        tasks.append((held, Task(STAGE, trial.scores, getattr(fold, kind), rows[held])))
    return tasks


def _gathered(folds: list[tuple[np.ndarray, Task[np.ndarray]]]) -> np.ndarray:
    order = np.argsort(np.concatenate([held for held, _ in folds]))
    return np.vstack([task.result() for _, task in folds])[order]
