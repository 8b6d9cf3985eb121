"""What a few labelled target rows add: classes that the source lacks, and classifiers of their own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sft_dask.classification.discriminant import Discriminant, Precision
from sft_dask.classification.feature_space import FeatureSpace, Learner, combine
from sft_dask.classification.self_training import SelfTraining, guess, with_truth
from sft_dask.numerics.linalg import one_hot
from sft_dask.numerics.precision import product
from sft_dask.numerics.resampling import split_folds
from sft_dask.numerics.ridge import RidgePath
from sft_dask.numerics.stacking import stacking_weights
from sft_dask.stats.moments import moments_of
from sft_dask.stats.sampling import Sample
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Summary

FOLDS, SEEDING_ROUNDS = 3, 4
SHRINKAGES = (0.1, 0.6)
PAIR_WORTH = 0.3
"""The weight of a pair's label beside a true one, for the classes that have true ones."""
MAX_WORTH, EVENNESS = 2.0, 0.02


@dataclass(frozen=True)
class TargetLabels:
    """Labelled target rows, of which there may be none, and all the classes of the fit."""

    classes: np.ndarray  # the source's and the new ones, sorted
    new: np.ndarray  # whether the source lacks each
    rows: np.ndarray
    codes: np.ndarray

    @classmethod
    def none(cls, classes: np.ndarray, width: int) -> TargetLabels:
        return cls(classes, np.zeros(len(classes), bool), np.empty((0, width)), np.empty(0, int))

    @property
    def truth(self) -> np.ndarray:
        return one_hot(self.codes, len(self.classes))

    @property
    def source_places(self) -> np.ndarray:
        """The place of each of the source's classes among all."""
        return np.flatnonzero(~self.new)

    def folds(self, count: int = FOLDS) -> np.ndarray:
        """Deal the rows out class by class. The only row of a new class is in no fold: its number is -1."""
        folds = np.empty(len(self.codes), int)
        for number, held in enumerate(split_folds(len(folds), count, 0, self.codes)):
            folds[held] = number
        alone = self.new & (np.bincount(self.codes, minlength=len(self.new)) == 1)
        return np.where(alone[self.codes], -1, folds)

    def widened(self, values: np.ndarray, fill: np.ndarray | float = 0.0) -> np.ndarray:
        """Add columns for the new classes to values that have one for each of the source's."""
        wide = np.empty((*values.shape[:-1], len(self.classes)))
        wide[..., ~self.new], wide[..., self.new] = values, fill
        return wide

    def amended(self, labels: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """Keep the source's `labels` for the share of each row that `guesses` leave to its classes."""
        new = guesses[:, self.new]
        return self.widened(labels * (1 - new.sum(axis=1, keepdims=True)).clip(0), new)


def with_new_classes(training: SelfTraining, given: TargetLabels) -> Learner:
    """Return a first classifier of all classes. Rows nearest to the mean of a new class are taken for it."""
    smoothers, labels, truth = training.smoothers, training.labels, training.truth
    space, known = smoothers.space, guess(training.start.on_all_rows())
    guesses, squares = given.widened(known), np.einsum("nd,nd->n", space.rows, space.rows)
    for _ in range(SEEDING_ROUNDS):
        guesses[space.labelled] = truth
        counts = guesses.sum(axis=0) + 1e-3
        means = product(space.rows.T, guesses).T / counts[:, None]
        closeness = product(space.rows, means.T) - (means**2).sum(axis=1) / 2
        within = max(float(np.mean(squares - 2 * closeness.max(axis=1))), 0.0)
        closeness += within / (2 * np.maximum(counts, 1))  # the noise of a mean of few rows lengthens it
        closeness *= stacking_weights([closeness[space.paired][:, ~given.new]], labels)[0]
        guesses = given.amended(known, guess(closeness))
    learners = smoothers.fit(with_truth(guesses, truth, 0))
    return combine(
        stacking_weights([m.held_out[: space.n_pairs] for m in learners], guesses[space.paired]), learners
    )


def with_own_learners(
    space: FeatureSpace, learner: Learner, given: TargetLabels, labels: np.ndarray
) -> Learner:
    """Blend in classifiers of the labelled target rows alone, as far as left-out rows speak for them."""
    counts = np.bincount(given.codes, minlength=len(given.classes))
    checkable = counts[given.codes] > 1
    if not checkable.any() or np.count_nonzero(counts) < 2:
        return learner
    learners = [learner, *_own_learners(space, given, counts)]
    # Users label some rows of each class, however rare it is.
    shares = guess(learner.on_all_rows()).mean(axis=0)
    worth = np.minimum(shares * len(given.codes) / np.maximum(counts, 1), MAX_WORTH)
    wanted = np.vstack(
        [labels * np.where(counts > 1, PAIR_WORTH, 1), given.truth * worth * checkable[:, None]]
    )
    return combine(stacking_weights([learner.held_out for learner in learners], wanted, EVENNESS), learners)


def _own_learners(space: FeatureSpace, given: TargetLabels, counts: np.ndarray) -> Iterator[Learner]:
    present = np.flatnonzero(counts)
    codes = np.searchsorted(present, given.codes)
    truth = np.eye(len(present))[codes]
    # Scores are centred over the classes that have rows, and say nothing of the others.
    placing = (np.eye(len(present)) - 1 / len(present)) @ np.eye(len(counts))[present]

    fit = RidgePath(space.features[space.labelled]).fit(truth - truth.mean(axis=0))
    learner = space.nonlinear(fit.weights @ placing, fit.bias @ placing)
    yield space.with_labelled_left_out(learner, fit.left_out @ placing)

    rows = space.rows[space.labelled].astype(np.float64)
    summary = Summary(moments_of(rows), Sample(np.arange(len(rows)), rows))
    scale = Scale(summary.moments.mean, np.ones(rows.shape[1]))
    means = truth.T @ scale.apply(rows) / counts[present, None]
    for shrinkage in SHRINKAGES:
        model = Discriminant(Precision(summary, scale, shrinkage), means, counts[present])
        learner = space.linear(model.weights @ placing, (model.bias - scale.offset @ model.weights) @ placing)
        yield space.with_labelled_left_out(learner, model.left_out_scores(scale.apply(rows), codes) @ placing)
