"""Run the solver where a fit's settings and the current cluster say it should run."""

import time
from dataclasses import dataclass, replace

import numpy as np

from sft_dask.execution.blocks import ClusterExecutor
from sft_dask.execution.budget import solver_layout
from sft_dask.execution.context import current_client, current_resources
from sft_dask.execution.devices import own_device
from sft_dask.io.archives.stages import UNKEPT, Stages
from sft_dask.progress import report
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.problem import Problem
from sft_dask.solver.solve import solve
from sft_dask.solver.state import Iteration, Settings, Solution, State

WORK_PER_SAVE = 10
"""The solver works this many times as long as a save took before it saves again."""


def solve_here_or_on_workers(
    problem: Problem,
    given: MapSettings,
    stages: Stages = UNKEPT,
    start: np.ndarray | None = None,
    stage: str = "Solving",
    rough: bool = False,
) -> Solution:
    """`stage` names the solve in progress reports and in the checkpoint. `rough` skips the exact check."""
    n_blocks, on_workers = solver_layout(*problem.shape, given.column_blocks, current_resources())
    settings = Settings(
        solver=given.solver,
        rho=None if given.rho == "auto" else float(given.rho),
        tol=float(given.tol),
        max_iter=int(given.max_iter),
        n_blocks=int(n_blocks),
        seed=given.random_state,
        device=given.device if on_workers else own_device(given.device),
        rough=rough,
    )

    def tell(iteration: int, record: Iteration) -> None:
        # The bar shows the decades of residual gained, or the iterations used if they are further on.
        gained = np.log(max(record.residual, 1e-16)) / np.log(min(max(settings.tol, 1e-16), 0.5))
        done = min(max(gained, iteration / settings.max_iter), 0.99)
        report(stage, done, 1, f"iteration {iteration}, residual {record.residual:.1e}")

    key = stage.lower().replace(" ", "_")
    report(stage, 0, 1)
    solution = solve(
        problem,
        settings,
        start=start,
        executor=ClusterExecutor(current_client(), given.device) if on_workers else None,
        resume=_saved_state(stages, key),
        on_segment=_Saver(stages, key),
        on_iteration=tell,
    )
    report(stage, 1, 1, f"{solution.n_iter} iterations, residual {solution.residual:.1e}")
    return solution


def _saved_state(stages: Stages, name: str) -> State | None:
    if (saved := stages.read(name)) is None:
        return None
    # tol and max_iter may have changed, so the solver decides again whether it is done.
    status = saved["state"].status if saved["state"].status == "constraint_met" else "running"
    return replace(
        saved["state"], history=tuple(map(Iteration._make, saved["history"].tolist())), status=status
    )


@dataclass
class _Saver:
    stages: Stages
    name: str
    next_save: float = 0.0

    def __call__(self, state: State) -> None:
        began = time.monotonic()
        if began >= self.next_save or state.status != "running":
            history = np.array(state.history).reshape(-1, 3)
            self.stages.write(self.name, {"state": replace(state, history=()), "history": history})
            self.next_save = began + (1 + WORK_PER_SAVE) * (time.monotonic() - began)
