"""Self-training on the sampled target rows, tied to the first classifier and watched on held-out pairs."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from sft_dask.core.summary import Summary
from sft_dask.transfer.blending import blend
from sft_dask.transfer.discriminant import Discriminant, Precision
from sft_dask.transfer.kernels import FixedRidge
from sft_dask.transfer.space import Member, Space, combine

ROUNDS = 8
SHARPNESS = 3.0
"""Scores are calibrated against a source classifier that errs too. Unsharpened, classes melt together."""
ANCHOR = 0.15
"""The first classifier's share in every round, which keeps clusters from trading names."""
SHRINKAGE, PENALTY = 0.25, 1.0
DOUBT = 3.0
"""Class proportions move from the source's only by what exceeds this many times their noise."""
MISCOUNT = 0.03
"""The relative variance of class counts that confusion between classes brings, however many the pairs."""
RELIABLE = (0.55, 0.8)
"""Over this range of agreement the proportions also become priors. Below it they would feed on themselves."""
PULL = 0.9
"""Under 1, so that a class which no row resembles is not forced on any."""
HARMLESS, HARMFUL = 1.0, 3.0
"""Losses of agreement, in standard errors, at which the guard starts to back off and has done so."""


class SelfTraining:
    """Each round refits a discriminant and a kernel smoother on the last round's guesses.

    The pairs take part as unlabelled rows. Their `labels` only weigh the two models and measure the noise.
    """

    def __init__(
        self, start: Member, space: Space, target: Summary, labels: np.ndarray, proportions: np.ndarray
    ) -> None:
        self.start, self.space, self.labels, self.proportions = start, space, labels, proportions
        self._precision = Precision(target, space.scale, SHRINKAGE)
        self._ridge = FixedRidge(space.features, PENALTY)

    def run(self) -> Member:
        current = self.balanced(self.start)
        for _ in range(ROUNDS):
            current = self.step(current)
        return current

    def step(self, current: Member, streamed: tuple[np.ndarray, np.ndarray] | None = None) -> Member:
        """`streamed` has the soft counts and sums of each class over more rows than the sample."""
        space, prior = self.space, np.log(self.proportions)
        guesses = guess(np.vstack([current.on_target, current.held_out]))
        counts, sums = streamed or (guesses.sum(axis=0), guesses.T @ space.rows)
        model = Discriminant(self._precision, sums / (counts[:, None] + 1e-3), counts + 1e-3)
        # Left out, a row's own guess cannot confirm itself.
        fit = self._ridge.fit(guesses - guesses.mean(axis=0))
        members = [
            space.linear(model.weights, model.bias),
            space.nonlinear(fit.weights, fit.bias, *np.split(fit.left_out, [space.n_target])),
        ]
        weights = blend([member.held_out for member in members], self.labels, offset=prior)
        mixed = combine([*((1 - ANCHOR) * weights), ANCHOR], [*members, self.start])
        agreement = np.vdot(guesses[space.n_target :], self.labels) / len(self.labels)
        change = np.log(self.estimated_proportions(current) / self.proportions + 1e-3)
        change *= np.interp(agreement, RELIABLE, (0, 1)) / SHARPNESS
        return self.balanced(mixed.shifted((1 - ANCHOR) * prior + change))

    def estimated_proportions(self, member: Member) -> np.ndarray:
        """Shrink the guessed proportions towards the source's, as James and Stein would."""
        # A weak classifier's counts are biased as well as noisy, hence the square.
        noise = DOUBT * (self.labels - guess(member.held_out)).var(axis=0).sum() ** 2 / len(self.labels)
        noise += MISCOUNT * self.proportions @ self.proportions
        gap = guess(member.on_target).mean(axis=0) - self.proportions
        return self.proportions + max(0.0, 1 - noise / (gap @ gap + 1e-30)) * gap

    def balanced(self, member: Member) -> Member:
        """Shift the scores until the guesses come near the estimated proportions."""
        guesses, wanted = guess(member.on_target) + 1e-12, self.estimated_proportions(member)
        offset = np.zeros(len(wanted))
        for _ in range(12):  # Sinkhorn's iteration
            factors = np.exp(offset)
            found = factors * ((1 / (guesses @ factors)) @ guesses) / len(guesses)
            offset = PULL * (offset - np.log((found + 1e-6) / (wanted + 1e-6)))
        return member.shifted(offset / SHARPNESS)

    def share_to_keep(self, refined: Member) -> float:
        """Return 1 unless the pairs suggest that `refined` is worse than the start, and 0 if they show it."""
        gains = ((guess(refined.held_out) - guess(self.start.held_out)) * self.labels).sum(axis=1)
        loss = -gains.sum() / np.sqrt(len(gains) * gains.var() + 1)
        return float(np.clip((HARMFUL - loss) / (HARMFUL - HARMLESS), 0, 1))


def guess(scores: np.ndarray) -> np.ndarray:
    return softmax(SHARPNESS * scores, axis=1)
