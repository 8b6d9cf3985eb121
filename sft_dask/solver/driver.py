"""What the solve loop asks of an algorithm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sft_dask.solver.executor import Blocks
from sft_dask.solver.problem import Problem
from sft_dask.solver.sketch import Sketch
from sft_dask.solver.state import Iteration, Settings, State


@dataclass
class Driver(ABC):
    """A driver keeps nothing between calls but the `State`, so any segment can be run again."""

    problem: Problem
    settings: Settings
    blocks: Blocks
    sketch: Sketch | None
    on_iteration: Callable[[int, Iteration], None]

    @abstractmethod
    def begin(self, start: np.ndarray | None) -> State:
        """Return the state at `start`, or at the ridge map."""

    @abstractmethod
    def advance(self, state: State) -> State:
        """Run to the end of the segment, or of the solve."""

    @abstractmethod
    def result(self, state: State) -> tuple[np.ndarray, float, float]:
        """Return the sparse map of a finished state, with its objective and residual."""
