"""The course of a refinement, from the stack to the head. Each step is a pure function, fit to be a task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from sft_dask.classification.base_learners.inputs import BaseScores
from sft_dask.classification.feature_space import Learner, combine
from sft_dask.classification.heads import KernelHead, Trained
from sft_dask.classification.self_training import SelfTraining, Smoothers, guess
from sft_dask.classification.source_classifier import PseudoLabels
from sft_dask.classification.stacking import prior_adjustment, stack
from sft_dask.classification.target_labels import TargetLabels, with_new_classes, with_own_learners
from sft_dask.numerics.stacking import stacking_weights

SETTLED = 0.005
"""The share of the sample whose label a pass over the target must change for another to follow."""


@dataclass(frozen=True)
class Refinement:
    """`kept` is None before self-training, and if there are too few rows for it."""

    training: SelfTraining
    given: TargetLabels
    forced: bool
    learner: Learner
    kept: float | None = None
    settled: bool = False

    @classmethod
    def begin(
        cls,
        smoothers: Smoothers,
        pseudo_labels: PseudoLabels,
        proportions: np.ndarray,
        given: TargetLabels,
        forced: bool,
        *linear: Sequence[BaseScores],
    ) -> Refinement:
        labels = pseudo_labels.probabilities
        start = stack(smoothers, list(chain(*linear)), labels, proportions)
        adjustment = prior_adjustment(start.held_out[: len(labels)], labels)
        start = start.shifted(-adjustment * np.log(proportions))
        return cls(
            SelfTraining(smoothers, start, labels, proportions, given.truth, adjustment), given, forced, start
        )

    def trained(self) -> Refinement:
        training, given = self.training, self.given
        if given.new.any():
            start = with_new_classes(training, given)
            labels = given.amended(training.labels, guess(start.held_out[: len(training.labels)]))
            proportions = given.widened(training.proportions * (1 - given.new.mean()), 1 / len(given.new))
            training = replace(training, start=start, labels=labels, proportions=proportions)
        if training.smoothers.space.n_target < 2 * len(given.classes):
            return replace(self, training=training, learner=training.start)
        learner = training.run()
        return replace(
            self,
            training=training,
            learner=learner,
            kept=1.0 if self.forced else training.share_to_keep(learner),
        )

    def scores_without(self, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Train without the labelled target rows that `held` marks, and return the mask and their scores."""
        training = replace(self.training, truth=self.training.truth * ~held[:, None])
        return held, replace(self, training=training).trained().guarded().held_out[len(training.labels) :][
            held
        ]

    def unsettled_head(self, takes_sqrt: bool) -> KernelHead | None:
        """Return the head for a pass over the whole target, unless that would change nothing."""
        smoothers, guesses = self.training.smoothers, guess(self.learner.on_all_rows())
        if not self.kept or self.settled:
            return None
        # Sharper means change only rows that are in doubt, and only if the sample's means are unsteady.
        if not self.forced and (
            1 - guesses.max(axis=1).mean() < SETTLED or smoothers.unsteadiness(guesses) < 2 * SETTLED
        ):
            return None
        return smoothers.space.head(self.learner, takes_sqrt)

    def with_streamed(self, counts: np.ndarray, sums: np.ndarray) -> Refinement:
        learner = self.training.step(self.learner, (counts, sums))
        changed = np.mean(learner.on_target.argmax(axis=1) != self.learner.on_target.argmax(axis=1))
        return replace(self, learner=learner, settled=bool(changed < SETTLED))

    def guarded(self) -> Learner:
        return combine([self.kept or 0, 1 - (self.kept or 0)], [self.learner, self.training.start])

    def finish(self, takes_sqrt: bool, *trials: tuple[np.ndarray, np.ndarray]) -> Trained:
        """`trials` are the results of `scores_without`."""
        learner, space, labels = self.guarded(), self.training.smoothers.space, self.training.labels
        if trials:
            scores = learner.held_out[space.n_pairs :].copy()
            for held, found in trials:
                scores[held] = found
            learner = with_own_learners(
                space, space.with_labelled_left_out(learner, scores), self.given, labels
            )
        learner = combine(stacking_weights([learner.held_out[: space.n_pairs]], labels), [learner])
        on_target = learner.on_target if space.n_target >= space.n_pairs else learner.on_all_rows()
        return Trained(
            space.head(learner, takes_sqrt),
            on_target,
            learner.held_out,
            self.training.start.held_out,
            self.kept,
        )
