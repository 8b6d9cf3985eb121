"""The driver of Algorithm 1, as published: the alternating direction method of multipliers (ADMM).

It writes the covariance term of `Problem` as w/2 |A' Cs B - Ct|^2 under the constraint A = B, both
(d_s, d_t), which makes F quadratic in each. The pairs' term and the penalty fall on B.

References
----------
C. Shen and Y. Guo, "Unsupervised Heterogeneous Domain Adaptation with Sparse Feature Transformation",
Asian Conference on Machine Learning, PMLR 95, 2018.
"""

from __future__ import annotations

import numpy as np

from sft_dask.numerics.linalg import inner, ridge_map
from sft_dask.solver import paper_steps as steps
from sft_dask.solver.columns import Columns, Share, evaluate
from sft_dask.solver.driver import Driver
from sft_dask.solver.paper_steps import Split
from sft_dask.solver.state import SEGMENT, Iteration, State, Status

DEFAULT_RHO = 10.0
EPSILON = 1e-4
"""The paper stops when A and B are nearer than this."""


class PaperAdmm(Driver):
    @property
    def rho(self) -> float:
        return self.settings.rho or DEFAULT_RHO

    def begin(self, start: np.ndarray | None) -> State:
        if start is None:
            start = ridge_map(self.problem.pair_gram, self.problem.pair_cross, self.rho)  # Eq. 17
        return State(Split(start, start, np.zeros_like(start))._asdict(), {})

    def advance(self, state: State) -> State:
        blocks, rho, history = self.blocks, self.rho, list(state.history)
        blocks.place()
        blocks.load("float64")
        iterates = blocks.scatter(Split(**state.arrays))
        status: Status = "running" if len(history) < self.settings.max_iter else "max_iter"
        while status == "running":
            shares = blocks.shares(iterates)
            quadratic = blocks.once(steps.b_quadratic, rho, *shares)
            sparse = blocks.each(steps.b_step, iterates, common=[quadratic, rho, *shares])
            shares = blocks.shares(sparse)
            inverse = blocks.once(steps.a_inverse, rho, *shares)
            iterates = blocks.each(steps.a_step, iterates, sparse, common=[inverse, rho, *shares])
            objective, squares, gap = blocks.total(blocks.each(_read, iterates, common=shares)).tolist()
            if not np.isfinite([objective, squares, gap]).all():
                raise FloatingPointError("the iterates are not finite")
            history.append(Iteration(objective, squares**0.5 / self.problem.residual_scale, rho))
            self.on_iteration(len(history), history[-1])
            if gap**0.5 < EPSILON:
                status = "constraint_met"
            elif len(history) >= self.settings.max_iter:
                status = "max_iter"
            elif len(history) % SEGMENT == 0:
                break
        return State(blocks.gather(iterates)._asdict(), {}, tuple(history), status)

    def result(self, state: State) -> tuple[np.ndarray, float, float]:
        return state.arrays["B"], state.history[-1].objective, state.history[-1].residual


def _read(columns: Columns, at: Split, *shares: Share) -> tuple[float, float, float]:
    point, gap = evaluate(columns, at.B, *shares), at.A - at.B
    return point.objective, point.residual_squares, inner(gap, gap)
