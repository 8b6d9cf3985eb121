"""One iteration of the fast ADMM on a block of columns.

The smooth part is replaced by a quadratic model about an extrapolated point Y, with the
curvature H = 4w M M' + tau Cs + alpha Ps' Ps + ridge. What 4w M M' leaves out of the quartic is
bounded by a multiple of Cs, so the damping tau has that shape. A few ADMM steps on the model cost
one product each and need no exchange between blocks.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sft_dask.core.columns import Columns, Point, Share, curvature, evaluate
from sft_dask.core.linalg import Inverse, inner, row_squares
from sft_dask.core.penalties import clip, column_sums

INNER_STEPS = 4
RELAXATION = 1.5
CURVATURE = 4.0
"""4w M M' bounds the Gauss-Newton Hessian of the covariance term, and acts on each column alone."""


class Iterate(NamedTuple):
    """A block's state. The two moves are the changes since the previous accepted iterate."""

    A: np.ndarray
    gradient: np.ndarray
    dual: np.ndarray
    move: np.ndarray
    gradient_move: np.ndarray


class Proposal(NamedTuple):
    A: np.ndarray
    dual: np.ndarray


class Reading(NamedTuple):
    """What the driver learns of a block. Readings add up across blocks."""

    objective: float
    residual_squares: float
    change: float  # of F, by the trapezoid rule, which does not cancel as a difference of values does
    map_squares: float
    dual_squares: float


@dataclass(frozen=True)
class Judged:
    iterate: Iterate
    reading: Reading


def factorise(columns: Columns, rho: np.ndarray, damping: float, *shares: Share) -> Inverse:
    """Invert H + diag(rho), with a larger diagonal if rounding leaves that indefinite."""
    model = curvature(columns, shares, CURVATURE, damping)
    shift = columns.ridge + (damping * columns.outline[1] if columns.outline else 0)
    for power in range(12):
        with suppress(np.linalg.LinAlgError):
            return Inverse.of(model, 10.0**power * rho + shift)
    raise FloatingPointError("the curvature is not finite")


def pair_inverse(columns: Columns, shift: np.ndarray) -> Inverse:
    return Inverse.of(columns.pairs, shift)


def ridge_start(columns: Columns, inverse: Inverse) -> np.ndarray:
    return inverse.times(columns.cross)


def propose(
    columns: Columns, at: Iterate, inverse: Inverse, rho: np.ndarray, momentum: float, fresh_dual: bool
) -> Proposal:
    """Run the A-solve, the proximal step and the dual update. `rho` has one entry for each row.

    With `fresh_dual` it takes one plain step from the best-fitting dual, which descends once rho is large.
    """
    Y, gradient = at.A, at.gradient
    if momentum:
        Y, gradient = momentum * at.move, momentum * at.gradient_move
        Y += at.A
        gradient += at.gradient
    penalty = columns.penalty
    if not penalty.gamma:
        return Proposal(Y - inverse.times(gradient), at.dual)
    rho = rho.astype(Y.dtype)[:, None]
    steps = 1 / rho
    sums = column_sums(at.A)
    level = penalty.slope(sums)
    U = steps * (penalty.nearest_subgradient(at.A, gradient, sums) if fresh_dual else at.dual)
    Z, V, work = Y.copy(), np.empty_like(Y), np.empty_like(Y)
    for _ in range(1 if fresh_dual else INNER_STEPS):
        np.subtract(Y, Z, out=work)
        work += U
        work *= rho
        work += gradient
        inverse.times(work, out=V)  # Y - V is the A-solve's result
        np.subtract(Y, V, out=V)
        if not fresh_dual:
            V -= Z
            V *= RELAXATION
            V += Z
        V += U
        level = penalty.level(V, steps, level)
        clip(V, steps * level, out=U)
        np.subtract(V, U, out=Z)
    U *= rho
    return Proposal(Z, U)


def begin(columns: Columns, A: np.ndarray, metric: np.ndarray, *shares: Share) -> Judged:
    """Start at A, at rest, with the dual that fits it best."""
    point = evaluate(columns, A, *shares)
    dual = columns.penalty.nearest_subgradient(A, point.gradient, column_sums(A))
    rest = np.zeros_like(A)
    return _judged(point, Iterate(A, point.gradient, dual, rest, rest), 0.0, metric)


def judge(columns: Columns, last: Iterate, proposal: Proposal, metric: np.ndarray, *shares: Share) -> Judged:
    point = evaluate(columns, proposal.A, *shares)
    move, gradient_move = point.A - last.A, point.gradient - last.gradient
    change = inner(move, last.gradient) + inner(move, gradient_move) / 2
    change += point.sparsity - columns.penalty.value(column_sums(last.A))
    return _judged(
        point, Iterate(point.A, point.gradient, proposal.dual, move, gradient_move), change, metric
    )


def _judged(point: Point, iterate: Iterate, change: float, metric: np.ndarray) -> Judged:
    sizes = float(row_squares(iterate.A) @ metric), float(row_squares(iterate.dual) @ (1 / metric))
    return Judged(iterate, Reading(point.smooth + point.sparsity, point.residual_squares, change, *sizes))
