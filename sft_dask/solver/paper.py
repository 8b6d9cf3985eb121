"""Algorithm 1, as published: the alternating direction method of multipliers (ADMM).

It writes the covariance term of `Problem` as w/2 |A' Cs B - Ct|^2 under the constraint A = B, both
(d_s, d_t), which makes F quadratic in each. The pairs' term and the penalty fall on B.

References
----------
C. Shen and Y. Guo, "Unsupervised Heterogeneous Domain Adaptation with Sparse Feature Transformation",
Asian Conference on Machine Learning, PMLR 95, 2018.

A. Beck and M. Teboulle, "A Fast Iterative Shrinkage-Thresholding Algorithm for Linear Inverse Problems",
SIAM Journal on Imaging Sciences 2(1), 2009. This is FISTA, which solves the B-step.
"""

from typing import NamedTuple

import numpy as np

from sft_dask.numerics.devices import Array, beside, into, namespace
from sft_dask.numerics.linalg import Inverse, add_to_diagonal, inner, ridge_map
from sft_dask.solver.columns import Columns, Share, evaluate, joined
from sft_dask.solver.curvature import Curvature, whole
from sft_dask.solver.executor import Blocks
from sft_dask.solver.penalties import clip
from sft_dask.solver.problem import Problem
from sft_dask.solver.state import SEGMENT, Iteration, Listener, Settings, State, Status

DEFAULT_RHO, FISTA_STEPS = 10.0, 50
EPSILON = 1e-4
"""The paper stops when A and B are nearer than this."""


def advance(problem: Problem, settings: Settings, blocks: Blocks, tell: Listener, state: State) -> State:
    """Run to the end of the segment, or of the solve."""
    rho, history, arrays = settings.rho or DEFAULT_RHO, list(state.history), state.arrays
    if not history:
        start = arrays["A"] if arrays else ridge_map(problem.pair_gram, problem.pair_cross, rho)  # Eq. 17
        arrays = Split(start, start, np.zeros_like(start))._asdict()
    blocks.load("float64")
    iterates = blocks.scatter(Split(**arrays))
    status: Status = "running" if len(history) < settings.max_iter else "max_iter"
    while status == "running":
        shares = blocks.shares(iterates)
        quadratic = blocks.run(0, b_quadratic, rho, *shares)
        sparse = blocks.each(b_step, iterates, common=[quadratic, rho, *shares])
        shares = blocks.shares(sparse)
        inverse = blocks.run(0, a_inverse, rho, *shares)
        iterates = blocks.each(a_step, iterates, sparse, common=[inverse, rho, *shares])
        objective, squares, gap = blocks.total(blocks.each(_read, iterates, common=shares)).tolist()
        if not np.isfinite([objective, squares, gap]).all():
            raise FloatingPointError("the iterates are not finite")
        history.append(Iteration(objective, squares**0.5 / problem.residual_scale, rho))
        tell(len(history), history[-1])
        if gap**0.5 < EPSILON:
            status = "constraint_met"
        elif len(history) >= settings.max_iter:
            status = "max_iter"
        elif len(history) % SEGMENT == 0:
            break
    return State(blocks.gather(iterates)._asdict(), {}, tuple(history), status)


class Split(NamedTuple):
    """The map, its sparse copy and the multiplier of A = B, each (d_s, columns of the block)."""

    A: Array
    B: Array
    dual: Array


class Quadratic(NamedTuple):
    """The B-step's Hessian H, as the matrix eta I - H of a gradient step, and its top eigenvalue eta."""

    descent: Array
    eta: float


def b_quadratic(columns: Columns, rho: float, *shares: Share) -> Quadratic:
    gram = whole(columns, Curvature(np.zeros(0), 1.0), shares).dense()
    top = float(namespace(gram).linalg.eigvalsh(gram)[-1])
    descent = -gram
    add_to_diagonal(descent, top)
    return Quadratic(descent, top + rho + columns.ridge)


def b_step(columns: Columns, at: Split, quadratic: Quadratic, rho: float, *shares: Share) -> Array:
    """Eq. 10, by FISTA from the last B."""
    xp, offset = namespace(at.B), _aim(columns, shares) + columns.cross + at.dual + rho * at.A
    steps = beside(np.full(offset.shape[0], 1 / quadratic.eta), offset)
    B, Q, spare, work = (xp.asarray(at.B, copy=True) for _ in range(4))
    level: Array | float = 0.0
    t = 1.0
    for _ in range(FISTA_STEPS):
        work = into(work, xp.matmul, quadratic.descent, Q)
        work += offset
        level = columns.penalty.level(work, steps, level, None, spare)
        work -= clip(work, level, spare)
        work /= quadratic.eta
        t_next = (1 + (1 + 4 * t * t) ** 0.5) / 2
        Q = into(Q, xp.subtract, work, B)
        B, work = work, B
        Q *= (t - 1) / t_next
        Q += B
        t = t_next
    return B


def a_inverse(columns: Columns, rho: float, *shares: Share) -> Inverse:
    shift = np.full(columns.cross.shape[0], rho)
    return Inverse.of(whole(columns, Curvature(shift, 1.0, pairs=False), shares), shift)


def a_step(columns: Columns, at: Split, B: Array, inverse: Inverse, rho: float, *shares: Share) -> Split:
    """Eq. 15, then the dual update of Eq. 16."""
    A = inverse.times(_aim(columns, shares) - at.dual + rho * B)
    return Split(A, B, at.dual + rho * (A - B))


def _aim(columns: Columns, shares: tuple[Share, ...]) -> Array | float:
    """Return w M Ct[:, J]."""
    if (held := columns.covariances) is None:
        return 0.0
    return columns.weight * held.lift(held.times_target(joined(shares), columns.span))


def _read(columns: Columns, at: Split, *shares: Share) -> tuple[float, float, float]:
    point, gap = evaluate(columns, at.B, *shares), at.A - at.B
    return point.objective, point.residual_squares, inner(gap, gap)
