"""What a classifier's fit learns without the map. It begins first, so that workers do both side by side."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sft_dask.core.summary import Labelled
from sft_dask.errors import InputError
from sft_dask.fitting.folds import LEAST_PAIRS
from sft_dask.fitting.repeated_labels import repeated_target_labels
from sft_dask.fitting.screening import Doubt
from sft_dask.fitting.settings import ClassifierSettings
from sft_dask.fitting.source_models import as_model_input, doubts_of_input, model_classes
from sft_dask.fitting.statistics import Statistics
from sft_dask.parallel.tasks import Task
from sft_dask.storage.labels import as_seen
from sft_dask.transfer.given_classifiers import ranking_scores
from sft_dask.transfer.given_teacher import as_labelled, given_lesson, smoothed_proportions, tempered
from sft_dask.transfer.roots import View, with_rooted_source, with_rooted_target
from sft_dask.transfer.self_training import Students, prepare_students
from sft_dask.transfer.space import unseen_rows
from sft_dask.transfer.target_labels import TargetLabels
from sft_dask.transfer.teacher import SCALINGS, Lesson, Teacher
from sft_dask.transfer.validation import with_few_pairs

MOST_CLASSES = 500
"""Past this the blends, which hold several scores for each row and class, outgrow the driver."""
MOST_TARGET_LABELS = 2000
ROWS_PER_CLASS = 3
"""With fewer unpaired source rows for a `source_model` to label, the pairs' source halves join them."""
STAGE = "Training the classifier"


@dataclass(frozen=True)
class Teaching:
    """`lesson` is None if the pairs are too few or the classes too many, and `students` unless refining.

    `labelled` has one copy of each row. A classifier of the mapped rows trains on them `as_given`, since
    users repeat rows to weigh them. `pair_scores` are a `source_model`'s, if `labelled` is only the pairs
    as it labels them.
    """

    labelled: Labelled
    as_given: Labelled
    proportions: np.ndarray
    given: TargetLabels
    view: View
    scalings: tuple[str, ...]
    lesson: Task[Lesson] | None
    students: Task[Students] | None
    pair_scores: np.ndarray | None
    doubts: list[Doubt]

    def labelled_without(self, held: np.ndarray) -> Labelled:
        """Return the labelled source rows of a fold, which must not hold the pairs that it is judged on."""
        if self.pair_scores is None:
            return self.as_given
        rows, scores = (
            np.delete(a, held, axis=0) for a in (self.view.evidence.pairs.source, self.pair_scores)
        )
        return as_labelled(rows, scores, self.labelled.classes.labels)


def begin_teaching(statistics: Statistics, settings: ClassifierSettings) -> Teaching:
    evidence, pair_scores = with_few_pairs(statistics.evidence), None
    # Scalings that treat all features alike differ by one factor, which the classifiers ignore.
    scalings = {"auto": SCALINGS, "standard": ("standard",)}.get(settings.map.scaling, ("global",))
    if settings.source_model is None:
        known = statistics.with_labels()
        labelled, as_given, doubts = known.distinct, known.labelled, []
        proportions = labelled.classes.counts / labelled.classes.counts.sum()
    else:
        count, sample = len(evidence.pairs.source), evidence.source.sample
        rows = np.vstack([evidence.pairs.source, unseen_rows(sample, evidence.pairs.source)])
        classes, scores = _ask_source_model(settings, rows, statistics.source.feature_names)
        if len(rows) - count >= ROWS_PER_CLASS * len(classes):
            labelled = as_labelled(rows[count:], scores[count:], classes)
        else:
            labelled, pair_scores = as_labelled(rows[:count], scores[:count], classes), scores[:count]
        as_given, proportions = labelled, smoothed_proportions(labelled.classes.counts)
        doubts = doubts_of_input(settings.source_model, rows, statistics.source.feature_names)
    given = _target_labels(statistics, labelled.classes.labels)
    doubts += _respelt_classes(given)

    view, lesson, students = View(evidence, labelled), None, None
    if evidence.pairs.count >= LEAST_PAIRS and len(given.classes) <= MOST_CLASSES:
        automatic = settings.map.scaling == "auto"
        if settings.source_model is None:
            view = with_rooted_source(view) if automatic else view
            teacher = Teacher.of(view.labelled, view.evidence.pairs.source, scalings)
            lesson = Task(STAGE, teacher.lesson, *(Task(STAGE, part) for part in teacher.parts()))
        else:
            lesson = Task(STAGE, given_lesson, rows, scores, count, evidence.source.moments, scalings)
        if settings.refines:
            view = with_rooted_target(view) if automatic else view
            target, pairs = view.evidence.target, view.evidence.pairs.target
            students = Task(
                STAGE, prepare_students, target, pairs, view.of_target(given.rows), lesson, scalings
            )
    return Teaching(
        labelled, as_given, proportions, given, view, scalings, lesson, students, pair_scores, doubts
    )


def _ask_source_model(
    settings: ClassifierSettings, rows: np.ndarray, names: tuple[str, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return its classes, sorted, and its scores of `rows` for each."""
    model = settings.source_model
    classes = model_classes(model)
    scores = ranking_scores(model, as_model_input(model, rows, names), classes)
    if scores.shape != (len(rows), len(classes)) or not np.isfinite(scores).all():
        raise InputError(
            f"source_model must give each row a finite score for each of its {len(classes)} classes"
        )
    return np.sort(classes), tempered(scores[:, np.argsort(classes)])


def _target_labels(statistics: Statistics, source_classes: np.ndarray) -> TargetLabels:
    summary = statistics.labelled_target
    if summary is None or summary.classes is None or summary.sample is None or summary.sample.labels is None:
        return TargetLabels.none(source_classes, statistics.evidence.pairs.target.shape[1])
    found = summary.classes.labels
    if (found.dtype.kind == "U") != (source_classes.dtype.kind == "U"):
        kinds = ("numbers", "text") if found.dtype.kind == "U" else ("text", "numbers")
        raise InputError(f"the source's classes are {kinds[0]}, but the target's labels are {kinds[1]}")
    if found.dtype.kind != "U" and (found.astype(source_classes.dtype) == found).all():
        found = found.astype(source_classes.dtype)
    classes = np.union1d(source_classes, found)
    kept = Labelled(summary.moments, summary.classes, summary.sample.rows, summary.sample.labels)
    kept = kept.thinned(MOST_TARGET_LABELS)
    repeated = repeated_target_labels(kept.rows, kept.labels, statistics.beside_labelled_target())
    rows, labels = kept.rows[~repeated], kept.labels[~repeated]
    return TargetLabels(
        classes, ~np.isin(classes, source_classes), rows.astype(np.float64), np.searchsorted(classes, labels)
    )


def _respelt_classes(given: TargetLabels) -> list[Doubt]:
    """Name a new class that is one of the source's in another spelling."""
    if given.classes.dtype.kind != "U":
        return []
    known = {as_seen(label): label for label in given.classes[~given.new].tolist()}
    twins = [(new, known[as_seen(new)]) for new in given.classes[given.new].tolist() if as_seen(new) in known]
    return [
        Doubt(
            f"The target's label {new!a} differs from the source's class {old!a} only in case or spaces, "
            "or in invisible characters. It is taken for a new class. If it is none, spell all labels alike",
            len(twins) / len(known),
        )
        for new, old in twins[:1]
    ]
