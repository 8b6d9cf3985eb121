"""The driver of the fast ADMM: the iteration, its safeguard, and the forms that the problem passes through.

It minimises the F of `Problem` by the steps of `fast_steps`, which names the method.
A solve may begin on a softened or a sketched problem, goes on in float32, and ends in float64.
"""

from dataclasses import asdict, dataclass, field

import numpy as np

from sft_dask.solver import fast_steps as steps
from sft_dask.solver.controls import START_DAMPING, Controls, is_stiff, row_metric, single_is_safe
from sft_dask.solver.curvature import Curvature, diagonal_share, is_thin
from sft_dask.solver.executor import Blocks, Handle, placed
from sft_dask.solver.fast_steps import Iterate, Reading
from sft_dask.solver.inversion import inverses
from sft_dask.solver.problem import Problem
from sft_dask.solver.sketch import Sketch
from sft_dask.solver.state import SEGMENT, Iteration, Listener, Settings, State, Status

START_RIDGE = 0.1
SOFTNESS, SOFT_ITERATIONS, SOFT_GAIN = 0.1, 20, 2e-3
"""A stiff problem starts with this share of w, for up to so many steps that gain this share of F."""
MIN_ITERATIONS_TO_SOFTEN = 16
CAUTIOUS_AFTER, WIDEN_AFTER, GIVE_UP_AFTER = 3, 8, 40
"""Failures in a row after which the dual is reset, float32 is left, and only rounding is to blame."""
SINGLE_PRECISION_RESIDUAL = 2e-5


@dataclass
class FastAdmm:
    """One segment of a solve. A step is kept only if F falls, so the map cannot diverge or stop being finite.

    The lists of handles have one for each block.
    """

    problem: Problem
    settings: Settings
    blocks: Blocks
    sketch: Sketch | None
    on_iteration: Listener
    iterates: list[Handle] = field(default_factory=list)
    steppers: list[Handle] = field(default_factory=list)
    built_from: list[Handle] = field(default_factory=list)  # the shares in the steppers

    def advance(self, state: State) -> State:
        """Run to the end of the segment, or of the solve."""
        self.history = history = list(state.history)
        self.controls = controls = Controls(**state.scalars) if state.scalars else self._first_controls()
        controls.sketched &= self.sketch is not None
        blocks, arrays = self.blocks, state.arrays
        blocks.load(controls.precision, controls.stiffness)
        if not state.scalars:
            self._start(arrays.get("A"))
        else:
            self._restore(arrays)
        while True:
            status = self._status()
            if status != "running" and self._may_end(status):
                history[-1] = history[-1]._replace(objective=controls.objective, residual=controls.residual)
                arrays = {"A": blocks.gather(blocks.pick(self.iterates, "A"))}
                break
            if status != "running":
                self._tighten(status)
            elif len(history) % SEGMENT == 0 and len(history) > len(state.history):
                arrays = blocks.gather(self.iterates)._asdict()
                break
            else:
                self._iterate()
                self.on_iteration(len(history), history[-1])
        return State(arrays | {"metric": self.metric}, asdict(controls), tuple(history), status)

    def _first_controls(self) -> Controls:
        problem, weight = self.problem, self.problem.covariance_weight
        variance = weight * float(problem.target_covariance.diagonal().mean())
        covariance_size = weight and weight * problem.target_squares
        has_time = self.settings.max_iter >= MIN_ITERATIONS_TO_SOFTEN
        return Controls(
            curvature=0.0,
            magnitude=float(problem.alpha * problem.pair_target_squares + covariance_size),
            variance=variance,
            single=single_is_safe(problem),
            damping=START_DAMPING * variance,
            sketched=self.sketch is not None,
            stiffness=SOFTNESS if has_time and self.sketch is None and is_stiff(problem) else 1.0,
            rank_share=problem.rank_share,
        )

    def _start(self, start: np.ndarray | None) -> None:
        problem, blocks, controls = self.problem, self.blocks, self.controls
        diagonal = problem.alpha * problem.pair_gram.diagonal()
        if start is None:
            ridge = Curvature(START_RIDGE * diagonal.mean() * row_metric(diagonal))
            maps = blocks.each(
                steps.ridge_start, inverses(blocks, ridge, [], is_thin(blocks.columns[0], None))
            )
        else:
            maps = blocks.scatter(start)
        self.shares = shares = blocks.shares(maps)
        diagonal += steps.CURVATURE / controls.stiffness * blocks.total(blocks.each(diagonal_share, shares))
        controls.curvature = float(diagonal.mean() + problem.ridge) or 1.0
        self.metric = row_metric(diagonal) if self.settings.rho is None else np.ones_like(diagonal)
        self._rest_at(maps)

    def _restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Put a state on the blocks. One that lacks the iterate before it starts at rest."""
        whole = Iterate(*(arrays[name] for name in Iterate._fields)) if "last_A" in arrays else arrays["A"]
        self.metric, self.iterates = arrays["metric"], self.blocks.scatter(whole)
        self.shares = self.blocks.shares(self.iterates)
        if "last_A" not in arrays:
            self._rest_at(self.iterates)

    def _rest_at(self, maps: list[Handle], duals: list[Handle] | None = None) -> None:
        common = [self.metric, *self.shares]
        judged = self.blocks.each(steps.begin, maps, duals or [None] * len(maps), common=common)
        self.controls.take(self._read(judged), self.problem.residual_scale)
        self.controls.rest()
        self.iterates = self.blocks.pick(judged, "iterate")

    def _iterate(self) -> None:
        blocks, controls = self.blocks, self.controls
        cautious = controls.failures > CAUTIOUS_AFTER
        plain = cautious or not blocks.columns[0].penalty.gamma
        if not self.steppers or controls.is_stale(self.settings.rho):
            self.steppers = []  # frees their memory first
            self.steppers, self.built_from = self._steppers(plain), self.shares
        step = [controls.momentum, 1 if plain else controls.inner_steps(self.problem.ridge), cautious]
        proposals = blocks.each(steps.propose, self.iterates, self.steppers, common=step)
        shares = blocks.shares(proposals)
        own = self.iterates, proposals, shares, self.built_from
        judged = blocks.each(steps.judge, *own, common=[self.metric, *shares])
        reading = self._read(judged)
        soft, improves = controls.stiffness < 1, self._improves(judged, reading)
        gain = 1 - controls.stiffened(reading) / controls.stiff_objective if soft else 0.0
        if improves and gain >= 0:
            self.iterates, self.shares = blocks.pick(judged, "iterate"), shares
            controls.accept(reading, self.problem.residual_scale, self.settings.tol)
        else:
            controls.refuse()
        self.history.append(Iteration(controls.stiff_objective, controls.residual, controls.rho))
        if soft and improves and gain < SOFT_GAIN:
            self._tighten("stalled")

    def _steppers(self, plain: bool) -> list[Handle]:
        blocks, controls, first = self.blocks, self.controls, self.blocks.columns[0]
        controls.retune(self.settings.rho)
        rho = controls.rho * self.metric
        curvature = Curvature(rho, steps.CURVATURE, controls.stiffness * controls.damping)
        thin = is_thin(first, first.sketched if controls.sketched else first.covariances)
        inverted = inverses(blocks, curvature, self.shares, thin)
        return blocks.each(steps.stepper, inverted, common=[rho, 1.0 if plain else steps.RELAXATION])

    def _read(self, judged: list[Handle]) -> Reading:
        return Reading(*self.blocks.total(self.blocks.pick(judged, "reading")).tolist())

    def _improves(self, judged: list[Handle], reading: Reading) -> bool:
        if not np.isfinite(reading).all():
            return False
        controls, change = self.controls, reading.objective - self.controls.objective
        epsilon = float(np.finfo(np.float32 if controls.single else np.float64).eps)
        if abs(change) > 8 * epsilon * (controls.magnitude + abs(controls.objective)):
            return change < 0
        if reading.residual_squares**0.5 / self.problem.residual_scale < controls.residual:
            return True
        return bool(self.blocks.total(self.blocks.each(steps.change, judged)) < 0)

    def _status(self) -> Status:
        """Say where the solve stands on the problem in its present form."""
        controls, most = self.controls, self.settings.max_iter
        goal = self.settings.tol * (0.99 if controls.single else 1)
        if controls.sketched and self.sketch:
            goal = max(0.9 * goal, self.sketch.error / 3)
        if self.history and controls.residual <= goal:
            return "converged"
        if len(self.history) >= (min(SOFT_ITERATIONS, most // 2) if controls.stiffness < 1 else most):
            return "max_iter"
        if controls.single and not controls.residual > SINGLE_PRECISION_RESIDUAL:
            return "stalled"
        stalled = controls.failures > (WIDEN_AFTER if controls.single else GIVE_UP_AFTER)
        return "stalled" if stalled else "running"

    def _may_end(self, status: Status) -> bool:
        """Unless the solve is rough, only float64 may declare an end, so the reported figures are exact."""
        is_enough = self.settings.rough and status != "stalled" and not self._needs_float32(status)
        return self.controls.stiffness == 1 and (is_enough or not self.controls.single)

    def _needs_float32(self, status: Status) -> bool:
        """Say whether the sketch has probably left more iterations to do."""
        if not (self.controls.sketched and self.sketch) or status == "max_iter":
            return False
        return status != "converged" or self.sketch.error > 2 * self.settings.tol

    def _tighten(self, status: Status) -> None:
        """Go on to the next form of the problem, and evaluate the map there."""
        blocks, controls = self.blocks, self.controls
        sketched, estimate = controls.sketched, controls.objective
        if controls.stiffness < 1:
            controls.stiffness = 1.0
        else:
            controls.single, controls.sketched = self._needs_float32(status), False
        kept = [blocks.pick(self.iterates, name) for name in ("A", "dual")]
        self.iterates, self.shares, self.steppers, self.built_from = [], [], [], []
        blocks.load(controls.precision)
        maps, duals = (blocks.each(placed, handles) for handles in kept)
        del kept
        self.shares = blocks.shares(maps)
        self._rest_at(maps, duals)
        if sketched:  # what the sketch misses of F is now known, and changes little with the map
            missed = controls.objective - estimate
            self.history[:] = [past._replace(objective=past.objective + missed) for past in self.history]
