"""From a fit's statistics to the map, and the verdict on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sft_dask.core.scaling import AffineMap, PlacedMap
from sft_dask.fitting.applying import RowMap
from sft_dask.fitting.bands import Band, BandedFit
from sft_dask.fitting.domain import Domain
from sft_dask.fitting.folds import Fold, hold_out
from sft_dask.fitting.matching import match_unpaired, may_match
from sft_dask.fitting.picture import Picture, draw
from sft_dask.fitting.search_verdict import sampled_recall
from sft_dask.fitting.selection import Choice, choose
from sft_dask.fitting.settings import MapSettings
from sft_dask.fitting.solving import solve_here_or_on_workers
from sft_dask.fitting.statistics import Statistics
from sft_dask.fitting.verdict import Verdict, judge_map
from sft_dask.solver.state import Solution
from sft_dask.storage.rows import Rows
from sft_dask.storage.stages import UNKEPT, Stages
from sft_dask.transfer.inverses import damped_inverse
from sft_dask.transfer.validation import with_few_pairs


@dataclass(frozen=True)
class FittedMap:
    """`verdict` is None if no pairs were held out, and `band` unless the map has a prior.

    `inverse` takes the scaled target to the scaled source. It is None unless it was learnt from matches.
    """

    settings: MapSettings
    source: Domain
    target: Domain
    affine: AffineMap
    choice: Choice
    solution: Solution
    picture: Picture
    verdict: Verdict | None = None
    band: Band | None = None
    inverse: np.ndarray | None = None
    least_noise: float = 1e-9  # these damp the inverse, if the map misses nothing or was not judged
    unknown_noise: float = 1e-3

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

    @cached_property
    def backward(self) -> AffineMap:
        """Prepared target rows to prepared source units."""
        mapping, score = self.inverse, self.verdict and self.verdict.sparse
        if mapping is None:
            noise = max(1 - max(score.r2, 0), self.least_noise) if score else self.unknown_noise
            mapping = damped_inverse(self.affine.mapping, noise)
        return AffineMap(self.affine.target, mapping, self.affine.source)

    def inverse_row_map(self) -> RowMap:
        placed = PlacedMap(self.backward, self.settings.device)
        return RowMap(placed, self.affine.mapping.shape[:1], np.dtype(np.float64), "Transforming")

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
    statistics: Statistics,
    settings: MapSettings,
    stages: Stages = UNKEPT,
    n_classes: int = 0,
    searches: bool = False,
) -> JudgedMap:
    """Solve for the map, and judge it on held-out pairs. More classes ask for more pairs.

    The verdict on a map that `searches` the target has its recall.
    """
    statistics = statistics.under(settings)
    if banded := BandedFit.if_it_applies(statistics, settings):
        fitted = _solve_band(banded, statistics, settings, stages)
        held = banded.hold_out(fitted.choice, settings)
        verdict = judge_map(len(held.source), held, n_classes, statistics.doubts(settings), has_prior=True)
        return JudgedMap(replace(fitted, verdict=verdict), verdict, held.folds)
    choice = stages.result("choice", lambda: choose(statistics.evidence, settings))
    evidence, recall = with_few_pairs(statistics.evidence), None
    held = hold_out(evidence, vars(choice), settings)
    matching, matched = match_unpaired(statistics, settings, choice, held, stages)
    if matched:
        fitted = _fitted(statistics, settings, matched.choice, matched.solution)
        fitted, held, recall = replace(fitted, inverse=matched.inverse), matched.held, matched.recall
    else:
        fitted = _solve_on_pairs(statistics, settings, choice, stages)
    verdict = judge_map(evidence.pairs.count, held, n_classes, statistics.doubts(settings))
    recall = (recall or sampled_recall(evidence, fitted.affine.target, held)) if searches else None
    verdict = replace(verdict, matching=matching, recall=recall)
    return JudgedMap(replace(fitted, verdict=verdict), verdict, held.folds)


def trial_map(statistics: Statistics, settings: MapSettings) -> FittedMap:
    """Return the map of `fit_map`, and hold pairs out only if matching needs that."""
    if may_match(statistics.evidence, settings):
        return fit_map(statistics, settings).map
    return solve_map(statistics, settings)


def solve_map(
    statistics: Statistics, settings: MapSettings, stages: Stages = UNKEPT, start: np.ndarray | None = None
) -> FittedMap:
    """Choose the settings that are "auto", and solve on the pairs alone, from `start` if given."""
    if banded := BandedFit.if_it_applies(statistics.under(settings), settings):
        return _solve_band(banded, statistics.under(settings), settings, stages)
    evidence = statistics.under(settings).evidence
    choice = stages.result("choice", lambda: choose(evidence, settings))
    return _solve_on_pairs(statistics, settings, choice, stages, start)


def _solve_on_pairs(
    statistics: Statistics,
    settings: MapSettings,
    choice: Choice,
    stages: Stages,
    start: np.ndarray | None = None,
) -> FittedMap:
    problem = statistics.objective(settings).problem(
        penalty=settings.penalty, alpha=settings.alpha, **vars(choice)
    )
    return _fitted(statistics, settings, choice, solve_here_or_on_workers(problem, settings, stages, start))


def _fitted(statistics: Statistics, settings: MapSettings, choice: Choice, solution: Solution) -> FittedMap:
    evidence = statistics.under(settings).evidence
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
