"""Self-training on the sampled target rows, tied to the first classifier and watched on held-out pairs.

Each round gives every row soft pseudo-labels, the *guesses*, and refits the classifier to them.

References
----------
Lee (2013), "Pseudo-label: the simple and efficient semi-supervised learning method for deep neural
networks", ICML Workshop on Challenges in Representation Learning.
Cuturi (2013), "Sinkhorn distances: lightspeed computation of optimal transport", NIPS 26.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sft_dask.classification.discriminant import Discriminant, Precision
from sft_dask.classification.feature_space import FeatureSpace, Learner, combine, mixed_scale, unseen_rows
from sft_dask.classification.source_classifier import PseudoLabels, distinct_scalings
from sft_dask.numerics.precision import product
from sft_dask.numerics.ridge import RidgePath
from sft_dask.numerics.stacking import stacking_weights
from sft_dask.stats.sampling import priorities
from sft_dask.stats.summary import Summary

ROUNDS = 8
"""Few labels change after so many."""
SHARPNESS = 3.0
"""Scores are calibrated against a source classifier that errs too. Unsharpened, classes melt together."""
ANCHOR = 0.15
"""The first classifier's share in every round, which keeps clusters from trading names."""
SHRINKAGE, PENALTY = 0.1, 0.3
DOUBT = 3.0
"""Class proportions move from the source's only by what exceeds this many times their noise."""
MISCOUNT = 0.03
"""The relative variance of class counts that confusion between classes brings, however many the pairs."""
RELIABLE = (0.55, 0.8)
"""Over this range of agreement the proportions also become priors. Below it they would feed on themselves."""
PULL = 0.9
"""Under 1, so that a class which no row resembles is not forced on any."""
CROWDED, CLEAR = (2.0, 6.0), (0.5, 0.7)
"""The pull fades over these ranges of rows to a class and feature, and of agreement: the clusters show."""
GUESSED_WORTH = 5.0
"""How many true labels all the guesses of one class are worth in the first round."""
UNSTRESSED_ROUNDS = 3
"""In these last rounds a labelled target row counts as one row."""
HARMLESS, HARMFUL = 1.0, 3.0
"""Losses of agreement, in standard errors, at which the guard starts to back off and has done so."""


class Smoothers:
    """The models that each round refits. Their factorisations need no labels, so every round shares them."""

    def __init__(self, space: FeatureSpace, target: Summary) -> None:
        self.space = space
        self._precision = Precision(target, space.scale, SHRINKAGE)
        self.ridge = RidgePath(space.features)

    def discriminant(self, counts: np.ndarray, sums: np.ndarray) -> Learner:
        model = Discriminant(self._precision, sums / (counts[:, None] + 1e-3), counts + 1e-3)
        return self.space.linear(model.weights, model.bias)

    def unsteadiness(self, guesses: np.ndarray) -> float:
        """Return the share of rows on which discriminants of two halves of the sample disagree."""
        half = (priorities(np.arange(len(guesses)), 0) < 0.5)[:, None]
        parts = guesses * half, guesses * ~half
        first, second = (
            self.discriminant(g.sum(axis=0), product(self.space.rows.T, g).T).on_target for g in parts
        )
        return float(np.mean(first.argmax(axis=1) != second.argmax(axis=1)))

    def fit(
        self, guesses: np.ndarray, streamed: tuple[np.ndarray, np.ndarray] | None = None
    ) -> list[Learner]:
        """`streamed` has the soft counts and sums of each class over more rows than the sample."""
        space = self.space
        counts, sums = guesses.sum(axis=0), product(space.rows.T, guesses).T
        if streamed:
            counts, sums = counts + streamed[0], sums + streamed[1]
        # Left out, a row's own guess cannot confirm itself.
        fit = self.ridge.fit(guesses - guesses.mean(axis=0), np.array([PENALTY]))
        return [self.discriminant(counts, sums), space.nonlinear(fit.weights, fit.bias, fit.left_out)]


def prepare_smoothers(
    target: Summary,
    pairs: np.ndarray,
    labelled: np.ndarray,
    pseudo_labels: PseudoLabels,
    scalings: tuple[str, ...],
) -> Smoothers:
    """`pairs` are the target halves, and `labelled` any target rows whose labels the user gave."""
    labels, unseen = pseudo_labels.probabilities, unseen_rows(target.sample, np.vstack([pairs, labelled]))
    scale = mixed_scale(target.moments, pairs, labels, distinct_scalings(target.moments, scalings))
    return Smoothers(FeatureSpace(scale, unseen, pairs, labelled, labels.shape[1]), target)


@dataclass(frozen=True)
class SelfTraining:
    """Each round refits a discriminant and a kernel smoother on the last round's guesses.

    The pairs take part as unlabelled rows. Their `labels` only weigh the models and measure the noise.
    `truth` marks the class of each labelled target row. One that is held out has a row of zeros.
    """

    smoothers: Smoothers
    start: Learner
    labels: np.ndarray
    proportions: np.ndarray
    truth: np.ndarray
    adjustment: float = 0.0  # the share of the log prior that is left out of the scores

    def run(self) -> Learner:
        current = self._balanced(self.start)
        for remaining in reversed(range(ROUNDS)):
            current = self.step(current, remaining=remaining)
        return current

    def step(
        self,
        current: Learner,
        streamed: tuple[np.ndarray, np.ndarray] | None = None,
        remaining: int = 0,
    ) -> Learner:
        space, prior = self.smoothers.space, np.log(self.proportions)
        guesses = guess(current.on_all_rows())
        agreement = np.vdot(guesses[space.paired], self.labels) / len(self.labels)
        change = np.log(self._estimated(guesses) / self.proportions + 1e-3)
        change *= np.interp(agreement, RELIABLE, (0, 1)) / SHARPNESS
        guesses = with_truth(guesses, self.truth, 1 - (ROUNDS - 1 - remaining) / (ROUNDS - UNSTRESSED_ROUNDS))
        learners = self.smoothers.fit(guesses, streamed)
        weights = stacking_weights(
            [learner.held_out[: space.n_pairs] for learner in learners], self.labels, offset=prior
        )
        mixed = combine([*((1 - ANCHOR) * weights), ANCHOR], [*learners, self.start])
        return self._balanced(mixed.shifted((1 - ANCHOR) * (1 - self.adjustment) * prior + change))

    def share_to_keep(self, refined: Learner) -> float:
        """Return 1 unless the pairs suggest that `refined` is worse than the start, and 0 if they show it."""
        after, before = (guess(learner.held_out[: len(self.labels)]) for learner in (refined, self.start))
        gains = ((after - before) * self.labels).sum(axis=1)
        loss = -gains.sum() / np.sqrt(len(gains) * gains.var() + 1)
        return float(np.clip((HARMFUL - loss) / (HARMFUL - HARMLESS), 0, 1))

    def _estimated(self, guesses: np.ndarray) -> np.ndarray:
        """Shrink the guessed proportions towards the source's, as James and Stein would."""
        space = self.smoothers.space
        # A weak classifier's counts are biased as well as noisy, hence the square.
        noise = DOUBT * (self.labels - guesses[space.paired]).var(axis=0).sum() ** 2 / len(self.labels)
        noise += MISCOUNT * self.proportions @ self.proportions
        gap = guesses[: space.n_target].mean(axis=0) - self.proportions
        return self.proportions + max(0.0, 1 - noise / (gap @ gap + 1e-30)) * gap

    def _balanced(self, learner: Learner) -> Learner:
        """Shift the scores until the guesses come near the estimated proportions."""
        guesses = guess(learner.on_all_rows())
        wanted, pull = self._estimated(guesses), self._pull
        guesses, offset = guesses[: len(learner.on_target)] + 1e-12, np.zeros(len(wanted))
        for _ in range(12):  # Sinkhorn's iteration
            factors = np.exp(offset)
            found = factors * ((1 / (guesses @ factors)) @ guesses) / len(guesses)
            offset = pull * (offset - np.log((found + 1e-6) / (wanted + 1e-6)))
        return learner.shifted(offset / SHARPNESS)

    @cached_property
    def _pull(self) -> float:
        agreement = np.vdot(guess(self.start.held_out[: len(self.labels)]), self.labels) / len(self.labels)
        crowding = len(self.start.on_target) / self.start.weights.size
        return float(PULL * (1 - np.interp(crowding, CROWDED, (0, 1)) * np.interp(agreement, CLEAR, (0, 1))))


def guess(scores: np.ndarray) -> np.ndarray:
    """Return the sharpened softmax of each row, worked out along the long side."""
    odds = np.multiply(scores.T, SHARPNESS, order="C")
    odds -= odds.max(axis=0)
    np.exp(np.maximum(odds, -40, out=odds), out=odds)  # subnormal numbers are slow
    odds /= odds.sum(axis=0)
    return odds.T


def with_truth(guesses: np.ndarray, truth: np.ndarray, stress: float) -> np.ndarray:
    """Put the labels of the last rows in place of their guesses, each with the weight of many guesses.

    That names the clusters, but adds the noise of a few rows to their means. So `stress` fades from 1 to 0.
    """
    given = np.flatnonzero(truth.any(axis=1))
    if not len(given):
        return guesses
    weights = np.maximum(1, stress * guesses.sum(axis=0) / (GUESSED_WORTH + truth.sum(axis=0)))
    guesses = guesses.copy()
    guesses[len(guesses) - len(truth) + given] = weights * truth[given]
    return guesses
