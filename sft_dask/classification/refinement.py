"""The default classifier: base learners stacked on the pairs, then self-trained on the target."""

from __future__ import annotations

from functools import partial

import numpy as np

from sft_dask.classification.base_learners.inputs import Classes, MappedVectors
from sft_dask.classification.base_learners.registry import base_learners
from sft_dask.classification.heads import STEP_VALUES, KernelHead, Trained
from sft_dask.classification.refinement_steps import Refinement
from sft_dask.classification.self_training import Smoothers, guess
from sft_dask.classification.source_classifier import PseudoLabels, distinct_scalings
from sft_dask.classification.supervision import STAGE, Supervision
from sft_dask.execution.passes import fold
from sft_dask.execution.tasks import Task
from sft_dask.io.rows import Rows
from sft_dask.mapping.folds import CrossFittedMap
from sft_dask.numerics.row_blocks import Block
from sft_dask.settings.needs import TARGET_PASSES
from sft_dask.stats.sampling import priorities

SCORED_PER_CLASS, MIN_SCORED = 2000, 50_000
"""More rows than these would make a pass slower and the class means no better."""


class _ClassSums:
    """Soft counts and sums of the scaled rows, over a share of them that does not depend on the chunks."""

    def __init__(self, head: KernelHead, share: float) -> None:
        self.head = head
        self.share, self.counts, self.sums = share, np.zeros(len(head.bias)), np.zeros(head.weights.T.shape)

    def add(self, start: int, *blocks: Block) -> None:
        chosen = np.flatnonzero(priorities(np.arange(start, start + blocks[0].shape[0]), 0) < self.share)
        step = max(64, STEP_VALUES // max(self.sums.shape))
        for first in range(0, len(chosen), step):
            rows = blocks[0][chosen[first : first + step]]
            guesses = guess(self.head.scores(rows))
            self.counts += guesses.sum(axis=0)
            self.sums += guesses.T @ self.head.scale.apply(self.head.features(rows))

    def merge(self, other: _ClassSums) -> None:
        self.counts += other.counts
        self.sums += other.sums


def refine(
    supervision: Supervision,
    smoothers: Task[Smoothers],
    pseudo_labels: PseudoLabels,
    maps: CrossFittedMap,
    unsampled: Rows | None,
    forced: bool,
) -> Trained:
    """`unsampled` is the whole target, if the sample is only a part. `forced` turns the guard off."""
    view, given, classes = supervision.view, supervision.given, _classes(supervision, maps)
    sufficient = view.sufficient
    scalings = max(
        (
            distinct_scalings(side.moments, supervision.scalings)
            for side in (sufficient.source, sufficient.target)
        ),
        key=len,
    )
    given_to_all = sufficient, classes, pseudo_labels, smoothers
    learners = [Task(STAGE, base_learners, *given_to_all, name, name == scalings[0]) for name in scalings]
    begun = Task(
        STAGE, Refinement.begin, smoothers, pseudo_labels, classes.proportions, given, forced, *learners
    )
    whole, folds = Task(STAGE, Refinement.trained, begun), given.folds()
    trials = [
        Task(STAGE, Refinement.scores_without, begun, folds == number)
        for number in np.unique(folds[folds >= 0])
    ]
    # With more sampled rows to a class than features, its mean is already sharp.
    if unsampled is not None and (
        forced or len(sufficient.target_sample.rows) < len(given.classes) * unsampled.n_columns
    ):
        whole = _over_all_rows(whole, unsampled, view.sqrt_target)
    return Task(STAGE, Refinement.finish, whole, view.sqrt_target, *trials).result()


def _over_all_rows(refinement: Task[Refinement], rows: Rows, takes_sqrt: bool) -> Task[Refinement]:
    """Go on with class means from the whole target, for as long as they change the labels."""
    for _ in range(TARGET_PASSES):
        if (head := Task(STAGE, Refinement.unsettled_head, refinement, takes_sqrt).result()) is None:
            break
        share = max(MIN_SCORED, SCORED_PER_CLASS * len(head.bias)) / rows.n_rows
        total = fold(
            [rows], partial(_ClassSums, head, share), "Refining on the target", head.landmarks.nbytes
        )
        refinement = Task(STAGE, Refinement.with_streamed, refinement, total.counts, total.sums)
    return refinement


def _classes(supervision: Supervision, maps: CrossFittedMap) -> Classes:
    if supervision.pair_scores is not None:
        return Classes(supervision.proportions, None, None)
    view, affine = supervision.view, maps.affine
    units = affine.target.divisor * (1 if view.target_slope is None else view.target_slope)
    means = affine.source.apply(supervision.labelled.classes.means)
    of_folds = [(fold.held, fold.sparse(means) * units) for fold in maps.folds]
    mapped = MappedVectors(means @ affine.mapping * units, of_folds)
    return Classes(supervision.proportions, view.labelled, mapped)
