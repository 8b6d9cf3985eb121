"""From a fit's statistics to the map, and the verdict on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.core.scaling import AffineMap, PlacedMap
from sft_dask.fitting.applying import RowMap
from sft_dask.fitting.bands import Band, BandedFit
from sft_dask.fitting.domain import Domain
from sft_dask.fitting.folds import Fold, hold_out
from sft_dask.fitting.picture import Picture, draw
from sft_dask.fitting.selection import Choice, choose
from sft_dask.fitting.settings import MapSettings
from sft_dask.fitting.solving import solve_here_or_on_workers
from sft_dask.fitting.statistics import Statistics
from sft_dask.fitting.verdict import Verdict, judge_map
from sft_dask.solver.state import Solution
from sft_dask.storage.rows import Rows
from sft_dask.storage.stages import UNKEPT, Stages
from sft_dask.transfer.validation import with_few_pairs


@dataclass(frozen=True)
class FittedMap:
    """`verdict` is None if no pairs were held out, and `band` unless the map has a prior."""

    settings: MapSettings
    source: Domain
    target: Domain
    affine: AffineMap
    choice: Choice
    solution: Solution
    picture: Picture
    verdict: Verdict | None = None
    band: Band | None = None

    @property
    def map(self) -> FittedMap:
        """Every kind of fitted model has its map under this name."""
        return self

    def source_rows(self, data: Any, name: str, owner: str) -> Rows:
        return self.source.open(data, name, owner, self.target, "source")

    def target_rows(self, data: Any, name: str, owner: str) -> Rows:
        return self.target.open(data, name, owner, self.source, "target")

    def row_map(self) -> RowMap:
        placed = PlacedMap(self.affine, self.settings.device)
        return RowMap(placed, self.affine.mapping.shape[1:], np.dtype(np.float64), "Transforming")

    def shortfall(self) -> str | None:
        """Say why the solver stopped short of `tol`, if it did."""
        if self.solution.converged:
            return None
        why = {
            "max_iter": f"It stopped at max_iter={self.settings.max_iter}: raise that",
            "stalled": "Rounding allows no further progress: raise tol",
            "constraint_met": "The paper's own rule stopped it: solver='auto' goes on to tol",
        }[self.solution.status]
        advice = ", or scale the data" if self.choice.scaling in ("none", "center") else ""
        found = f"its residual is {self.solution.residual:.2g}, and tol is {self.settings.tol:g}"
        return f"The map has not converged: {found}. {why}{advice}"


@dataclass(frozen=True)
class JudgedMap:
    """A map with its verdict, and with the maps of the folds, which later steps need and no model keeps."""

    map: FittedMap
    verdict: Verdict
    folds: tuple[Fold, ...]


def fit_map(
    statistics: Statistics, settings: MapSettings, stages: Stages = UNKEPT, n_classes: int = 0
) -> JudgedMap:
    """Solve for the map, and judge it on held-out pairs. More classes ask for more pairs."""
    statistics = statistics.under(settings)
    if banded := BandedFit.if_it_applies(statistics, settings):
        fitted = _solve_band(banded, statistics, settings, stages)
        held = banded.hold_out(fitted.choice, settings)
        verdict = judge_map(len(held.source), held, n_classes, statistics.doubts(settings), has_prior=True)
        return JudgedMap(replace(fitted, verdict=verdict), verdict, held.folds)
    fitted, evidence = solve_map(statistics, settings, stages), with_few_pairs(statistics.evidence)
    held = hold_out(evidence, vars(fitted.choice), settings)
    verdict = judge_map(evidence.pairs.count, held, n_classes, statistics.doubts(settings))
    return JudgedMap(replace(fitted, verdict=verdict), verdict, held.folds)


def solve_map(
    statistics: Statistics, settings: MapSettings, stages: Stages = UNKEPT, start: np.ndarray | None = None
) -> FittedMap:
    """Choose the settings that are "auto", and solve for the map, from `start` if given."""
    if banded := BandedFit.if_it_applies(statistics.under(settings), settings):
        return _solve_band(banded, statistics.under(settings), settings, stages)
    evidence = statistics.under(settings).evidence
    choice = stages.result("choice", lambda: choose(evidence, settings))
    problem = statistics.objective(settings).problem(
        penalty=settings.penalty, alpha=settings.alpha, **vars(choice)
    )
    solution = solve_here_or_on_workers(problem, settings, stages, start)
    source, target = evidence.scales(choice.scaling)
    affine = AffineMap(source, solution.mapping, target)
    picture = draw(evidence, affine)
    return FittedMap(settings, statistics.source, statistics.target, affine, choice, solution, picture)


def _solve_band(
    banded: BandedFit, statistics: Statistics, settings: MapSettings, stages: Stages
) -> FittedMap:
    choice = stages.result("band", lambda: banded.choose(settings.random_state))
    affine, solution = banded.solve(choice, settings, stages)
    picture, domains = draw(statistics.evidence, affine), (statistics.source, statistics.target)
    return FittedMap(settings, *domains, affine, choice, solution, picture, band=banded.band)
