"""One loop for both drivers: run a segment, repeat it if work was lost, and hand over the state."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sft_dask.errors import InputError
from sft_dask.solver import paper
from sft_dask.solver.columns import split
from sft_dask.solver.controls import single_is_safe
from sft_dask.solver.executor import Blocks, Executor, WorkLost
from sft_dask.solver.fast import FastAdmm
from sft_dask.solver.problem import Problem
from sft_dask.solver.sketch import sketch
from sft_dask.solver.state import Listener, Settings, Solution, State

SOLVERS = ("auto", "paper")
ATTEMPTS = 5
"""Losses in a row, within one segment, after which the work itself is taken to kill workers."""


def solve(
    problem: Problem,
    settings: Settings,
    *,
    start: np.ndarray | None = None,
    executor: Executor | None = None,
    resume: State | None = None,
    on_segment: Callable[[State], None] = lambda state: None,
    on_iteration: Listener = lambda iteration, record: None,
) -> Solution:
    """Minimise F from `start`, or from the ridge map, or go on from a state that `on_segment` saw.

    `Problem` defines F. `start` and the solution's map are (d_s, d_t).
    """
    if start is None and not (problem.alpha and problem.pair_cross.any()):
        # The ridge start would read the pairs that alpha = 0 drops, and zero is a stationary point.
        start = problem.random_map(settings.seed)
    state, losses = resume or State({} if start is None else {"A": start}, {}), 0
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            sketched = sketch(problem) if settings.solver == "auto" and single_is_safe(problem) else None
            columns = split(problem, settings.n_blocks, sketched)
            if settings.rough and sketched and sketched.error <= settings.tol:
                columns = [replace(own, covariances=own.sketched) for own in columns]  # far less to send
            blocks = Blocks(columns, executor or Executor(), settings.device)
            while state.status == "running":
                try:
                    blocks.place()
                    if settings.solver == "paper":
                        state = paper.advance(problem, settings, blocks, on_iteration, state)
                    else:
                        state = FastAdmm(problem, settings, blocks, sketched, on_iteration).advance(state)
                    losses = 0
                except WorkLost:
                    blocks, losses = Blocks(columns, blocks.executor, blocks.device), losses + 1
                    if losses == ATTEMPTS:
                        raise
                else:
                    on_segment(state)
        objective, residual, _ = state.history[-1]
        if not np.isfinite([objective, residual]).all():
            raise FloatingPointError("the objective is not finite")
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise InputError(
            f"solver={settings.solver!r} broke down on values of this size ({error}); "
            "use scaling='standard' or 'global'"
        ) from error
    mapping = np.add(state.arrays["B" if settings.solver == "paper" else "A"], 0.0, dtype=np.float64)
    converged = residual <= settings.tol
    return Solution(mapping, max(objective, 0.0), residual, converged, state.status, state.history)
