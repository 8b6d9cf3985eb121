"""The steps for open chromatin: TF-IDF and latent semantic indexing (LSI).

References
----------
Cusanovich et al. (2015), "Multiplex single-cell profiling of chromatin accessibility by combinatorial
cellular indexing", Science 348.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sft_dask.io.memory import ArrayReader
from sft_dask.io.rows import Rows
from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.row_blocks import Block
from sft_dask.preprocessing.steps import Step, Tfidf, held, mapped, refuse
from sft_dask.preprocessing.sums import column_sums, row_sums, summed, summed_beside
from sft_dask.preprocessing.svd import Svd

ABOVE_NOISE, MIN_AXES = 1.05, 5
"""Noise gives a flat run of singular values. An axis is kept if its square is this many times the last."""
MAX_GUIDED, MIN_SIGNIFICANCE = 20, 2.5
"""A guided axis is kept if its held-out correlation is this many standard errors above 0."""


class Binarize(Step):
    """1 where a peak is open. Reads, fragments and weights that were already normalised then agree."""

    name = "binarize"

    def __call__(self, block: Block) -> Block:
        refuse(block, lambda values: values < 0, "binarize needs counts of 0 or more")
        return mapped(block, lambda values, _: np.sign(values))


class SqrtTfidf(Tfidf):
    """Weights each column by the square root of its inverse frequency, and scales rows to unit length.

    That gives all peaks the same sampling noise, as correspondence analysis does. The mean frequency is
    added to each, so that a peak of a few cells does not get an axis to itself.
    """

    name = "sqrt_tfidf"

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        totals = summed(inputs, partial(column_sums, of=np.abs), "Peak frequencies")
        return SqrtTfidf((1 + totals / (totals[totals > 0].mean() if totals.any() else 1)) ** -0.5)


@dataclass(frozen=True, eq=False)
class Lsi(Svd):
    """Standardised SVD axes, without the first, which follows the depth, and those that are noise.

    *Guided* axes follow: the principal axes of the other side of the pairs, as one step of partial least
    squares predicts them from all columns. They find rare types that the SVD misses. Each pair gets its
    leave-one-out value, so that it is as noisy as a new row.
    """

    name = "lsi"
    sets_pairs_apart = True
    n_guided: int = 0

    def fitted(self, inputs: Sequence[Rows]) -> Lsi:
        step, energies = self.decomposed(inputs)
        count = max(np.sum(energies > ABOVE_NOISE * energies[-1]), np.count_nonzero(energies[: MIN_AXES + 1]))
        kept = slice(int(count > 1), count)
        return Lsi(self.rank, step.columns, (step.vectors[:, kept] / np.sqrt(energies[kept])))

    def fitted_with_pairs(self, own: Sequence[Rows], pairs: Rows, guide: Any) -> tuple[Step, Rows]:
        step = self.fitted([*own, pairs])
        if guide is None or (n_pairs := len(guide)) < MAX_GUIDED:
            return step, step.applied(pairs)
        guide = guide - guide.mean(axis=0)
        guide = guide @ principal_axes(guide)[1][:, :MAX_GUIDED]
        beside = Rows("the guide", ArrayReader(np.c_[guide, np.full(n_pairs, 1 / n_pairs)]))
        # The last column of the product is the mean row.
        products = summed_beside([pairs, beside], partial(_cross, columns=step.columns), "Guided axes")
        wide = replace(step, vectors=np.c_[step.vectors, products])
        scoring = pairs.then(partial(_with_squares, wide), wide.vectors.shape[1] + 1, None)
        scores = held(scoring, "Guided axes of the pairs")
        plain, guided = np.hsplit(scores[:, :-2], [step.vectors.shape[1]])
        along_mean, squares = scores.T[-2:]
        own_share = (squares - 2 * along_mean + along_mean.mean()) * n_pairs / (n_pairs - 1)
        guided = guided - own_share[:, None] * guide
        spreads = guided.std(axis=0)
        kept = (guided * guide).mean(axis=0) > MIN_SIGNIFICANCE * spreads * guide.std(axis=0) / n_pairs**0.5
        vectors = np.c_[step.vectors, products[:, :-1][:, kept] / spreads[kept]]
        prepared = ArrayReader(np.c_[plain, guided[:, kept] / spreads[kept]])
        step = replace(step, vectors=vectors, n_guided=int(kept.sum()))
        return step, Rows(pairs.name, prepared, batches=pairs.batches)

    def output_width(self, width: int) -> int:
        return min(self.rank, width) + MAX_GUIDED if self.vectors is None else self.vectors.shape[1]

    def describe(self) -> str:
        if self.vectors is None:
            return f"lsi:{self.rank}"
        return f"lsi:{self.rank} ({self.vectors.shape[1] - self.n_guided} axes kept, {self.n_guided} guided)"


def _cross(block: Block, guide: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return (block.T @ guide)[columns]


def _with_squares(step: Svd, block: Block) -> np.ndarray:
    return np.c_[step(block), row_sums(block, np.square)]
