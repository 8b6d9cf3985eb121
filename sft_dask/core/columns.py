"""The objective and its gradient on a block J of the map's columns.

Blocks are coupled only through M = Cs A. When Cs = L L' is thin they exchange the smaller L' A.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from sft_dask.core.linalg import THIN_RANK_SHARE, Gram, inner, outline, row_squares
from sft_dask.core.penalties import Penalty, column_sums, make_penalty
from sft_dask.core.problem import Problem

OUTLINE_RANK = 64


@dataclass(frozen=True)
class Columns:
    """The fixed data that one block of columns needs. `source` and `target` are None when w is 0."""

    span: slice
    source: Gram | None
    target: Gram | None  # Ct[:, J], or the thin factor of the whole of Ct
    pairs: Gram  # alpha Ps' Ps
    cross: np.ndarray  # alpha Ps' Pt[:, J]
    weight: float
    ridge: float
    penalty: Penalty
    expanded: bool  # whether (M M') A - M Ct is cheaper than M (M' A - Ct)
    outline: tuple[np.ndarray, np.ndarray] | None  # stands for a wide Cs in the damping, to keep H thin

    def astype(self, dtype: Any) -> Columns:
        return replace(
            self,
            source=self.source and self.source.astype(dtype),
            target=self.target and self.target.astype(dtype),
            pairs=self.pairs.astype(dtype),
            cross=self.cross.astype(dtype, copy=False),
        )

    def lift(self, exchanged: np.ndarray) -> np.ndarray:
        """Turn what blocks exchange into M."""
        return self.source.array @ exchanged if self.source and self.source.thin else exchanged

    def times_target(self, matrix: np.ndarray) -> np.ndarray:
        """Return matrix @ Ct[:, J]."""
        assert self.target is not None
        product = matrix @ self.target.array
        return product @ self.target.array[self.span].T if self.target.thin else product


@dataclass(frozen=True)
class Share:
    """What a block sends to the others: its columns of M, and their Gram matrix where that is used."""

    exchanged: np.ndarray | None
    gram: np.ndarray | None = None


@dataclass(frozen=True)
class Point:
    """A block of the map with its gradient, and its parts of F and of the squared residual."""

    A: np.ndarray
    gradient: np.ndarray
    smooth: float
    sparsity: float
    residual_squares: float


def column_spans(width: int, n_blocks: int) -> list[slice]:
    edges = np.linspace(0, width, min(n_blocks, width) + 1).round().astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def has_thin_curvature(source_width: int, target_width: int, n_pairs: int) -> bool:
    return target_width + n_pairs + OUTLINE_RANK < THIN_RANK_SHARE * source_width


def split(problem: Problem, n_blocks: int) -> tuple[list[Columns], float]:
    """Return the blocks, and the constant that completes the sum of their parts of F."""
    source_width, width = problem.shape
    pairs = Gram.of(problem.pair_gram, problem.n_pairs)
    if problem.alpha != 1:
        pairs = Gram(pairs.array * problem.alpha ** (0.5 if pairs.thin else 1), pairs.thin)
    constant = problem.alpha * problem.pair_target_squares / 2
    source = target = source_outline = None
    expanded = False
    if problem.covariance_weight:
        source = Gram.of(problem.source_covariance, problem.n_source)
        target = Gram.of(problem.target_covariance, problem.n_target)
        if not source.thin and pairs.thin and has_thin_curvature(source_width, width, pairs.array.shape[1]):
            source_outline = outline(source.array, OUTLINE_RANK)
        height = source.array.shape[1] if source.thin else source_width
        expanded = 3 * height + (4 * target.array.shape[1] if target.thin else 2 * width) < 3.6 * width
        if expanded:
            squares = inner(problem.target_covariance, problem.target_covariance)
            constant += problem.covariance_weight * squares / 2
        else:
            target = Gram(problem.target_covariance)
    blocks = [
        Columns(
            span,
            source,
            Gram(np.ascontiguousarray(target.array[:, span])) if target and not target.thin else target,
            pairs,
            problem.alpha * problem.pair_cross[:, span],
            float(problem.covariance_weight),
            float(problem.ridge),
            make_penalty(problem.penalty, problem.gamma),
            expanded,
            source_outline,
        )
        for span in column_spans(width, n_blocks)
    ]
    return blocks, float(constant)


def share(columns: Columns, A: np.ndarray) -> Share:
    if columns.source is None:
        return Share(None)
    exchanged = columns.source.array.T @ A
    return Share(exchanged, exchanged @ exchanged.T if columns.expanded else None)


def joined(shares: Sequence[Share]) -> np.ndarray:
    parts: list[Any] = [part.exchanged for part in shares]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _summed_gram(shares: Sequence[Share]) -> np.ndarray:
    if shares[0].gram is None:
        exchanged = joined(shares)
        return exchanged @ exchanged.T
    parts: list[Any] = [part.gram for part in shares]
    return sum(parts[1:], parts[0])


def evaluate(columns: Columns, A: np.ndarray, *shares: Share) -> Point:
    """Find G = 2w Cs A (A' Cs A - Ct) + alpha Ps'(Ps A - Pt) + ridge A on the block, and F."""
    gradient = columns.pairs @ A
    if columns.ridge:
        gradient += columns.ridge * A
    gradient -= columns.cross
    smooth = (inner(A, gradient) - inner(A, columns.cross)) / 2
    if columns.source is not None and columns.target is not None:
        exchanged = joined(shares)
        own = exchanged[:, columns.span] if columns.source.thin else A
        if columns.expanded:
            pull, aimed = _summed_gram(shares) @ own, columns.times_target(exchanged)
            pull -= aimed
            smooth += columns.weight * (inner(own, pull) - inner(own, aimed)) / 2
        else:
            mismatch = exchanged.T @ own
            mismatch -= columns.target.array
            smooth += columns.weight * inner(mismatch, mismatch) / 2
            pull = exchanged @ mismatch
        pull *= 2 * columns.weight
        gradient += columns.lift(pull)
    sums = column_sums(A)
    gap = columns.penalty.nearest_subgradient(A, gradient, sums)
    gap += gradient
    return Point(A, gradient, smooth, columns.penalty.value(sums), inner(gap, gap))


def curvature(
    columns: Columns, shares: Sequence[Share], factor: float, damping: float = 0.0, pairs: bool = True
) -> Gram:
    """Return factor w M M' + damping Cs + alpha Ps' Ps, thin when its rank is well under its width.

    With an outline of Cs, the caller adds `damping` times the outline's diagonal.
    """
    terms = [columns.pairs] if pairs else []
    if columns.outline is not None:
        M = joined(shares)
        parts = (factor * columns.weight) ** 0.5 * M, damping**0.5 * columns.outline[0].astype(M.dtype)
        terms.append(Gram(np.hstack(parts), thin=True))
    elif columns.source is not None:
        terms.append(_covariance_curvature(columns.source, shares, factor * columns.weight, damping))
    if not terms:
        return Gram(np.zeros_like(columns.cross[:, :1]), thin=True)
    rank = sum(term.array.shape[1] for term in terms)
    if all(term.thin for term in terms) and rank < THIN_RANK_SHARE * len(columns.cross):
        return Gram(np.hstack([term.array for term in terms]), thin=True)
    return Gram(sum((term.dense() for term in terms[1:]), terms[0].dense()))


def _covariance_curvature(source: Gram, shares: Sequence[Share], weight: float, damping: float) -> Gram:
    gram = weight * _summed_gram(shares)
    if not source.thin:
        gram += damping * source.array
        return Gram(gram)
    values, vectors = np.linalg.eigh(gram)
    return Gram(source.array @ (vectors * np.sqrt(np.maximum(values, 0) + damping)), thin=True)


def curvature_diagonal(columns: Columns, part: Share) -> np.ndarray:
    """Return this block's part of the diagonal of w M M'."""
    if part.exchanged is None:
        return np.zeros(len(columns.cross))
    return columns.weight * row_squares(columns.lift(part.exchanged).astype(np.float64))
