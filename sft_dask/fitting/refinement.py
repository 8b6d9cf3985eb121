"""Refine a classifier on the unlabelled target: on its sample, and then in one pass over all its rows."""

from __future__ import annotations

from functools import partial

import numpy as np

from sft_dask.core.sampling import priorities
from sft_dask.parallel.passes import fold
from sft_dask.storage.rows import Block, Rows, dense
from sft_dask.transfer.heads import STEP_VALUES, KernelHead
from sft_dask.transfer.self_training import SelfTraining, guess
from sft_dask.transfer.space import Member, Space, combine

SCORED_PER_CLASS, LEAST_SCORED = 2000, 50_000
"""More rows than these would make the pass slower and the class means no better."""


class _ClassSums:
    """Soft counts and sums of the scaled rows, over a share of them that does not depend on the chunks."""

    def __init__(self, head: KernelHead, share: float) -> None:
        self.head = head
        self.share, self.counts, self.sums = share, np.zeros(len(head.bias)), np.zeros(head.weights.T.shape)

    def add(self, start: int, *blocks: Block) -> None:
        chosen = np.flatnonzero(priorities(np.arange(start, start + blocks[0].shape[0]), 0) < self.share)
        step = max(64, STEP_VALUES // max(self.sums.shape))
        for first in range(0, len(chosen), step):
            rows = dense(blocks[0][chosen[first : first + step]])
            guesses = guess(self.head.scores(rows))
            self.counts += guesses.sum(axis=0)
            self.sums += guesses.T @ self.head.scale.apply(rows)

    def merge(self, other: _ClassSums) -> None:
        self.counts += other.counts
        self.sums += other.sums


def as_head(space: Space, member: Member) -> KernelHead:
    landmark_weights = space.kernel.landmark_weights(member.kernel_weights)
    return KernelHead(space.scale, member.weights, member.bias, space.kernel.landmarks, landmark_weights)


def refine(training: SelfTraining, unsampled: Rows | None, forced: bool) -> tuple[Member, float]:
    """Return the refined classifier, and the share of the refinement in it.

    `unsampled` is the whole target, if the sample is only a part. `forced` turns the guard off.
    """
    space, n_classes = training.space, len(training.proportions)
    refined = training.run()
    # With more sampled rows to a class than features, its mean is already sharp.
    if unsampled is not None and (forced or space.n_target < n_classes * unsampled.n_columns):
        share = max(LEAST_SCORED, SCORED_PER_CLASS * n_classes) / unsampled.n_rows
        make = partial(_ClassSums, as_head(space, refined), share)
        total = fold([unsampled], make, "Refining on the target", space.kernel.landmarks.nbytes)
        refined = training.step(refined, (total.counts, total.sums))
    kept = 1.0 if forced else training.share_to_keep(refined)
    return combine([kept, 1 - kept], [refined, training.start]), kept
