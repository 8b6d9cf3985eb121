"""One loop for both drivers: run a segment, repeat it if work was lost, and hand over the state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.solver.columns import split
from sft_dask.solver.controls import single_is_safe
from sft_dask.solver.driver import Driver
from sft_dask.solver.executor import Blocks, Executor, WorkLost
from sft_dask.solver.fast import FastAdmm
from sft_dask.solver.paper import PaperAdmm
from sft_dask.solver.problem import Problem
from sft_dask.solver.sketch import sketch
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
    """Minimise F from `start`, or from the ridge map, or go on from a state that `on_segment` saw.

    `Problem` defines F. `start` and the solution's map are (d_s, d_t).
    """
    if start is None and not (problem.alpha and problem.pair_cross.any()):
        # The ridge start would read the pairs that alpha = 0 drops, and zero is a stationary point.
        start = problem.random_map(settings.seed)

    def attempt(segment: Callable[[Any], State], argument: Any) -> State:
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                return segment(argument)
            except WorkLost:
                driver.blocks.forget()
                if not attempts_left:
                    raise
        raise AssertionError

    try:
        with np.errstate(over="ignore", invalid="ignore"):
            driver = _driver(problem, settings, executor or Executor(), on_iteration)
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
        np.add(mapping, 0.0, dtype=np.float64),
        max(objective, 0.0),
        residual,
        residual <= settings.tol,
        state.status,
        state.history,
    )


def _driver(
    problem: Problem, settings: Settings, executor: Executor, on_iteration: Callable[[int, Iteration], None]
) -> Driver:
    sketched = sketch(problem) if settings.solver == "auto" and single_is_safe(problem) else None
    columns = split(problem, settings.n_blocks, sketched)
    if settings.rough and sketched and sketched.error <= settings.tol:
        columns = [replace(block, covariances=block.sketched) for block in columns]  # far less to send
    blocks = Blocks(columns, executor, settings.device)
    return DRIVERS[settings.solver](problem, settings, blocks, sketched, on_iteration)
