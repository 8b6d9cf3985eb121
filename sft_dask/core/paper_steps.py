"""The three steps of Algorithm 1 on a block of columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sft_dask.core.columns import Columns, Share, curvature, joined
from sft_dask.core.linalg import Inverse
from sft_dask.core.penalties import clip

FISTA_STEPS = 50


class Iterate(NamedTuple):
    A: np.ndarray
    B: np.ndarray
    dual: np.ndarray


class Quadratic(NamedTuple):
    """The B-step's Hessian H, as the matrix I - H / eta of a gradient step, and its top eigenvalue."""

    descent: np.ndarray
    eta: float


def b_quadratic(columns: Columns, rho: float, *shares: Share) -> Quadratic:
    hessian = curvature(columns, shares, 1.0).dense() + (rho + columns.ridge) * np.eye(len(columns.cross))
    eta = float(np.linalg.eigvalsh(hessian)[-1])
    return Quadratic(np.eye(len(hessian)) - hessian / eta, eta)


def b_step(columns: Columns, at: Iterate, quadratic: Quadratic, rho: float, *shares: Share) -> np.ndarray:
    """Eq. 10, by FISTA from the last B."""
    offset = (_aim(columns, shares) + columns.cross + at.dual + rho * at.A) / quadratic.eta
    steps = np.full((len(offset), 1), 1 / quadratic.eta)
    B, Q, spare, work = at.B.copy(), at.B.copy(), np.empty_like(at.B), np.empty_like(at.B)
    level: np.ndarray | float = 0.0
    t = 1.0
    for _ in range(FISTA_STEPS):
        np.matmul(quadratic.descent, Q, out=work)
        work += offset
        level = columns.penalty.level(work, steps, level)
        np.subtract(work, clip(work, level / quadratic.eta, out=spare), out=spare)
        B, spare = spare, B
        t_next = (1 + (1 + 4 * t * t) ** 0.5) / 2
        np.subtract(B, spare, out=Q)
        Q *= (t - 1) / t_next
        Q += B
        t = t_next
    return B


def a_inverse(columns: Columns, rho: float, *shares: Share) -> Inverse:
    return Inverse.of(curvature(columns, shares, 1.0, pairs=False), np.full(len(columns.cross), rho))


def a_step(
    columns: Columns, at: Iterate, B: np.ndarray, inverse: Inverse, rho: float, *shares: Share
) -> Iterate:
    """Eq. 15, then the dual update of Eq. 16."""
    A = inverse.times(_aim(columns, shares) - at.dual + rho * B)
    return Iterate(A, B, at.dual + rho * (A - B))


def _aim(columns: Columns, shares: tuple[Share, ...]) -> np.ndarray | float:
    """Return w M Ct[:, J]."""
    if columns.source is None:
        return 0.0
    return columns.weight * columns.lift(columns.times_target(joined(shares)))
