"""One iteration of the fast ADMM on a block of columns.

The smooth part is replaced by a quadratic model about an extrapolated point Y, with the
curvature H = 4w M M' + tau Cs + alpha Ps' Ps + ridge. What 4w M M' leaves out of the quartic is
bounded by a multiple of Cs, so the damping tau has that shape. A few ADMM steps on the model cost
one product each and need no exchange between blocks. This is an inexact proximal Newton method with
momentum, whose subproblem is solved by over-relaxed ADMM. Each array is (d_s, columns of the block).

References
----------
J. D. Lee, Y. Sun and M. A. Saunders, "Proximal Newton-Type Methods for Minimizing Composite Functions",
SIAM Journal on Optimization 24(3), 2014.

S. Boyd, N. Parikh, E. Chu, B. Peleato and J. Eckstein, "Distributed Optimization and Statistical Learning
via the Alternating Direction Method of Multipliers", Foundations and Trends in Machine Learning 3(1), 2011.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sft_dask.numerics.devices import Array, beside, by_strips, into, namespace
from sft_dask.numerics.linalg import Inverse, add_to_diagonal, inner, row_squares, total
from sft_dask.solver.columns import Columns, Point, Share, evaluate
from sft_dask.solver.penalties import clip

RELAXATION = 1.9
AVERAGED_STEPS = 3
"""On a sparse map ADMM circles its solution, which momentum feeds. A mean of the last steps damps that."""
CURVATURE = 4.0
"""4w M M' bounds the Gauss-Newton Hessian of the covariance term, and acts on each column alone."""


class Iterate(NamedTuple):
    """A block's state, with the map and the gradient of the accepted iterate before it."""

    A: Array
    gradient: Array
    dual: Array
    last_A: Array
    last_gradient: Array


class Proposal(NamedTuple):
    A: Array
    dual: Array


class Reading(NamedTuple):
    """What the driver learns of a block. Readings add up across blocks."""

    objective: float
    covariance_term: float
    residual_squares: float
    map_squares: float
    dual_squares: float
    share_squares: float
    drift_squares: float  # of the block's share, since H was built


@dataclass(frozen=True)
class Judged:
    iterate: Iterate
    reading: Reading


@dataclass(frozen=True)
class Stepper:
    """The A-solve and the relaxation r in one matrix: K = r diag(rho) (H + diag(rho))^-1 + (1 - r) I.

    K is `left`, or `diag(diagonal) + left @ right.T`.
    """

    rho: Array  # a column
    relaxation: float
    left: Array
    right: Array | None = None
    diagonal: Array | None = None

    def times(self, spent: Array, buffer: Array) -> Array:
        """Return K @ spent, and leave rubbish in `spent`."""
        matmul = namespace(spent).matmul
        if self.right is None:
            return into(buffer, matmul, self.left, spent)
        buffer = into(buffer, matmul, self.left, self.right.T @ spent)
        by_strips(_add_product, buffer, spent, self.diagonal)
        return buffer


def ridge_start(columns: Columns, inverse: Inverse) -> Array:
    return inverse.times(columns.cross)


def stepper(columns: Columns, inverse: Inverse, rho: np.ndarray, relaxation: float) -> Stepper:
    column = beside(rho, inverse.array)[:, None]
    if inverse.diagonal is None:
        matrix = relaxation * column * inverse.array
        add_to_diagonal(matrix, 1 - relaxation)
        return Stepper(column, relaxation, matrix)
    diagonal = relaxation * column * inverse.diagonal + (1 - relaxation)
    return Stepper(column, relaxation, -relaxation * column * inverse.array, inverse.array, diagonal)


def propose(
    columns: Columns, at: Iterate, K: Stepper, momentum: float, n_steps: int, fresh: bool
) -> Proposal:
    """Run ADMM on the model, in the one variable V = rho Z + dual, of which the dual is the clipped part.

    With `fresh` it starts from the best-fitting dual. One plain step from there descends once rho is large.
    """
    xp, penalty, r = namespace(at.A), columns.penalty, K.relaxation
    Y, G = _extrapolated(at.A, at.last_A, momentum), _extrapolated(at.gradient, at.last_gradient, momentum)
    Y *= K.rho
    dual = penalty.nearest_subgradient(at.A, G) if fresh else xp.asarray(at.dual, copy=True)
    V, spare = Y + dual, xp.empty_like(Y)
    level, steps = penalty.slope(at.A, spare), 1 / K.rho[:, 0]
    # A step is V = K (V - 2 dual - rho Y - G) + (2 - r) dual + rho Y + (1 - r) G.
    # Its two constants take the places of Y and G.
    Y += G
    G *= -r
    G += Y
    n_averaged, mean = min(AVERAGED_STEPS, n_steps), xp.zeros_like(Y)

    def before(V: Array, dual: Array, Y: Array) -> None:
        V -= dual
        V -= dual
        V -= Y

    def after(V: Array, dual: Array, G: Array, mean: Array | None = None) -> None:
        dual *= 2 - r
        V += dual
        V += G
        if mean is not None:
            mean += V

    for steps_left in reversed(range(n_steps)):
        by_strips(before, V, dual, Y)
        V, spare = K.times(V, spare), V
        by_strips(after, V, dual, G, *[mean] * (steps_left < n_averaged))
        if not steps_left:
            V = mean
            V /= n_averaged
        attempts = 1 if 0 < steps_left < n_steps - 1 else 2
        level = penalty.level(V, steps, level, None if fresh else attempts, spare)
        dual = clip(V, level, dual)
    V -= dual
    V /= K.rho
    return Proposal(V, dual)


def begin(columns: Columns, A: Array, dual: Array | None, metric: np.ndarray, *shares: Share) -> Judged:
    """Start at A, at rest. Without a dual, take the one that fits best."""
    point = evaluate(columns, A, *shares)
    if dual is None:
        dual = columns.penalty.nearest_subgradient(A, point.gradient)
    return _judged(point, Iterate(A, point.gradient, dual, A, point.gradient), metric, 0.0, 0.0)


def judge(
    columns: Columns, last: Iterate, new: Proposal, own: Share, built: Share, metric: Array, *shares: Share
) -> Judged:
    """Evaluate a proposal, whose share is `own`. H was built from the share `built`."""
    point = evaluate(columns, new.A, *shares)
    size = drift = 0.0
    if own.exchanged is not None:
        size = inner(own.exchanged, own.exchanged)
        drift = size - 2 * inner(own.exchanged, built.exchanged) + inner(built.exchanged, built.exchanged)
    iterate = Iterate(new.A, point.gradient, new.dual, last.A, last.gradient)
    return _judged(point, iterate, metric, size, drift)


def change(columns: Columns, judged: Judged) -> float:
    """Return the last step's change of F by the trapezoid rule, which cancels less than a difference does."""
    at, penalty = judged.iterate, columns.penalty
    xp, move = namespace(at.A), at.A - at.last_A
    sparsity = [penalty.value(xp.astype(A, xp.float64)) for A in (at.A, at.last_A)]
    return (inner(move, at.gradient) + inner(move, at.last_gradient)) / 2 + (sparsity[0] - sparsity[1])


def _add_product(total: Array, spent: Array, factor: Array) -> None:
    spent *= factor
    total += spent


def _extrapolated(now: Array, last: Array, momentum: float) -> Array:
    if not momentum:
        return namespace(now).asarray(now, copy=True)
    point = now - last
    point *= momentum
    point += now
    return point


def _judged(point: Point, at: Iterate, metric: np.ndarray, size: float, drift: float) -> Judged:
    weights = beside(metric, at.A)
    sizes = total(row_squares(at.A) * weights), total(row_squares(at.dual) / weights)
    return Judged(at, Reading(*point[1:], *sizes, size, drift))
