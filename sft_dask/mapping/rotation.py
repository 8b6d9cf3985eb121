"""Lean a map between embeddings towards a rotation, and give it the length at which it searches best.

A least-squares map shrinks the directions that it predicts least well, and those are the ones that tell near
documents apart. A rotation keeps them, but needs more pairs. So the two are averaged.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sft_dask.mapping.folds import HeldOut
from sft_dask.mapping.guided import best_threshold, regain, thresholded
from sft_dask.mapping.recall import MAX_QUERIES, recall_shares
from sft_dask.numerics.linalg import inner, row_squares
from sft_dask.numerics.plain_maps import FactoredMap, procrustes
from sft_dask.stats.moments import Moments
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Pairs, SufficientStatistics

PAIRS_PER_FEATURE = 3
"""With so many pairs the rotation alone ranks real queries best, and its least share grows towards that."""
SHRINKAGE = 0.7
"""The share of a covariance's mean variance that is added to it before it is half whitened."""
MAX_STRETCH = 2.2
"""Among averaged token vectors, which are mostly their mean, 2 gains 15 points of nDCG@10 over 1."""


def have_one_length(rows: np.ndarray, share: float = 0.9) -> bool:
    """Say whether nearly all the rows lie on a sphere, as normalised embeddings do."""
    low, high = np.quantile(np.sqrt(row_squares(rows.astype(np.float64))), [0.05, 0.95])
    return bool(low > share * high)


def are_embeddings(sufficient: SufficientStatistics) -> bool:
    """Either side's vectors having one length is taken to show that both come from embedding models."""
    sides = sufficient.pairs.source, sufficient.pairs.target
    return all(rows.shape[1] > 1 for rows in sides) and any(have_one_length(rows, 0.98) for rows in sides)


def stretch(index: Moments, correlation: float) -> float:
    """Return a mapped query's best distance from the index's mean, as a multiple of a real one's.

    Least squares would give `correlation`, that of mapped rows with their partners. But the mean's part of a
    query favours central documents, so the larger it is, the further the rest must be stretched to count.
    """
    squares, least = float(index.mean @ index.mean), max(correlation, 0.1)
    share = (squares / (squares + float(index.covariance.trace()) or 1.0)) ** 0.5
    return least + share * (min(least**-2, MAX_STRETCH) - least)


@dataclass(frozen=True)
class Leaning:
    """Takes and gives maps between the scaled spaces. `powers` are of each domain's shrunk covariance."""

    moments: tuple[Moments, Moments]
    scales: tuple[Scale, Scale]
    powers: tuple[tuple[np.ndarray, np.ndarray], ...]

    @classmethod
    def of(cls, sufficient: SufficientStatistics, scaling: str) -> Leaning:
        moments, powers = (sufficient.source.moments, sufficient.target.moments), []
        for side in moments:
            variances, axes = np.linalg.eigh(side.covariance)
            roots = (variances / (variances.mean() or 1.0) + SHRINKAGE) ** 0.25
            powers.append((axes / roots @ axes.T, axes * roots @ axes.T))
        return cls(moments, sufficient.scales(scaling), tuple(powers))

    def rotations(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Return Procrustes' map between the half-whitened spaces, and its inverse."""
        (into, out_of), (other_into, other_out_of) = self.powers
        centres = (Scale(rows.mean(axis=0), np.ones(rows.shape[1])) for rows in (pairs.source, pairs.target))
        rotation = procrustes(into @ pairs.products(*centres)[1] @ other_into)
        units = self.scales[0].divisor[:, None] / self.scales[1].divisor
        return into @ rotation @ other_out_of * units, other_into @ rotation.T @ out_of / units.T

    def length(self, mapping: np.ndarray, side: int = 0) -> float:
        """Return the spread of the rows that a map from this side gives, as a share of that of real ones."""
        weights = mapping / self.scales[side].divisor[:, None] * self.scales[1 - side].divisor
        spread = inner(weights, self.moments[side].covariance @ weights)
        return (spread / (self.moments[1 - side].covariance.trace() or 1.0)) ** 0.5 or 1.0

    def blended(self, mapping: np.ndarray, rotation: np.ndarray, share: float, side: int = 0) -> np.ndarray:
        parts = (
            (1 - share) / self.length(mapping, side) * mapping,
            share / self.length(rotation, side) * rotation,
        )
        return (total := parts[0] + parts[1]) / self.length(total, side)

    def inverse(self, inverse: np.ndarray, rotation: np.ndarray, share: float) -> np.ndarray:
        """Moved documents are scaled to length 1, which undoes much of the shrinkage, so they lean less."""
        return self.length(inverse, 1) * self.blended(inverse, rotation, share / 2, 1)


@dataclass(frozen=True)
class LeantFolds:
    """Folds whose maps have this share of the rotation, this stretch, and this level of threshold."""

    held: HeldOut
    share: float
    stretch: float
    level: float

    @classmethod
    def best(
        cls,
        leaning: Leaning,
        sufficient: SufficientStatistics,
        held: HeldOut,
        rotations: Sequence[np.ndarray],
        metric: str,
    ) -> LeantFolds:
        """Held-out recall may raise the rotation's share, but not lower it: pairs are easier than queries."""
        pairs, width = sufficient.pairs, held.source.shape[1]
        maps = [fold.sparse(np.eye(width)) for fold in held.folds]
        sources, targets = ([rows[fold.held] for fold in held.folds] for rows in (held.source, held.target))

        def leant(share: float) -> LeantFolds:
            blends = [leaning.blended(*both, share) for both in zip(maps, rotations, strict=True)]
            level = best_threshold(blends, sources, targets)
            blends = [regain(blend, level) * thresholded(blend, level) for blend in blends]
            products = sum(inner(x @ A, y) for x, A, y in zip(sources, blends, targets, strict=True))
            gain = stretch(leaning.moments[1], products / (inner(held.target, held.target) or 1.0))
            folds = (
                replace(own, sparse=FactoredMap(gain * A)) for own, A in zip(held.folds, blends, strict=True)
            )
            return cls(replace(held, folds=tuple(folds)), share, gain, level)

        least = pairs.count / (PAIRS_PER_FEATURE * max(maps[0].shape))
        if least >= 1:
            return leant(1.0)
        trials = [leant(float(share)) for share in np.linspace(least * min(2 * least, 1), 1, 4)]
        asked = held.folds[0].held[:MAX_QUERIES] if sufficient.target.sample is None else slice(MAX_QUERIES)
        mapped = (leaning.scales[1].undo(trial.held.predicted("sparse")[asked]) for trial in trials)
        found = recall_shares(sufficient.target_sample.rows, pairs.target[asked], *mapped, metric=metric)
        return trials[int(found.mean(axis=1).round(6).argmax())]
