"""Run the solver where an estimator's parameters and the current cluster say it should run."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from sft_dask.clusters.context import current_client, current_resources
from sft_dask.core.problem import Problem
from sft_dask.parallel.blocks import ClusterExecutor
from sft_dask.parallel.budget import solver_layout
from sft_dask.progress import report
from sft_dask.solver.solve import solve
from sft_dask.solver.state import Iteration, Settings, Solution
from sft_dask.storage.checkpoint import Checkpoint


def solve_here_or_on_workers(
    problem: Problem,
    parameters: Mapping[str, Any],
    checkpoint: Checkpoint | None = None,
    start: np.ndarray | None = None,
    stage: str = "Solving",
) -> Solution:
    """`stage` names the solve in progress reports and in the checkpoint."""
    n_blocks, on_workers = solver_layout(*problem.shape, parameters["column_blocks"], current_resources())
    settings = Settings(
        solver=parameters["solver"],
        rho=None if parameters["rho"] == "auto" else float(parameters["rho"]),
        tol=float(parameters["tol"]),
        max_iter=int(parameters["max_iter"]),
        n_blocks=int(n_blocks),
        seed=parameters["random_state"],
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
        executor=ClusterExecutor(current_client()) if on_workers else None,
        resume=checkpoint.solver_state(key) if checkpoint else None,
        on_segment=partial(checkpoint.save_solver_state, key) if checkpoint else None,
        on_iteration=tell,
    )
    report(stage, 1, 1, f"{solution.n_iter} iterations, residual {solution.residual:.1e}")
    return solution
