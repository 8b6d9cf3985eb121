"""The driver of the fast ADMM: momentum, rho, the safeguard, precision and stopping."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import numpy as np

from sft_dask.core import fast_steps as steps
from sft_dask.core.columns import curvature_diagonal
from sft_dask.core.fast_steps import Iterate, Reading
from sft_dask.core.linalg import inner
from sft_dask.solver.driver import Driver
from sft_dask.solver.executor import Handle
from sft_dask.solver.state import SEGMENT, Iteration, State, Status

START_RIDGE = 0.1
START_DAMPING = 5.0
EARLY_REFRESHES = (2, 6, 13)
"""M moves most at first, so H is rebuilt at these iterations as well as at each segment."""
CAUTIOUS_AFTER, WIDEN_AFTER, GIVE_UP_AFTER = 3, 8, 40
"""Failures in a row after which the dual is reset, float32 is left, and only rounding is to blame."""
SINGLE_PRECISION_WORK = 2e6
"""Below this many multiplications in a product, float32 saves nothing."""
SINGLE_PRECISION_RESIDUAL = 2e-5


@dataclass
class Controls:
    """The driver's numbers. `rho` multiplies the metric, a weight for each row with mean 1."""

    curvature: float  # the mean diagonal of H at the start
    magnitude: float  # of the terms that cancel in F
    variance: float  # w times the mean target variance: the unit of damping
    single: bool
    damping: float
    objective: float = 0.0
    residual: float = 0.0
    rho: float = 0.0
    balanced_rho: float = 0.0
    boost: float = 1.0  # the safeguard's factor on rho
    streak: int = 0  # accepted steps since momentum was reset
    failures: int = 0  # refused steps in a row that had no momentum to blame


class FastAdmm(Driver):
    """A step is kept only if F falls, so the map can neither diverge nor stop being finite."""

    def begin(self, start: np.ndarray | None) -> State:
        problem, blocks = self.problem, self.blocks
        single = self._single_is_safe()
        dtype = np.float32 if single else np.float64
        blocks.load(dtype)
        diagonal = problem.alpha * problem.pair_gram.diagonal()
        if start is None:
            shift = START_RIDGE * diagonal.mean() * _metric(diagonal) + problem.ridge
            maps = blocks.each(steps.ridge_start, common=[blocks.once(steps.pair_inverse, shift)])
        else:
            maps = blocks.scatter(start.astype(dtype))
        diagonal += steps.CURVATURE * blocks.total(blocks.each(curvature_diagonal, blocks.shares(maps)))
        weight, covariance = problem.covariance_weight, problem.target_covariance
        variance = weight * float(covariance.diagonal().mean())
        controls = Controls(
            curvature=float(diagonal.mean() + problem.ridge) or 1.0,
            magnitude=float(
                problem.alpha * problem.pair_target_squares + weight * inner(covariance, covariance)
            ),
            variance=variance,
            single=single,
            damping=START_DAMPING * variance,
        )
        metric = _metric(diagonal) if self.settings.rho is None else np.ones_like(diagonal)
        return State({"A": blocks.gather(maps), "metric": metric}, asdict(controls))

    def advance(self, state: State) -> State:
        blocks, metric = self.blocks, state.arrays["metric"]
        controls, history = Controls(**state.scalars), list(state.history)
        iterates, shares = self._restore(state, controls)
        inverse = None
        while (status := self._status(controls, len(history))) == "running":
            if inverse is not None and len(history) % SEGMENT == 0:
                arrays = {**blocks.gather(iterates)._asdict(), "metric": metric}
                return State(arrays, asdict(controls), tuple(history))
            if inverse is None or controls.failures or len(history) in EARLY_REFRESHES:
                self._retune(controls)
                inverse = blocks.once(steps.factorise, controls.rho * metric, controls.damping, *shares)
            momentum = controls.streak / (controls.streak + 3)
            step = [inverse, controls.rho * metric, momentum, controls.failures > CAUTIOUS_AFTER]
            proposals = blocks.each(steps.propose, iterates, common=step)
            proposed_shares = blocks.shares(proposals)
            judged = blocks.each(steps.judge, iterates, proposals, common=[metric, *proposed_shares])
            reading = self._read(judged)
            if self._improves(reading, controls):
                iterates, shares = blocks.pick(judged, "iterate"), proposed_shares
                self._take(reading, controls)
                controls.streak, controls.failures = controls.streak + 1, 0
            else:
                controls.streak, controls.failures = 0, controls.failures + (not momentum)
            del proposals, proposed_shares, judged
            history.append(Iteration(controls.objective, controls.residual, controls.rho))
            self.on_iteration(len(history), history[-1])
        if controls.single:
            # Only float64 may declare an end, so the reported figures are exact.
            controls.single, status = False, "running"
        else:
            history[-1] = history[-1]._replace(objective=controls.objective, residual=controls.residual)
        arrays = {"A": blocks.gather(blocks.pick(iterates, "A")), "metric": metric}
        return State(arrays, asdict(controls), tuple(history), status)

    def result(self, state: State) -> tuple[np.ndarray, float, float]:
        return state.arrays["A"], state.scalars["objective"], state.scalars["residual"]

    def _restore(self, state: State, controls: Controls) -> tuple[list[Handle], list[Handle]]:
        """Put the state on the blocks. One that holds only a map starts at rest."""
        blocks, dtype = self.blocks, np.float32 if controls.single else np.float64
        blocks.load(dtype)
        if "gradient" in state.arrays:
            iterates = blocks.scatter(Iterate(*(state.arrays[name] for name in Iterate._fields)))
            return iterates, blocks.shares(iterates)
        maps = blocks.scatter(state.arrays["A"].astype(dtype, copy=False))
        shares = blocks.shares(maps)
        judged = blocks.each(steps.begin, maps, common=[state.arrays["metric"], *shares])
        self._take(self._read(judged), controls)
        controls.streak, controls.failures, controls.boost = 0, 0, 1.0
        controls.damping = min(controls.damping, 100 * controls.variance)
        return blocks.pick(judged, "iterate"), shares

    def _read(self, judged: list[Handle]) -> Reading:
        return Reading(*self.blocks.total(self.blocks.pick(judged, "reading")).tolist())

    def _take(self, reading: Reading, controls: Controls) -> None:
        controls.objective = reading.objective + self.constant
        controls.residual = reading.residual_squares**0.5 / self.scale
        # ADMM does best near the geometric mean of the extreme curvatures. The penalty's own,
        # |dual| / |A|, stands in for the least.
        least = (reading.dual_squares / reading.map_squares) ** 0.5 if reading.map_squares else np.inf
        controls.balanced_rho = min((least * controls.curvature) ** 0.5 / 2, controls.curvature)

    def _improves(self, reading: Reading, controls: Controls) -> bool:
        if not np.isfinite(reading).all():
            return False
        change = reading.objective + self.constant - controls.objective
        epsilon = float(np.finfo(np.float32 if controls.single else np.float64).eps)
        if abs(change) > 8 * epsilon * (controls.magnitude + abs(controls.objective)):
            return change < 0
        return reading.change < 0 or reading.residual_squares**0.5 / self.scale < controls.residual

    def _retune(self, controls: Controls) -> None:
        """Shorten the steps after a failure, and otherwise let them grow back."""
        if controls.failures:
            controls.damping = max(4 * controls.damping, controls.variance / 10)
            controls.boost *= 2
        else:
            controls.damping /= 2
            controls.boost = max(controls.boost / 2, 1.0)
        least = (1e-3 if controls.single else 1e-7) * controls.curvature
        controls.rho = controls.boost * (self.settings.rho or max(controls.balanced_rho, least))

    def _status(self, controls: Controls, iteration: int) -> Status:
        if iteration and controls.residual <= self.settings.tol * (0.99 if controls.single else 1):
            return "converged"
        if iteration >= self.settings.max_iter:
            return "max_iter"
        if controls.single and not controls.residual > SINGLE_PRECISION_RESIDUAL:
            return "stalled"
        return (
            "stalled"
            if controls.failures > (WIDEN_AFTER if controls.single else GIVE_UP_AFTER)
            else "running"
        )

    def _single_is_safe(self) -> bool:
        """Float32 needs enough work to pay, and terms whose squares stay far inside its range."""
        problem = self.problem
        rows, columns = problem.shape
        matrices = [problem.pair_gram, problem.source_covariance, problem.target_covariance]
        sizes = [matrix.diagonal().mean() for matrix in matrices] + [self.scale / (rows * columns) ** 0.5]
        weights = [problem.alpha, problem.covariance_weight, problem.gamma, problem.ridge]
        return (
            rows * columns * max(rows, columns) >= SINGLE_PRECISION_WORK
            and all(1e-5 < size < 1e8 for size in sizes)
            and all(not weight or 1e-8 < weight < 1e8 for weight in weights)
        )


def _metric(diagonal: np.ndarray) -> np.ndarray:
    """Weigh rows by the root of their curvature, so that features in any units converge alike."""
    positive = diagonal[diagonal > 0]
    if not positive.size:
        return np.ones_like(diagonal)
    weights = np.sqrt(np.maximum(diagonal, 1e-3 * np.median(positive)))
    return weights / weights.mean()
