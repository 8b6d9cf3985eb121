"""One loop for both drivers: run a segment, repeat it if work was lost, and hand over the state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sft_dask.core.columns import split
from sft_dask.core.problem import Problem
from sft_dask.errors import InputError
from sft_dask.solver.driver import Driver
from sft_dask.solver.executor import Blocks, Executor, WorkLost
from sft_dask.solver.fast import FastAdmm
from sft_dask.solver.paper import PaperAdmm
from sft_dask.solver.state import Iteration, Settings, Solution, State

__all__ = ["DRIVERS", "Settings", "Solution", "solve"]

DRIVERS: dict[str, type[Driver]] = {"auto": FastAdmm, "paper": PaperAdmm}
ATTEMPTS = 5
"""Losses in a row, within one segment, after which the work itself is taken to kill workers."""


def solve(
    problem: Problem,
    settings: Settings,
    *,
    start: np.ndarray | None = None,
    executor: Executor | None = None,
    resume: State | None = None,
    on_segment: Callable[[State], None] | None = None,
    on_iteration: Callable[[int, Iteration], None] = lambda iteration, record: None,
) -> Solution:
    """Minimise F from `start`, or from the ridge map, or go on from a state that `on_segment` saw."""
    columns, constant = split(problem, settings.n_blocks)
    blocks = Blocks(columns, executor or Executor())
    driver = DRIVERS[settings.solver](problem, settings, blocks, constant, on_iteration)
    if start is None and not (problem.alpha and problem.pair_cross.any()):
        # The ridge start would read the pairs that alpha = 0 drops, and zero is a stationary point.
        start = problem.random_map(settings.seed)

    def attempt(segment: Callable[[Any], State], argument: Any) -> State:
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                return segment(argument)
            except WorkLost:
                blocks.forget()
                if not attempts_left:
                    raise
        raise AssertionError

    try:
        with np.errstate(over="ignore", invalid="ignore"):
            state = resume or attempt(driver.begin, start)
            while state.status == "running":
                state = attempt(driver.advance, state)
                if on_segment:
                    on_segment(state)
        mapping, objective, residual = driver.result(state)
        if not np.isfinite([objective, residual]).all():
            raise FloatingPointError("the objective is not finite")
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise InputError(
            f"solver={settings.solver!r} broke down on values of this size ({error}); "
            "use scaling='standard' or 'global'"
        ) from error
    return Solution(
        mapping + 0.0, max(objective, 0.0), residual, residual <= settings.tol, state.status, state.history
    )
