"""What the solve loop asks of an algorithm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sft_dask.core.problem import Problem
from sft_dask.solver.executor import Blocks
from sft_dask.solver.state import Iteration, Settings, State


@dataclass
class Driver(ABC):
    """A driver keeps nothing between calls but the `State`, so any segment can be run again."""

    problem: Problem
    settings: Settings
    blocks: Blocks
    constant: float  # completes the sum of the blocks' parts of F
    on_iteration: Callable[[int, Iteration], None]

    @cached_property
    def scale(self) -> float:
        return self.problem.residual_scale()

    @abstractmethod
    def begin(self, start: np.ndarray | None) -> State:
        """Return the state at `start`, or at the ridge map."""

    @abstractmethod
    def advance(self, state: State) -> State:
        """Run to the end of the segment, or of the solve."""

    @abstractmethod
    def result(self, state: State) -> tuple[np.ndarray, float, float]:
        """Return the sparse map of a finished state, with its objective and residual."""
