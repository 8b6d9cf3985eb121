"""From a study to a classifier of target rows, and the verdict on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.core.sampling import Sample, Sampler
from sft_dask.core.summary import Evidence, Summary
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.fitting import refinement
from sft_dask.fitting.folds import LEAST_PAIRS, hold_out
from sft_dask.fitting.selection import Choice
from sft_dask.fitting.statistics import Needs, Study
from sft_dask.fitting.verdict import Verdict, judge_labels, judge_map, measure_agreement
from sft_dask.progress import report
from sft_dask.transfer.blending import blend
from sft_dask.transfer.discriminant import mapped_discriminant
from sft_dask.transfer.distillation import MappedMeans, distil, target_space
from sft_dask.transfer.given_classifiers import fit_external, train_external
from sft_dask.transfer.heads import Head, LinearHead
from sft_dask.transfer.self_training import SelfTraining
from sft_dask.transfer.space import combine
from sft_dask.transfer.teacher import SCALINGS, teach
from sft_dask.transfer.validation import with_few_pairs

MOST_CLASSES = 500
"""Past this the blends, which hold several scores for each row and class, outgrow the driver."""
TEACHING_ROWS = 3000
TRIAL_ROWS = 1000
"""Labelled rows on which the user's classifier is retrained for each fold of the verdict."""
STAGE = "Training the classifier"


@dataclass(frozen=True)
class Transfer:
    head: Head
    verdict: Verdict | None = None


def needs(classifier: Any, refine: Any) -> Needs:
    passes = int(_refines(classifier, refine))
    return Needs(samples=True, training_rows=classifier is not None, target_passes=passes)


def fit_transfer(
    study: Study,
    transformer: SparseFeatureTransformer,
    classifier: Any,
    refine: Any,
    choice: Choice | None = None,
    start: np.ndarray | None = None,
) -> Transfer:
    """Fit `transformer` in place, train the classifier of target rows, and judge both."""
    choice = transformer._solve(study, choice, start)
    evidence = with_few_pairs(study.evidence)
    labelled, pairs = evidence.labelled, evidence.pairs
    assert labelled is not None and labelled.classes is not None
    refines = _refines(classifier, refine)
    if pairs.count < LEAST_PAIRS or len(labelled.classes.labels) > MOST_CLASSES:
        return _without_teacher(evidence, transformer, classifier, choice)

    affine, class_means = transformer._affine(), labelled.classes.means
    found, fold_means = np.zeros(len(pairs.source), int), []

    def on_fold(fold: np.ndarray, mapping: np.ndarray) -> None:
        fold_means.append((fold, replace(affine, mapping=mapping)(class_means) - affine.target.offset))
        if not refines:
            found[fold] = _trial_head(evidence, transformer, classifier, mapping).codes(pairs.target[fold])

    plain_codes = {name: found.copy() for name in ("ridge", "procrustes")}

    def on_baseline(name: str, fold: np.ndarray, mapping: np.ndarray) -> None:
        plain_codes[name][fold] = _trial_head(evidence, transformer, None, mapping).codes(pairs.target[fold])

    held = hold_out(evidence, vars(choice), transformer.get_params(deep=False), on_fold, on_baseline)
    transformer.verdict_ = verdict = judge_map(pairs.count, held, len(class_means))
    del held

    report(STAGE, 0, 1)
    # Scalings that treat all features alike differ by one factor, which the classifiers ignore.
    scalings = {"auto": SCALINGS, "standard": ("standard",)}.get(transformer.scaling, ("global",))
    lesson = teach(replace(labelled, sample=_thinned(labelled, TEACHING_ROWS)), pairs.source, scalings)
    if refines:
        mapped = MappedMeans(affine(class_means) - affine.target.offset, fold_means)
        head, found, kept = _refined(
            study, evidence, lesson.probabilities, mapped, scalings, refine != "auto"
        )
        verdict = replace(verdict, refinement=kept)
        if classifier is not None:
            head = _retrained(head, evidence, transformer, classifier)
            found = head.codes(pairs.target)
    else:
        head = _plain_head(evidence, transformer, classifier)
    report(STAGE, 1, 1)
    agreement = measure_agreement(lesson.probabilities.argmax(axis=1), found, lesson.accuracy, **plain_codes)
    return Transfer(head, judge_labels(verdict, agreement, lesson.skill))


def _without_teacher(
    evidence: Evidence, transformer: SparseFeatureTransformer, classifier: Any, choice: Choice
) -> Transfer:
    assert evidence.labelled is not None and evidence.labelled.classes is not None
    count, n_classes = evidence.pairs.count, len(evidence.labelled.classes.labels)
    parameters = transformer.get_params(deep=False)
    held = hold_out(evidence, vars(choice), parameters) if count >= LEAST_PAIRS else None
    transformer.verdict_ = verdict = judge_map(count, held, n_classes)
    if n_classes > MOST_CLASSES:
        text = f"There are {n_classes:,} classes. Over {MOST_CLASSES}, labels are neither refined nor checked"
        verdict = replace(verdict, warnings=(*verdict.warnings, text))
    return Transfer(_plain_head(evidence, transformer, classifier), verdict)


def _refines(classifier: Any, refine: Any) -> bool:
    return classifier is None if refine == "auto" else bool(refine)


def _refined(
    study: Study,
    evidence: Evidence,
    labels: np.ndarray,
    mapped: MappedMeans,
    scalings: tuple[str, ...],
    forced: bool,
) -> tuple[Head, np.ndarray, float | None]:
    """Return the head, its held-out codes for the pairs, and the share of self-training in it."""
    assert evidence.labelled is not None and evidence.labelled.classes is not None
    counts, target = evidence.labelled.classes.counts, evidence.target
    space = target_space(evidence, labels, scalings)
    member, kept = distil(evidence, space, labels, mapped, scalings), None
    report(STAGE, 1, 2)
    if target.sample is not None and space.n_target >= 2 * len(counts):
        training = SelfTraining(member, space, target, labels, counts / counts.sum())
        unsampled = study.target_rows if len(target.sample.rows) < target.moments.count else None
        member, kept = refinement.refine(training, unsampled, forced)
    member = combine(blend([member.held_out], labels), [member])
    return refinement.as_head(space, member), member.held_out.argmax(axis=1), kept


def _plain_head(evidence: Evidence, transformer: SparseFeatureTransformer, classifier: Any) -> Head:
    """The paper's method: a classifier of the mapped source rows."""
    assert evidence.labelled is not None
    if classifier is None:
        return _trial_head(evidence, transformer, None, transformer.mapping_)
    return fit_external(classifier, evidence.labelled, transformer._affine(), transformer.random_state)


def _trial_head(
    evidence: Evidence, transformer: SparseFeatureTransformer, classifier: Any, mapping: np.ndarray
) -> Head:
    affine, labelled = transformer._affine(), evidence.labelled
    assert labelled is not None
    if classifier is None:
        return LinearHead(affine.target, *mapped_discriminant(labelled, affine.source, mapping))
    sample = _thinned(labelled, TRIAL_ROWS)
    assert sample.labels is not None
    mapped = affine.source.apply(sample.rows) @ mapping
    return train_external(classifier, mapped, sample.labels, affine.target, transformer.random_state)


def _retrained(
    guide: Head, evidence: Evidence, transformer: SparseFeatureTransformer, classifier: Any
) -> Head:
    """Train the user's classifier on target rows that `guide` labels, and mapped rows of classes it skips."""
    affine, labelled, target = transformer._affine(), evidence.labelled, evidence.target.sample
    assert labelled is not None and labelled.classes is not None
    rows = evidence.pairs.target if target is None else target.rows
    labels, source = labelled.classes.labels[guide.codes(rows)], _thinned(labelled, TRIAL_ROWS)
    assert source.labels is not None
    missing = ~np.isin(source.labels, labels)
    scaled = affine.target.apply(np.vstack([rows, affine(source.rows[missing])]))
    labels = np.concatenate([labels, source.labels[missing]])
    return train_external(classifier, scaled, labels, affine.target, transformer.random_state)


def _thinned(labelled: Summary, size: int) -> Sample:
    """Return a stratified sample of about `size` rows, in which every class appears."""
    sample = labelled.sample
    assert sample is not None and sample.labels is not None
    if len(sample.rows) <= size:
        return sample
    sampler = Sampler(size, len(sample.rows))
    sampler.add(0, sample.rows, sample.labels)
    return sampler.finish(np.unique(sample.labels, return_counts=True)[1])
