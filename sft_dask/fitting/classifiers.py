"""From the labelled statistics and the map to a classifier of target rows, and the verdict on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.core.row_blocks import Block
from sft_dask.core.scaling import AffineMap
from sft_dask.core.summary import Evidence, Labelled
from sft_dask.fitting import refinement
from sft_dask.fitting.applying import RowMap
from sft_dask.fitting.maps import FittedMap, JudgedMap
from sft_dask.fitting.picture import draw
from sft_dask.fitting.screening import missed_classes
from sft_dask.fitting.settings import ClassifierSettings
from sft_dask.fitting.statistics import LabelledStatistics
from sft_dask.fitting.verdict import SKILLED, Verdict, judge_labels, measure_agreement
from sft_dask.progress import report
from sft_dask.transfer.blending import blend
from sft_dask.transfer.discriminant import mapped_discriminant
from sft_dask.transfer.distillation import MappedMeans, distil, target_space
from sft_dask.transfer.given_classifiers import train_given
from sft_dask.transfer.heads import Head, LinearHead
from sft_dask.transfer.plain_maps import FactoredMap
from sft_dask.transfer.self_training import SelfTraining
from sft_dask.transfer.space import combine
from sft_dask.transfer.teacher import SCALINGS, teach
from sft_dask.transfer.validation import with_few_pairs

MOST_CLASSES = 500
"""Past this the blends, which hold several scores for each row and class, outgrow the driver."""
TRIAL_ROWS = 1000
"""Labelled rows on which the user's classifier is retrained for each fold of the verdict."""
STAGE = "Training the classifier"


@dataclass(frozen=True)
class _Labeller:
    head: Head
    classes: np.ndarray

    def __call__(self, block: Block) -> np.ndarray:
        return self.classes[self.head.codes(block)]


@dataclass(frozen=True)
class FittedClassifier:
    """`verdict` is None if no pairs were held out."""

    settings: ClassifierSettings
    map: FittedMap
    classes: np.ndarray
    head: Head
    verdict: Verdict | None = None

    def label_map(self) -> RowMap:
        return RowMap(_Labeller(self.head, self.classes), (), self.classes.dtype, "Predicting")

    def probability_map(self) -> RowMap:
        return RowMap(self.head.probabilities, self.classes.shape, np.dtype(np.float64), "Predicting")


def fit_classifier(
    statistics: LabelledStatistics, judged: JudgedMap, settings: ClassifierSettings
) -> FittedClassifier:
    """Train the classifier of target rows, and judge it on the folds of the map."""
    labelled, classes = statistics.labelled, statistics.labelled.classes.labels
    if judged.folds and len(classes) <= MOST_CLASSES:
        head, verdict = _taught(statistics, judged, settings)
    else:
        head, verdict = plain_classifier(statistics, judged.map, settings).head, judged.verdict
    if len(classes) > MOST_CLASSES:
        text = (
            f"There are {len(classes):,} classes. Over {MOST_CLASSES}, labels are neither refined nor checked"
        )
        verdict = replace(verdict, warnings=(*verdict.warnings, text))
    picture = draw(statistics.evidence, judged.map.affine, labelled, head.codes)
    return FittedClassifier(settings, replace(judged.map, picture=picture), classes, head, verdict)


def plain_classifier(
    statistics: LabelledStatistics, fitted: FittedMap, settings: ClassifierSettings
) -> FittedClassifier:
    """The paper's method, with no verdict: a classifier of the mapped source rows."""
    labelled, affine = statistics.labelled, fitted.affine
    head = _mapped_head(
        labelled, affine, FactoredMap(affine.mapping), settings.classifier, settings.map.random_state
    )
    return FittedClassifier(settings, fitted, labelled.classes.labels, head)


def _taught(
    statistics: LabelledStatistics, judged: JudgedMap, settings: ClassifierSettings
) -> tuple[Head, Verdict]:
    """Let a source classifier label the pairs, which then teach and test the target's."""
    evidence, labelled = with_few_pairs(statistics.evidence), statistics.labelled
    affine, verdict, seed = judged.map.affine, judged.verdict, settings.map.random_state

    def held_out_codes(kind: str, classifier: Any = None) -> np.ndarray:
        codes = np.zeros(len(evidence.pairs.target), int)
        rows = labelled if classifier is None else labelled.thinned(TRIAL_ROWS)
        for fold in judged.folds:
            head = _mapped_head(rows, affine, getattr(fold, kind), classifier, seed)
            codes[fold.held] = head.codes(evidence.pairs.target[fold.held])
        return codes

    report(STAGE, 0, 1)
    # Scalings that treat all features alike differ by one factor, which the classifiers ignore.
    scalings = {"auto": SCALINGS, "standard": ("standard",)}.get(settings.map.scaling, ("global",))
    lesson = teach(labelled, evidence.pairs.source, scalings)
    missed, doubts = missed_classes(
        lesson.probabilities.argmax(axis=1), labelled.classes, statistics.screening.coverage
    )
    # A source classifier that guesses, or is shown rows unlike its own, cannot say what the pairs miss.
    if lesson.skill >= SKILLED and verdict.unchecked < 1:
        verdict = replace(verdict.doubting(doubts), missed_classes=missed)
    if settings.refines:
        means, divisor = affine.source.apply(labelled.classes.means), affine.target.divisor
        of_folds = [(fold.held, fold.sparse(means) * divisor) for fold in judged.folds]
        mapped, forced = MappedMeans(means @ affine.mapping * divisor, of_folds), settings.refine != "auto"
        head, found, kept = _refined(statistics, evidence, lesson.probabilities, mapped, scalings, forced)
        verdict = replace(verdict, refinement=kept)
        if settings.classifier is not None:
            head = _retrained(head, evidence, labelled, affine, settings)
            found = head.codes(evidence.pairs.target)
    else:
        head = plain_classifier(statistics, judged.map, settings).head
        found = held_out_codes("sparse", settings.classifier)
    plain = held_out_codes("ridge"), held_out_codes("procrustes")
    report(STAGE, 1, 1)
    agreement = measure_agreement(lesson.probabilities.argmax(axis=1), found, lesson.accuracy, *plain)
    return head, judge_labels(verdict, agreement, lesson.skill)


def _refined(
    statistics: LabelledStatistics,
    evidence: Evidence,
    labels: np.ndarray,
    mapped: MappedMeans | None,
    scalings: tuple[str, ...],
    forced: bool,
) -> tuple[Head, np.ndarray, float | None]:
    """Return the head, its held-out codes for the pairs, and the share of self-training in it."""
    classes, target = statistics.labelled.classes, evidence.target
    space = target_space(evidence, labels, scalings)
    member, kept = distil(evidence, classes, space, labels, mapped, scalings), None
    report(STAGE, 1, 2)
    if target.sample is not None and space.n_target >= 2 * len(classes.counts):
        training = SelfTraining(member, space, target, labels, classes.counts / classes.counts.sum())
        unsampled = statistics.target_rows if len(target.sample.rows) < target.moments.count else None
        member, kept = refinement.refine(training, unsampled, forced)
    member = combine(blend([member.held_out], labels), [member])
    return refinement.as_head(space, member), member.held_out.argmax(axis=1), kept


def _mapped_head(
    labelled: Labelled, affine: AffineMap, mapping: FactoredMap, classifier: Any, seed: int
) -> Head:
    """Train on the labelled rows as `mapping` moves them between the scaled spaces of `affine`."""
    if classifier is None:
        return LinearHead(affine.target, *mapped_discriminant(labelled, affine.source, mapping))
    mapped = mapping(affine.source.apply(labelled.rows))
    return train_given(classifier, mapped, labelled.labels, affine.target, seed)


def _retrained(
    guide: Head, evidence: Evidence, labelled: Labelled, affine: AffineMap, settings: ClassifierSettings
) -> Head:
    """Train the user's classifier on target rows that `guide` labels, and mapped rows of classes it skips."""
    rows = evidence.target_sample.rows
    labels, source = labelled.classes.labels[guide.codes(rows)], labelled.thinned(TRIAL_ROWS)
    missing = ~np.isin(source.labels, labels)
    scaled = affine.target.apply(np.vstack([rows, affine(source.rows[missing])]))
    labels = np.concatenate([labels, source.labels[missing]])
    return train_given(settings.classifier, scaled, labels, affine.target, settings.map.random_state)
