"""Beyond the map: a blend that the pairs teach, self-trained on the target's sample and then on all of it."""

from __future__ import annotations

from functools import partial

import numpy as np

from sft_dask.core.row_blocks import Block
from sft_dask.core.sampling import priorities
from sft_dask.fitting.maps import JudgedMap
from sft_dask.fitting.needs import TARGET_PASSES
from sft_dask.fitting.teaching import STAGE, Teaching
from sft_dask.parallel.passes import fold
from sft_dask.parallel.tasks import Task
from sft_dask.storage.rows import Rows
from sft_dask.transfer.distillation import Carried, Classes, linear_members, map_members
from sft_dask.transfer.heads import STEP_VALUES, KernelHead, Trained
from sft_dask.transfer.refining import Refining
from sft_dask.transfer.self_training import Students, guess
from sft_dask.transfer.teacher import Lesson, distinct_scalings

SCORED_PER_CLASS, LEAST_SCORED = 2000, 50_000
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
    teaching: Teaching,
    students: Task[Students],
    lesson: Lesson,
    judged: JudgedMap,
    unsampled: Rows | None,
    forced: bool,
) -> Trained:
    """`unsampled` is the whole target, if the sample is only a part. `forced` turns the guard off."""
    view, given, classes = teaching.view, teaching.given, _classes(teaching, lesson, judged)
    evidence = view.evidence
    scalings = max(
        (distinct_scalings(side.moments, teaching.scalings) for side in (evidence.source, evidence.target)),
        key=len,
    )
    members = [Task(STAGE, linear_members, evidence, classes, lesson, scaling) for scaling in scalings]
    members.append(Task(STAGE, map_members, evidence, classes))
    begun = Task(STAGE, Refining.begin, students, lesson, classes.proportions, given, forced, *members)
    whole, folds = Task(STAGE, Refining.trained, begun), given.folds()
    trials = [
        Task(STAGE, Refining.scores_without, begun, folds == number)
        for number in np.unique(folds[folds >= 0])
    ]
    # With more sampled rows to a class than features, its mean is already sharp.
    if unsampled is not None and (
        forced or len(evidence.target_sample.rows) < len(given.classes) * unsampled.n_columns
    ):
        whole = _over_all_rows(whole, unsampled, view.target_rooted)
    return Task(STAGE, Refining.finish, whole, view.target_rooted, *trials).result()


def _over_all_rows(refining: Task[Refining], rows: Rows, rooted: bool) -> Task[Refining]:
    """Go on with class means from the whole target, for as long as they change the labels."""
    for _ in range(TARGET_PASSES):
        if (head := Task(STAGE, Refining.unsettled_head, refining, rooted).result()) is None:
            break
        share = max(LEAST_SCORED, SCORED_PER_CLASS * len(head.bias)) / rows.n_rows
        total = fold(
            [rows], partial(_ClassSums, head, share), "Refining on the target", head.landmarks.nbytes
        )
        refining = Task(STAGE, Refining.with_streamed, refining, total.counts, total.sums)
    return refining


def _classes(teaching: Teaching, lesson: Lesson, judged: JudgedMap) -> Classes:
    view, affine = teaching.view, judged.map.affine

    def carried(scaled: np.ndarray, units: np.ndarray) -> Carried:
        of_folds = [(fold.held, fold.sparse(scaled) * units) for fold in judged.folds]
        return Carried(scaled @ affine.mapping * units, of_folds)

    mapped_boundaries = None
    if not (view.source_rooted or view.target_rooted):
        boundaries = lesson.boundaries_under(judged.map.choice.scaling)
        weights = boundaries.weights.T * (affine.source.divisor / boundaries.scale.divisor)
        mapped_boundaries = carried(weights, 1 / affine.target.divisor)
    if teaching.pair_scores is not None:
        return Classes(teaching.proportions, None, None, mapped_boundaries)
    units = affine.target.divisor * (1 if view.target_slope is None else view.target_slope)
    mapped_means = carried(affine.source.apply(teaching.labelled.classes.means), units)
    return Classes(teaching.proportions, view.labelled.classes.means, mapped_means, mapped_boundaries)
