"""What a classifier's fit learns without the map. It begins first, so that workers do both side by side."""

from dataclasses import dataclass

import numpy as np

from sft_dask.checks.duplicate_labels import repeated_target_labels
from sft_dask.checks.findings import Finding
from sft_dask.checks.source_models import as_model_input, check_model_input, model_classes
from sft_dask.classification.feature_space import unseen_rows
from sft_dask.classification.novelty import Novelty, find_novelty
from sft_dask.classification.self_training import Smoothers, prepare_smoothers
from sft_dask.classification.source_classifier import (
    MAX_REFINED_CLASSES,
    SCALINGS,
    PseudoLabels,
    SourceClassifier,
)
from sft_dask.classification.sqrt_transform import View, with_sqrt_source, with_sqrt_target
from sft_dask.classification.target_labels import TargetLabels
from sft_dask.classification.user_classifiers import ranking_scores
from sft_dask.classification.user_source_model import (
    as_labelled,
    smoothed_proportions,
    tempered,
    user_pseudo_labels,
)
from sft_dask.errors import InputError
from sft_dask.execution.tasks import Task
from sft_dask.inputs.statistics import Statistics
from sft_dask.io.labels import as_seen
from sft_dask.mapping.folds import MIN_PAIRS
from sft_dask.settings.fit import ClassifierSettings
from sft_dask.stats.summary import Labelled, with_few_pairs

MAX_TARGET_LABELS = 2000
ROWS_PER_CLASS = 3
"""With fewer unpaired source rows for a `source_model` to label, the pairs' source halves join them."""
STAGE = "Training the classifier"


@dataclass(frozen=True)
class Supervision:
    """`pseudo_labels` is None with too few pairs, and `smoothers` unless refining.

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
    pseudo_labels: Task[PseudoLabels] | None
    smoothers: Task[Smoothers] | None
    novelty: Task[Novelty | None] | None
    pair_scores: np.ndarray | None
    findings: list[Finding]

    def labelled_without(self, held: np.ndarray) -> Labelled:
        """Return the labelled source rows of a fold, which must not hold the pairs that it is judged on."""
        if self.pair_scores is None:
            return self.as_given
        rows, scores = (
            np.delete(a, held, axis=0) for a in (self.view.sufficient.pairs.source, self.pair_scores)
        )
        return as_labelled(rows, scores, self.labelled.classes.labels)


def begin_supervision(statistics: Statistics, settings: ClassifierSettings) -> Supervision:
    sufficient, pair_scores = with_few_pairs(statistics.sufficient), None
    # Scalings that treat all features alike differ by one factor, which the classifiers ignore.
    scalings = {"auto": SCALINGS, "standard": ("standard",)}.get(settings.map.scaling, ("global",))
    if settings.source_model is None:
        known = statistics.with_labels()
        labelled, as_given, findings = known.distinct, known.labelled, []
        proportions = labelled.classes.counts / labelled.classes.counts.sum()
    else:
        count, sample = len(sufficient.pairs.source), sufficient.source.sample
        rows = np.vstack([sufficient.pairs.source, unseen_rows(sample, sufficient.pairs.source)])
        classes, scores = _ask_source_model(settings, rows, statistics.source.feature_names)
        if len(rows) - count >= ROWS_PER_CLASS * len(classes):
            labelled = as_labelled(rows[count:], scores[count:], classes)
        else:
            labelled, pair_scores = as_labelled(rows[:count], scores[:count], classes), scores[:count]
        as_given, proportions = labelled, smoothed_proportions(labelled.classes.counts)
        findings = check_model_input(settings.source_model, rows, statistics.source.feature_names)
    given = _target_labels(statistics, labelled.classes.labels)
    findings += _respelt_classes(given)

    view, pseudo_labels, smoothers, novelty = View(sufficient, labelled), None, None, None
    if sufficient.pairs.count >= MIN_PAIRS:
        automatic = settings.map.scaling == "auto"
        if settings.source_model is None:
            view = with_sqrt_source(view) if automatic else view
            classifier = SourceClassifier.of(view.labelled, view.sufficient.pairs.source, scalings)
            pseudo_labels = Task(
                STAGE, classifier.pseudo_labels, *(Task(STAGE, part) for part in classifier.parts())
            )
            if not given.new.any():  # the source would call the labelled target's new classes unknown
                corrected = statistics.source.preparation.moved_pairs
                novelty = Task(STAGE, find_novelty, view.labelled, view.sufficient.pairs.source, corrected)
        else:
            pseudo_labels = Task(
                STAGE, user_pseudo_labels, rows, scores, count, sufficient.source.moments, scalings
            )
        if settings.refines and len(given.classes) <= MAX_REFINED_CLASSES:
            view = with_sqrt_target(view) if automatic else view
            target, pairs = view.sufficient.target, view.sufficient.pairs.target
            smoothers = Task(
                STAGE, prepare_smoothers, target, pairs, view.of_target(given.rows), pseudo_labels, scalings
            )
    return Supervision(
        labelled,
        as_given,
        proportions,
        given,
        view,
        scalings,
        pseudo_labels,
        smoothers,
        novelty,
        pair_scores,
        findings,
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
        return TargetLabels.none(source_classes, statistics.sufficient.pairs.target.shape[1])
    found = summary.classes.labels
    if (found.dtype.kind == "U") != (source_classes.dtype.kind == "U"):
        kinds = ("numbers", "text") if found.dtype.kind == "U" else ("text", "numbers")
        raise InputError(f"the source's classes are {kinds[0]}, but the target's labels are {kinds[1]}")
    if found.dtype.kind != "U" and (found.astype(source_classes.dtype) == found).all():
        found = found.astype(source_classes.dtype)
    classes = np.union1d(source_classes, found)
    kept = Labelled(summary.moments, summary.classes, summary.sample.rows, summary.sample.labels)
    kept = kept.thinned(MAX_TARGET_LABELS)
    repeated = repeated_target_labels(kept.rows, kept.labels, statistics.beside_labelled_target())
    rows, labels = kept.rows[~repeated], kept.labels[~repeated]
    return TargetLabels(
        classes, ~np.isin(classes, source_classes), rows.astype(np.float64), np.searchsorted(classes, labels)
    )


def _respelt_classes(given: TargetLabels) -> list[Finding]:
    """Name a new class that is one of the source's in another spelling."""
    if given.classes.dtype.kind != "U":
        return []
    known = {as_seen(label): label for label in given.classes[~given.new].tolist()}
    twins = [(new, known[as_seen(new)]) for new in given.classes[given.new].tolist() if as_seen(new) in known]
    return [
        Finding(
            f"The target's label {new!a} differs from the source's class {old!a} only in case or spaces, "
            "or in invisible characters. Spell all labels alike",
            len(twins) / len(known),
            fatal=True,
        )
        for new, old in twins[:1]
    ]
