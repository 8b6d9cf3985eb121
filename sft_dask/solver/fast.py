"""The driver of the fast ADMM: the iteration, its safeguard, the changes of precision and stopping."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import numpy as np

from sft_dask.core import fast_steps as steps
from sft_dask.core.curvature import Curvature, diagonal_share, is_thin
from sft_dask.core.fast_steps import Iterate, Reading
from sft_dask.solver.controls import START_DAMPING, Controls, row_metric, single_is_safe
from sft_dask.solver.driver import Driver
from sft_dask.solver.executor import Handle, placed
from sft_dask.solver.inversion import inverses
from sft_dask.solver.state import SEGMENT, Iteration, State, Status

START_RIDGE = 0.1
INNER_STEPS = 4
CAUTIOUS_AFTER, WIDEN_AFTER, GIVE_UP_AFTER = 3, 8, 40
"""Failures in a row after which the dual is reset, float32 is left, and only rounding is to blame."""
SINGLE_PRECISION_RESIDUAL = 2e-5


@dataclass
class _Segment:
    """What a segment holds between iterations. The lists have a handle for each block."""

    controls: Controls
    metric: np.ndarray
    iterates: list[Handle]
    shares: list[Handle]
    steppers: list[Handle] | None = None
    built_from: list[Handle] | None = None  # the shares in the steppers


class FastAdmm(Driver):
    """A step is kept only if F falls, so the map can neither diverge nor stop being finite."""

    def begin(self, start: np.ndarray | None) -> State:
        return State({} if start is None else {"A": start}, {})

    def advance(self, state: State) -> State:
        blocks, history = self.blocks, list(state.history)
        blocks.place()
        segment = self._restore(state) if state.scalars else self._start(state.arrays.get("A"))
        controls = segment.controls
        while (status := self._status(controls, len(history))) == "running" or not self._may_end(
            status, controls
        ):
            if status != "running":
                segment, history = self._widen(segment, status, history)
            elif len(history) % SEGMENT == 0 and len(history) > len(state.history):
                arrays = {**blocks.gather(segment.iterates)._asdict(), "metric": segment.metric}
                return State(arrays, asdict(controls), tuple(history))
            else:
                self._iterate(segment)
                history.append(Iteration(controls.objective, controls.residual, controls.rho))
                self.on_iteration(len(history), history[-1])
        history[-1] = history[-1]._replace(objective=controls.objective, residual=controls.residual)
        arrays = {"A": blocks.gather(blocks.pick(segment.iterates, "A")), "metric": segment.metric}
        return State(arrays, asdict(controls), tuple(history), status)

    def result(self, state: State) -> tuple[np.ndarray, float, float]:
        return state.arrays["A"], state.scalars["objective"], state.scalars["residual"]

    def _start(self, start: np.ndarray | None) -> _Segment:
        problem, blocks, weight = self.problem, self.blocks, self.problem.covariance_weight
        variance = weight * float(problem.target_covariance.diagonal().mean())
        controls = Controls(
            curvature=0.0,
            magnitude=problem.alpha * problem.pair_target_squares
            + (weight and weight * problem.target_squares),
            variance=variance,
            single=single_is_safe(problem),
            damping=START_DAMPING * variance,
            sketched=self.sketch is not None,
        )
        blocks.load(controls.precision)
        diagonal = problem.alpha * problem.pair_gram.diagonal()
        if start is None:
            ridge = Curvature(START_RIDGE * diagonal.mean() * row_metric(diagonal))
            maps = blocks.each(
                steps.ridge_start, inverses(blocks, ridge, [], is_thin(blocks.columns[0], None))
            )
        else:
            maps = blocks.scatter(start)
        shares = blocks.shares(maps)
        diagonal += steps.CURVATURE * blocks.total(blocks.each(diagonal_share, shares))
        controls.curvature = float(diagonal.mean() + problem.ridge) or 1.0
        metric = row_metric(diagonal) if self.settings.rho is None else np.ones_like(diagonal)
        return self._at_rest(controls, metric, maps, shares)

    def _restore(self, state: State) -> _Segment:
        """Put a state on the blocks. One that lacks the iterate before it starts at rest."""
        blocks, controls, metric = self.blocks, Controls(**state.scalars), state.arrays["metric"]
        controls.sketched &= self.sketch is not None
        blocks.load(controls.precision)
        if "last_A" in state.arrays:
            iterates = blocks.scatter(Iterate(*(state.arrays[name] for name in Iterate._fields)))
            return _Segment(controls, metric, iterates, blocks.shares(iterates))
        maps = blocks.scatter(state.arrays["A"])
        return self._at_rest(controls, metric, maps, blocks.shares(maps))

    def _at_rest(
        self, controls: Controls, metric: np.ndarray, maps: list[Handle], shares: list[Handle]
    ) -> _Segment:
        judged = self.blocks.each(steps.begin, maps, common=[metric, *shares])
        controls.take(self._read(judged), self.problem.residual_scale)
        controls.rest()
        return _Segment(controls, metric, self.blocks.pick(judged, "iterate"), shares)

    def _iterate(self, segment: _Segment) -> None:
        blocks, controls = self.blocks, segment.controls
        cautious = controls.failures > CAUTIOUS_AFTER
        plain = cautious or not blocks.columns[0].penalty.gamma
        if not (segment.steppers and segment.built_from) or controls.is_stale(self.settings.rho):
            segment.steppers = None  # frees their memory first
            segment.steppers, segment.built_from = self._steppers(segment, plain), segment.shares
        step = [controls.momentum, 1 if plain else INNER_STEPS, cautious]
        proposals = blocks.each(steps.propose, segment.iterates, segment.steppers, common=step)
        shares = blocks.shares(proposals)
        own = segment.iterates, proposals, shares, segment.built_from
        judged = blocks.each(steps.judge, *own, common=[segment.metric, *shares])
        reading = self._read(judged)
        if self._improves(judged, reading, controls):
            segment.iterates, segment.shares = blocks.pick(judged, "iterate"), shares
            controls.accept(reading, self.problem.residual_scale)
        else:
            controls.refuse()

    def _steppers(self, segment: _Segment, plain: bool) -> list[Handle]:
        blocks, controls, first = self.blocks, segment.controls, self.blocks.columns[0]
        controls.retune(self.settings.rho)
        rho = controls.rho * segment.metric
        thin = is_thin(first, first.sketched if controls.sketched else first.covariances)
        inverted = inverses(blocks, Curvature(rho, steps.CURVATURE, controls.damping), segment.shares, thin)
        return blocks.each(steps.stepper, inverted, common=[rho, 1.0 if plain else steps.RELAXATION])

    def _read(self, judged: list[Handle]) -> Reading:
        return Reading(*self.blocks.total(self.blocks.pick(judged, "reading")).tolist())

    def _improves(self, judged: list[Handle], reading: Reading, controls: Controls) -> bool:
        if not np.isfinite(reading).all():
            return False
        change = reading.objective - controls.objective
        epsilon = float(np.finfo(np.float32 if controls.single else np.float64).eps)
        if abs(change) > 8 * epsilon * (controls.magnitude + abs(controls.objective)):
            return change < 0
        if reading.residual_squares**0.5 / self.problem.residual_scale < controls.residual:
            return True
        return bool(self.blocks.total(self.blocks.each(steps.change, judged)) < 0)

    def _status(self, controls: Controls, iteration: int) -> Status:
        goal = self.settings.tol * (0.99 if controls.single else 1)
        if controls.sketched and self.sketch:
            goal = max(0.9 * goal, self.sketch.error / 2)
        if iteration and controls.residual <= goal:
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

    def _may_end(self, status: Status, controls: Controls) -> bool:
        """Unless the solve is rough, only float64 may declare an end, so the reported figures are exact."""
        if not controls.single:
            return True
        return self.settings.rough and status != "stalled" and self._is_near_end(status, controls)

    def _is_near_end(self, status: Status, controls: Controls) -> bool:
        if not (controls.sketched and self.sketch) or status == "max_iter":
            return True
        return status == "converged" and self.sketch.error <= self.settings.tol

    def _widen(
        self, segment: _Segment, status: Status, history: list[Iteration]
    ) -> tuple[_Segment, list[Iteration]]:
        """Go from the sketch to float32, or from either to float64, and evaluate the map there."""
        blocks, controls = self.blocks, segment.controls
        sketched, estimate = controls.sketched, controls.objective
        controls.single, controls.sketched = not self._is_near_end(status, controls), False
        maps = blocks.pick(segment.iterates, "A")
        segment.iterates, segment.shares, segment.steppers, segment.built_from = [], [], None, None
        blocks.load(controls.precision)
        maps = blocks.each(placed, maps)
        segment = self._at_rest(controls, segment.metric, maps, blocks.shares(maps))
        if sketched:  # what the sketch misses of F is now known, and changes little with the map
            history = [
                past._replace(objective=past.objective + controls.objective - estimate) for past in history
            ]
        return segment, history
