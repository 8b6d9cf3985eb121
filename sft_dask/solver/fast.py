"""The driver of the fast ADMM: the iteration, its safeguard, and the forms that the problem passes through.

It minimises the F of `Problem` by the steps of `fast_steps`, which names the method.
A solve may begin on a softened or a sketched problem, goes on in float32, and ends in float64.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sft_dask.solver import fast_steps as steps
from sft_dask.solver.controls import START_DAMPING, Controls, is_stiff, row_metric, single_is_safe
from sft_dask.solver.curvature import Curvature, diagonal_share, is_thin
from sft_dask.solver.driver import Driver
from sft_dask.solver.executor import Handle, placed
from sft_dask.solver.fast_steps import Iterate, Reading
from sft_dask.solver.inversion import inverses
from sft_dask.solver.state import SEGMENT, Iteration, State, Status

START_RIDGE = 0.1
SOFTNESS, SOFT_ITERATIONS, SOFT_GAIN = 0.1, 20, 2e-3
"""A stiff problem starts with this share of w, for up to so many steps that gain this share of F."""
MIN_ITERATIONS_TO_SOFTEN = 16
CAUTIOUS_AFTER, WIDEN_AFTER, GIVE_UP_AFTER = 3, 8, 40
"""Failures in a row after which the dual is reset, float32 is left, and only rounding is to blame."""
SINGLE_PRECISION_RESIDUAL = 2e-5


@dataclass
class _Segment:
    """What a segment holds between iterations. The lists have a handle for each block."""

    controls: Controls
    metric: np.ndarray
    history: list[Iteration]
    iterates: list[Handle]
    shares: list[Handle]
    steppers: list[Handle] | None = None
    built_from: list[Handle] | None = None  # the shares in the steppers


class FastAdmm(Driver):
    """A step is kept only if F falls, so the map can neither diverge nor stop being finite."""

    def begin(self, start: np.ndarray | None) -> State:
        return State({} if start is None else {"A": start}, {})

    def advance(self, state: State) -> State:
        blocks = self.blocks
        blocks.place()
        segment = self._restore(state) if state.scalars else self._start(state.arrays.get("A"))
        controls, history = segment.controls, segment.history
        while True:
            status = self._status(controls, len(history))
            if status != "running" and self._may_end(status, controls):
                history[-1] = history[-1]._replace(objective=controls.objective, residual=controls.residual)
                arrays = {"A": blocks.gather(blocks.pick(segment.iterates, "A"))}
                break
            if status != "running":
                self._tighten(segment, status)
            elif len(history) % SEGMENT == 0 and len(history) > len(state.history):
                arrays = blocks.gather(segment.iterates)._asdict()
                break
            else:
                self._iterate(segment)
                self.on_iteration(len(history), history[-1])
        return State(arrays | {"metric": segment.metric}, asdict(controls), tuple(history), status)

    def result(self, state: State) -> tuple[np.ndarray, float, float]:
        return state.arrays["A"], state.scalars["objective"], state.scalars["residual"]

    def _start(self, start: np.ndarray | None) -> _Segment:
        problem, blocks, weight = self.problem, self.blocks, self.problem.covariance_weight
        variance = weight * float(problem.target_covariance.diagonal().mean())
        covariance_size = weight and weight * problem.target_squares
        has_time = self.settings.max_iter >= MIN_ITERATIONS_TO_SOFTEN
        controls = Controls(
            curvature=0.0,
            magnitude=float(problem.alpha * problem.pair_target_squares + covariance_size),
            variance=variance,
            single=single_is_safe(problem),
            damping=START_DAMPING * variance,
            sketched=self.sketch is not None,
            stiffness=SOFTNESS if has_time and self.sketch is None and is_stiff(problem) else 1.0,
            rank_share=problem.rank_share,
        )
        blocks.load(controls.precision, controls.stiffness)
        diagonal = problem.alpha * problem.pair_gram.diagonal()
        if start is None:
            ridge = Curvature(START_RIDGE * diagonal.mean() * row_metric(diagonal))
            inverted = inverses(blocks, ridge, [], is_thin(blocks.columns[0], None))
            maps = blocks.each(steps.ridge_start, inverted)
        else:
            maps = blocks.scatter(start)
        shares = blocks.shares(maps)
        diagonal += steps.CURVATURE / controls.stiffness * blocks.total(blocks.each(diagonal_share, shares))
        controls.curvature = float(diagonal.mean() + problem.ridge) or 1.0
        metric = row_metric(diagonal) if self.settings.rho is None else np.ones_like(diagonal)
        return self._at_rest(_Segment(controls, metric, [], [], shares), maps)

    def _restore(self, state: State) -> _Segment:
        """Put a state on the blocks. One that lacks the iterate before it starts at rest."""
        blocks, controls = self.blocks, Controls(**state.scalars)
        controls.sketched &= self.sketch is not None
        blocks.load(controls.precision, controls.stiffness)
        kept = controls, state.arrays["metric"], list(state.history)
        if "last_A" in state.arrays:
            iterates = blocks.scatter(Iterate(*(state.arrays[name] for name in Iterate._fields)))
            return _Segment(*kept, iterates, blocks.shares(iterates))
        maps = blocks.scatter(state.arrays["A"])
        return self._at_rest(_Segment(*kept, [], blocks.shares(maps)), maps)

    def _at_rest(self, segment: _Segment, maps: list[Handle], duals: list[Any] | None = None) -> _Segment:
        common = [segment.metric, *segment.shares]
        judged = self.blocks.each(steps.begin, maps, duals or [None] * len(maps), common=common)
        segment.controls.take(self._read(judged), self.problem.residual_scale)
        segment.controls.rest()
        segment.iterates = self.blocks.pick(judged, "iterate")
        return segment

    def _iterate(self, segment: _Segment) -> None:
        blocks, controls = self.blocks, segment.controls
        cautious = controls.failures > CAUTIOUS_AFTER
        plain = cautious or not blocks.columns[0].penalty.gamma
        if not (segment.steppers and segment.built_from) or controls.is_stale(self.settings.rho):
            segment.steppers = None  # frees their memory first
            segment.steppers, segment.built_from = self._steppers(segment, plain), segment.shares
        step = [controls.momentum, 1 if plain else controls.inner_steps(self.problem.ridge), cautious]
        proposals = blocks.each(steps.propose, segment.iterates, segment.steppers, common=step)
        shares = blocks.shares(proposals)
        own = segment.iterates, proposals, shares, segment.built_from
        judged = blocks.each(steps.judge, *own, common=[segment.metric, *shares])
        reading = self._read(judged)
        soft, improves = controls.stiffness < 1, self._improves(judged, reading, controls)
        gain = 1 - controls.stiffened(reading) / controls.stiff_objective if soft else 0.0
        if improves and gain >= 0:
            segment.iterates, segment.shares = blocks.pick(judged, "iterate"), shares
            controls.accept(reading, self.problem.residual_scale, self.settings.tol)
        else:
            controls.refuse()
        segment.history.append(Iteration(controls.stiff_objective, controls.residual, controls.rho))
        if soft and improves and gain < SOFT_GAIN:
            self._tighten(segment, "stalled")

    def _steppers(self, segment: _Segment, plain: bool) -> list[Handle]:
        blocks, controls, first = self.blocks, segment.controls, self.blocks.columns[0]
        controls.retune(self.settings.rho)
        rho = controls.rho * segment.metric
        curvature = Curvature(rho, steps.CURVATURE, controls.stiffness * controls.damping)
        thin = is_thin(first, first.sketched if controls.sketched else first.covariances)
        inverted = inverses(blocks, curvature, segment.shares, thin)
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
        """Say where the solve stands on the problem in its present form."""
        goal = self.settings.tol * (0.99 if controls.single else 1)
        if controls.sketched and self.sketch:
            goal = max(0.9 * goal, self.sketch.error / 3)
        if iteration and controls.residual <= goal:
            return "converged"
        most = self.settings.max_iter
        if iteration >= (min(SOFT_ITERATIONS, most // 2) if controls.stiffness < 1 else most):
            return "max_iter"
        if controls.single and not controls.residual > SINGLE_PRECISION_RESIDUAL:
            return "stalled"
        stalled = controls.failures > (WIDEN_AFTER if controls.single else GIVE_UP_AFTER)
        return "stalled" if stalled else "running"

    def _may_end(self, status: Status, controls: Controls) -> bool:
        """Unless the solve is rough, only float64 may declare an end, so the reported figures are exact."""
        if controls.stiffness < 1:
            return False
        is_enough = self.settings.rough and status != "stalled" and not self._needs_float32(status, controls)
        return is_enough or not controls.single

    def _needs_float32(self, status: Status, controls: Controls) -> bool:
        """Say whether the sketch has probably left more iterations to do."""
        if not (controls.sketched and self.sketch) or status == "max_iter":
            return False
        return status != "converged" or self.sketch.error > 2 * self.settings.tol

    def _tighten(self, segment: _Segment, status: Status) -> None:
        """Go on to the next form of the problem, and evaluate the map there."""
        blocks, controls = self.blocks, segment.controls
        sketched, estimate = controls.sketched, controls.objective
        if controls.stiffness < 1:
            controls.stiffness = 1.0
        else:
            controls.single, controls.sketched = self._needs_float32(status, controls), False
        kept = [blocks.pick(segment.iterates, name) for name in ("A", "dual")]
        segment.iterates, segment.shares, segment.steppers, segment.built_from = [], [], None, None
        blocks.load(controls.precision)
        maps, duals = (blocks.each(placed, handles) for handles in kept)
        del kept
        segment.shares = blocks.shares(maps)
        self._at_rest(segment, maps, duals)
        if sketched:  # what the sketch misses of F is now known, and changes little with the map
            missed = controls.objective - estimate
            segment.history[:] = [
                past._replace(objective=past.objective + missed) for past in segment.history
            ]
