"""The objective and its gradient on a block J of the map's columns.

Blocks are coupled only through M = Cs A. When Cs = L L' is thin they exchange the smaller L' A.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sft_dask.numerics.devices import Array, beside, into, namespace, to_device
from sft_dask.numerics.linalg import THIN_RANK_SHARE, Gram, inner, outline
from sft_dask.solver.penalties import Penalty, make_penalty
from sft_dask.solver.problem import Problem
from sft_dask.solver.sketch import Sketch

OUTLINE_RANK = 64


@dataclass(frozen=True)
class Covariances:
    """What a block needs for the covariance term."""

    source: Gram
    target: Gram  # Ct[:, J], or the thin factor of the whole of Ct
    expanded: bool  # whether (M M') A - M Ct is cheaper than M (M' A - Ct)
    constant: float  # the block's part of |Ct|^2, which the expanded form leaves out
    outline: tuple[Array, np.ndarray] | None = None  # stands for a wide Cs in the damping, to keep H thin

    def lift(self, exchanged: Array, buffer: Array | None = None) -> Array:
        """Turn what blocks exchange into M."""
        if not self.source.thin:
            return exchanged
        return into(buffer, namespace(exchanged).matmul, self.source.array, exchanged)

    def times_target(self, matrix: Array, span: slice, buffer: Array | None = None) -> Array:
        """Return matrix @ Ct[:, J]."""
        left, right = matrix, self.target.array
        if self.target.thin:
            left, right = matrix @ right, right[span, :].T
        return into(buffer, namespace(matrix).matmul, left, right)


@dataclass(frozen=True)
class Columns:
    """The fixed data that one block of columns needs."""

    span: slice
    covariances: Covariances | None  # None when w is 0
    pairs: Gram  # alpha Ps' Ps
    cross: Array  # alpha Ps' Pt[:, J]
    constant: float  # the block's part of alpha |Pt|^2
    weight: float
    ridge: float
    penalty: Penalty
    sketched: Covariances | None = None

    def at(self, precision: str, device: str, stiffness: float = 1.0) -> Columns:
        """Return the data on `device`, for "sketch", "float32" or "float64", with w times `stiffness`."""

        def convert(array: np.ndarray) -> Array:
            dtype = np.float64 if precision == "float64" else np.float32
            return to_device(array.astype(dtype, copy=False), device)

        held = self.sketched if precision == "sketch" else self.covariances
        if held:
            outlined = held.outline and (convert(held.outline[0]), held.outline[1])
            source, target = held.source.converted(convert), held.target.converted(convert)
            held = replace(held, source=source, target=target, outline=outlined)
        return replace(
            self,
            covariances=held,
            pairs=self.pairs.converted(convert),
            cross=convert(self.cross),
            weight=stiffness * self.weight,
            penalty=self.penalty.converted(convert),
            sketched=None,
        )


@dataclass(frozen=True)
class Share:
    """What a block sends to the others: its columns of M, and their Gram matrix where that is used."""

    exchanged: Array | None
    gram: Array | None = None


class Point(NamedTuple):
    """A block's gradient, and its parts of F, of F's covariance term and of the squared residual."""

    gradient: Array
    objective: float
    covariance_term: float
    residual_squares: float


def column_spans(width: int, n_blocks: int) -> list[slice]:
    edges = np.linspace(0, width, min(n_blocks, width) + 1).round().astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def has_thin_curvature(source_width: int, target_width: int, n_pairs: int) -> bool:
    return target_width + n_pairs + OUTLINE_RANK < THIN_RANK_SHARE * source_width


def split(problem: Problem, n_blocks: int, sketch: Sketch | None = None) -> list[Columns]:
    spans, weights = column_spans(problem.shape[1], n_blocks), problem.entry_weights
    pairs = Gram.of(problem.pair_gram, problem.n_pairs).scaled(problem.alpha)
    cross = problem.pair_cross if problem.alpha == 1 else problem.alpha * problem.pair_cross
    covariances = _covariances(problem, pairs, spans) if problem.covariance_weight else [None] * len(spans)
    return [
        Columns(
            span,
            held,
            pairs,
            np.ascontiguousarray(cross[:, span]),
            problem.alpha * problem.pair_target_squares / len(spans),
            float(problem.covariance_weight),
            float(problem.ridge),
            make_penalty(problem.penalty, problem.gamma, None if weights is None else weights[:, span]),
            Covariances(sketch.source, sketch.target, True, held.constant) if held and sketch else None,
        )
        for span, held in zip(spans, covariances, strict=True)
    ]


def _covariances(problem: Problem, pairs: Gram, spans: list[slice]) -> Sequence[Covariances | None]:
    source_width, width = problem.shape
    source = Gram.of(problem.source_covariance, problem.n_source)
    target = Gram.of(problem.target_covariance, problem.n_target)
    source_outline = None
    if not source.thin and pairs.thin and has_thin_curvature(source_width, width, pairs.array.shape[1]):
        source_outline = outline(source.array, OUTLINE_RANK)
    height = source.array.shape[1]
    expanded = 3 * height + (4 * target.array.shape[1] if target.thin else 2 * width) < 3.6 * width
    whole = Covariances(source, target, expanded, problem.target_squares / len(spans), source_outline)
    if target.thin and expanded:
        return [whole] * len(spans)
    # Ct is symmetric, and its rows need no copy.
    return [replace(whole, target=Gram(problem.target_covariance[span].T)) for span in spans]


def share(columns: Columns, A: Array) -> Share:
    if columns.covariances is None:
        return Share(None)
    exchanged = columns.covariances.source.array.T @ A
    return Share(exchanged, exchanged @ exchanged.T if columns.covariances.expanded else None)


def side_by_side(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=1)


def joined(shares: Sequence[Share]) -> Array:
    return side_by_side([part.exchanged for part in shares])


def shared_gram(shares: Sequence[Share]) -> Gram:
    """Return the Gram matrix of all that the blocks exchange."""
    if shares[0].gram is None:
        return Gram(joined(shares), thin=True)
    parts: list[Array] = [part.gram for part in shares]
    return Gram(sum(parts[1:], parts[0]))


def evaluate(columns: Columns, A: Array, *shares: Share) -> Point:
    """Find G = 2w Cs A (A' Cs A - Ct) + alpha Ps'(Ps A - Pt) + ridge A on the block, and F."""
    xp, held = namespace(A), columns.covariances
    gradient, work = columns.pairs @ A, xp.empty_like(A)
    if columns.ridge:
        gradient += into(work, xp.multiply, A, beside(columns.ridge, A))
    gradient -= columns.cross
    quadratic = inner(A, gradient) - inner(A, columns.cross) + columns.constant
    mismatch_squares = 0.0
    if held is not None:
        exchanged = joined(shares)
        own, buffer = (exchanged[:, columns.span], None) if held.source.thin else (A, work)
        if held.expanded:
            pull, aimed = shared_gram(shares) @ own, held.times_target(exchanged, columns.span, buffer)
            pull -= aimed
            mismatch_squares = inner(own, pull) - inner(own, aimed) + held.constant
        else:
            mismatch = own.T @ exchanged
            mismatch -= held.target.array.T
            mismatch_squares = inner(mismatch, mismatch)
            pull = into(buffer, xp.matmul, exchanged, mismatch.T)
        pull *= 2 * columns.weight
        gradient += held.lift(pull, work)
    covariance_term = columns.weight * mismatch_squares / 2
    objective = quadratic / 2 + covariance_term + columns.penalty.value(A, work)
    gap = columns.penalty.nearest_subgradient(A, gradient, work)
    gap += gradient
    return Point(gradient, objective, covariance_term, inner(gap, gap))
