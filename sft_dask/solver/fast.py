"""The driver of the fast ADMM: momentum, rho, the safeguard, precision and stopping."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sft_dask.core import fast_steps as steps
from sft_dask.core.columns import Columns, curvature_diagonal
from sft_dask.core.fast_steps import Iterate, Reading
from sft_dask.core.linalg import Inverse, inner
from sft_dask.core.problem import Problem
from sft_dask.solver.executor import Blocks, Handle
from sft_dask.solver.state import SEGMENT, Record, Settings, State, Status

SINGLE_PRECISION_WORK = 2e6
"""Below this many multiplications a product, float32 saves nothing."""
START_RIDGE = 0.1
RHO_FACTOR = 1.0
RHO_MAX = 1.0
METRIC_POWER = 1.0
TAU0 = 0.0
REFRESH = (2, 6, 13)
GIVE_UP = 1e8
"""Damping, over the mean curvature, at which a step that still fails shows only rounding."""


@dataclass
class Controls:
    """The driver's numbers. `rho` and `damping` multiply `metric`, a weight for each row with mean 1."""

    objective: float
    residual: float
    curvature: float  # mean diagonal of H
    magnitude: float  # of the terms that cancel in F
    single: bool
    rho: float
    ideal_rho: float = 0.0
    damping: float = 0.0
    streak: int = 0  # accepted steps since momentum was reset
    failed: bool = False  # whether the last step, taken without momentum, was refused


class FastAdmm:
    """F falls with every accepted step, so the map can neither diverge nor stop being finite."""

    def __init__(self, problem: Problem, settings: Settings, blocks: Blocks, constant: float) -> None:
        self.problem, self.settings, self.blocks, self.constant = problem, settings, blocks, constant
        self.scale = problem.residual_scale()

    def begin(self, start: np.ndarray | None) -> State:
        problem, blocks = self.problem, self.blocks
        single = self._single_is_safe()
        dtype = np.float32 if single else np.float64
        blocks.load(dtype)
        pair_diagonal = problem.alpha * problem.pair_gram.diagonal()
        if start is None:
            shift = START_RIDGE * (pair_diagonal.mean() or 1.0) * _metric(pair_diagonal) + problem.ridge
            maps = blocks.each(_ridge_start, common=[blocks.once(_pair_inverse, shift)])
        else:
            maps = blocks.scatter(start.astype(dtype))
        shares = blocks.shares(maps)
        diagonal = pair_diagonal + steps.CURVATURE * blocks.total(blocks.each(curvature_diagonal, shares))
        metric = _metric(diagonal) if self.settings.rho is None else np.ones_like(diagonal)
        covariance = problem.target_covariance
        controls = Controls(
            objective=np.inf,
            residual=np.inf,
            curvature=float(diagonal.mean() + problem.ridge) or 1.0,
            magnitude=problem.alpha * problem.pair_target_squares
            + problem.covariance_weight * inner(covariance, covariance),
            single=single,
            rho=self.settings.rho or 0.0,
        )
        controls.damping = TAU0 * controls.curvature
        iterates = self._rest_at(maps, shares, metric, controls)
        return State({**blocks.gather(iterates)._asdict(), "metric": metric}, asdict(controls))

    def advance(self, state: State) -> State:
        """Run to the end of the segment, or until the solve ends or needs more precision."""
        blocks, settings = self.blocks, self.settings
        controls, history = Controls(**state.scalars), list(state.history)
        metric = state.arrays["metric"]
        dtype = np.float32 if controls.single else np.float64
        blocks.load(dtype)
        if state.arrays["A"].dtype == dtype:
            iterates = blocks.scatter(Iterate(*(state.arrays[name] for name in Iterate._fields)))
            shares = blocks.shares(iterates)
        else:
            maps = blocks.scatter(state.arrays["A"].astype(dtype))
            shares = blocks.shares(maps)
            iterates = self._rest_at(maps, shares, metric, controls)
        inverse = None
        while (status := self._status(controls, len(history))) == "running":
            if inverse is None or controls.failed or len(history) in REFRESH:
                inverse = self._factorise(controls, metric, shares)
            momentum = controls.streak / (controls.streak + 3)
            step = [inverse, controls.rho * metric, momentum, controls.failed]
            proposals = blocks.each(steps.propose, iterates, common=step)
            proposed_shares = blocks.shares(proposals)
            judged = blocks.each(steps.judge, iterates, proposals, common=[metric, *proposed_shares])
            reading = Reading(*blocks.total(blocks.pick(judged, "reading")).tolist())
            controls.failed = False
            if self._improves(reading, controls):
                iterates, shares = blocks.pick(judged, "iterate"), proposed_shares
                self._take(reading, controls)
                controls.streak += 1
            else:
                controls.streak, controls.failed = 0, not momentum
            del proposals, proposed_shares, judged
            history.append(Record(controls.objective, controls.residual, controls.rho))
            if len(history) % SEGMENT == 0:
                break
        if controls.single and status != "running":
            # Only float64 may declare an end, so the reported figures are exact.
            controls.single, status = False, "running"
            arrays = {"A": blocks.gather(blocks.pick(iterates, "A"))}
        else:
            arrays = blocks.gather(iterates)._asdict()
        return State({**arrays, "metric": metric}, asdict(controls), tuple(history), status)

    def result(self, state: State) -> tuple[np.ndarray, float, float]:
        return state.arrays["A"], state.scalars["objective"], state.scalars["residual"]

    def _rest_at(self, maps: Any, shares: Any, metric: np.ndarray, controls: Controls) -> list[Handle]:
        judged = self.blocks.each(steps.begin, maps, common=[metric, *shares])
        self._take(Reading(*self.blocks.total(self.blocks.pick(judged, "reading")).tolist()), controls)
        controls.streak, controls.failed = 0, False
        if controls.damping > controls.curvature:
            controls.damping = controls.curvature
        return self.blocks.pick(judged, "iterate")

    def _take(self, reading: Reading, controls: Controls) -> None:
        controls.objective = reading.objective + self.constant
        controls.residual = reading.residual_squares**0.5 / self.scale
        # ADMM does best when the primal and the scaled dual variable are of one size.
        balance = (reading.dual_squares / reading.map_squares) ** 0.5 if reading.map_squares else np.inf
        controls.ideal_rho = min(RHO_FACTOR * balance, RHO_MAX * controls.curvature)

    def _improves(self, reading: Reading, controls: Controls) -> bool:
        if not np.isfinite(reading).all():
            return False
        change = reading.objective + self.constant - controls.objective
        epsilon = float(np.finfo(np.float32 if controls.single else np.float64).eps)
        if abs(change) > 8 * epsilon * (controls.magnitude + abs(controls.objective)):
            return change < 0
        return reading.change < 0 or reading.residual_squares**0.5 / self.scale < controls.residual

    def _factorise(self, controls: Controls, metric: np.ndarray, shares: list[Handle]) -> Handle:
        least = (1e-4 if controls.single else 1e-10) * controls.curvature
        controls.rho = self.settings.rho or max(controls.ideal_rho, least)
        if controls.failed:
            controls.damping = max(4 * controls.damping, 2 * controls.rho, least)
        else:
            controls.damping /= 4
        shift = max(controls.rho + controls.damping, least) * metric
        return self.blocks.once(_shifted_inverse, shift, *shares)

    def _status(self, controls: Controls, iteration: int) -> Status:
        if controls.residual <= self.settings.tol and iteration:
            return "converged"
        if iteration >= self.settings.max_iter:
            return "max_iter"
        if controls.single and (controls.residual < 2e-5 or controls.damping > controls.curvature):
            return "stalled"
        return "stalled" if controls.damping > GIVE_UP * controls.curvature else "running"

    def _single_is_safe(self) -> bool:
        """Float32 needs enough work to pay, and terms whose squares stay far inside its range."""
        problem = self.problem
        rows, columns = problem.shape
        sizes = [problem.pair_gram.diagonal().mean(), problem.target_covariance.diagonal().mean()]
        sizes += [problem.source_covariance.diagonal().mean(), self.scale / (rows * columns) ** 0.5]
        weights = [problem.alpha, problem.covariance_weight, problem.gamma, problem.ridge]
        return (
            rows * columns * max(rows, columns) >= SINGLE_PRECISION_WORK
            and all(1e-5 < size < 1e8 for size in sizes)
            and all(not weight or 1e-8 < weight < 1e8 for weight in weights)
        )


def _metric(diagonal: np.ndarray) -> np.ndarray:
    """Weigh rows by their curvature, so that features in any units converge alike."""
    positive = diagonal[diagonal > 0]
    if not positive.size:
        return np.ones_like(diagonal)
    weights = np.maximum(diagonal, 1e-3 * np.median(positive)) ** METRIC_POWER
    return weights / weights.mean()


def _shifted_inverse(columns: Columns, shift: np.ndarray, *shares: Any) -> Inverse:
    for _ in range(12):
        if (inverse := steps.factorise(columns, shift, *shares)) is not None:
            return inverse
        shift = 10 * shift
    raise FloatingPointError("the curvature is not finite")


def _pair_inverse(columns: Columns, shift: np.ndarray) -> Inverse:
    return Inverse.of(columns.pairs, shift)


def _ridge_start(columns: Columns, inverse: Inverse) -> np.ndarray:
    return inverse.times(columns.cross)
