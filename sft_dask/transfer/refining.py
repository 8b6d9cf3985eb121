"""The course of a refinement, from the blend to the head. Each step is a pure function, fit to be a task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from sft_dask.transfer.blending import blend
from sft_dask.transfer.distillation import LinearScores, distil
from sft_dask.transfer.heads import KernelHead, Trained
from sft_dask.transfer.self_training import SelfTraining, Students, guess
from sft_dask.transfer.space import Member, combine
from sft_dask.transfer.target_labels import TargetLabels, with_new_classes, with_own_members
from sft_dask.transfer.teacher import Lesson

SETTLED = 0.005
"""The share of the sample whose label a pass over the target must change for another to follow."""


@dataclass(frozen=True)
class Refining:
    """`kept` is None before self-training, and if there are too few rows for it."""

    training: SelfTraining
    given: TargetLabels
    forced: bool
    member: Member
    kept: float | None = None
    settled: bool = False

    @classmethod
    def begin(
        cls,
        students: Students,
        lesson: Lesson,
        proportions: np.ndarray,
        given: TargetLabels,
        forced: bool,
        *linear: Sequence[LinearScores],
    ) -> Refining:
        start = distil(students.space, list(chain(*linear)), lesson.probabilities, proportions)
        return cls(
            SelfTraining(students, start, lesson.probabilities, proportions, given.truth),
            given,
            forced,
            start,
        )

    def trained(self) -> Refining:
        training, given = self.training, self.given
        if given.new.any():
            start = with_new_classes(training, given)
            labels = given.amended(training.labels, guess(start.held_out[: len(training.labels)]))
            proportions = given.widened(training.proportions * (1 - given.new.mean()), 1 / len(given.new))
            training = replace(training, start=start, labels=labels, proportions=proportions)
        if training.students.space.n_target < 2 * len(given.classes):
            return replace(self, training=training, member=training.start)
        member = training.run()
        return replace(
            self,
            training=training,
            member=member,
            kept=1.0 if self.forced else training.share_to_keep(member),
        )

    def scores_without(self, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Train without the labelled target rows that `held` marks, and return the mask and their scores."""
        training = replace(self.training, truth=self.training.truth * ~held[:, None])
        return held, replace(self, training=training).trained().guarded().held_out[len(training.labels) :][
            held
        ]

    def unsettled_head(self, rooted: bool) -> KernelHead | None:
        """Return the head for a pass over the whole target, unless that would change nothing."""
        students, guesses = self.training.students, guess(self.member.on_all_rows())
        if not self.kept or self.settled:
            return None
        # Sharper means change only rows that are in doubt, and only if the sample's means are unsteady.
        if not self.forced and (
            1 - guesses.max(axis=1).mean() < SETTLED or students.unsteadiness(guesses) < 2 * SETTLED
        ):
            return None
        return students.space.head(self.member, rooted)

    def with_streamed(self, counts: np.ndarray, sums: np.ndarray) -> Refining:
        member = self.training.step(self.member, (counts, sums))
        changed = np.mean(member.on_target.argmax(axis=1) != self.member.on_target.argmax(axis=1))
        return replace(self, member=member, settled=bool(changed < SETTLED))

    def guarded(self) -> Member:
        return combine([self.kept or 0, 1 - (self.kept or 0)], [self.member, self.training.start])

    def finish(self, rooted: bool, *trials: tuple[np.ndarray, np.ndarray]) -> Trained:
        """`trials` are the results of `scores_without`."""
        member, space, labels = self.guarded(), self.training.students.space, self.training.labels
        if trials:
            scores = member.held_out[space.n_pairs :].copy()
            for held, found in trials:
                scores[held] = found
            member = with_own_members(space, space.with_labelled_left_out(member, scores), self.given, labels)
        member = combine(blend([member.held_out[: space.n_pairs]], labels), [member])
        on_target = member.on_target if space.n_target >= space.n_pairs else member.on_all_rows()
        return Trained(
            space.head(member, rooted), on_target, member.held_out, self.training.start.held_out, self.kept
        )
