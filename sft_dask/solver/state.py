"""What a solve is asked for, where it stands between segments, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

SEGMENT = 25
"""Iterations between returns of the state to the driver: the most that a lost worker can cost."""

Status = Literal["running", "converged", "max_iter", "stalled", "constraint_met"]


@dataclass(frozen=True)
class Settings:
    solver: str = "auto"
    rho: float | None = None  # None adapts it, or takes the paper's 10
    tol: float = 1e-3
    max_iter: int = 1000
    n_blocks: int = 1
    seed: int = 0  # of the random start, which only a problem without pairs needs
    device: str = "cpu"
    rough: bool = False  # skips the check in float64, so the objective and the residual are estimates


class Iteration(NamedTuple):
    """The map after one iteration."""

    objective: float
    residual: float
    rho: float


Listener = Callable[[int, Iteration], None]


@dataclass(frozen=True)
class State:
    """Everything that the next iterations depend on, whatever the number of blocks.

    A solver keeps nothing else between segments, so any segment can be run again. The first state holds
    only the start, as the array "A", or nothing for the ridge map.
    """

    arrays: dict[str, np.ndarray]
    scalars: dict[str, Any]
    history: tuple[Iteration, ...] = ()
    status: Status = "running"


@dataclass(frozen=True)
class Solution:
    """`objective` and `residual` are those of `mapping`, in float64. `converged` means residual <= tol."""

    mapping: np.ndarray
    objective: float
    residual: float
    converged: bool
    status: Status
    history: tuple[Iteration, ...] = field(repr=False)

    @property
    def n_iter(self) -> int:
        return len(self.history)
