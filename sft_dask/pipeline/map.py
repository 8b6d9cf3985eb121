"""From a fit's statistics to the map, and the verdict on it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.inputs.statistics import Statistics
from sft_dask.io.archives.stages import UNKEPT, Stages
from sft_dask.mapping.bands import BandedFit
from sft_dask.mapping.folds import CrossFittedMap, Fold, hold_out
from sft_dask.mapping.selection import Choice, choose
from sft_dask.mapping.solving import solve_here_or_on_workers
from sft_dask.matching.trial import match_unpaired, may_match
from sft_dask.models.map import FittedMap
from sft_dask.models.projection import project
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.state import Solution
from sft_dask.stats.scaling import AffineMap
from sft_dask.stats.summary import with_few_pairs
from sft_dask.verdict.search import sampled_recall
from sft_dask.verdict.transfer import Verdict, judge_map


@dataclass(frozen=True)
class JudgedMap:
    """A map with its verdict, and with the maps of the folds, which later steps need and no model keeps."""

    map: FittedMap
    verdict: Verdict
    folds: tuple[Fold, ...]

    @property
    def cross_fitted(self) -> CrossFittedMap:
        return CrossFittedMap(self.map.affine, self.map.choice.scaling, self.folds, self.map.band is not None)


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
        verdict = judge_map(len(held.source), held, n_classes, statistics.findings(settings), has_prior=True)
        return JudgedMap(replace(fitted, verdict=verdict), verdict, held.folds)
    choice = stages.result("choice", lambda: choose(statistics.sufficient, settings))
    sufficient, recall = with_few_pairs(statistics.sufficient), None
    held = hold_out(sufficient, vars(choice), settings)
    matching, matched = match_unpaired(statistics, settings, choice, held, stages)
    if matched:
        fitted = _fitted(statistics, settings, matched.choice, matched.solution)
        fitted, held, recall = replace(fitted, inverse=matched.inverse), matched.held, matched.recall
    else:
        fitted = _solve_on_pairs(statistics, settings, choice, stages)
    verdict = judge_map(sufficient.pairs.count, held, n_classes, statistics.findings(settings))
    recall = (recall or sampled_recall(sufficient, fitted.affine.target, held)) if searches else None
    verdict = replace(verdict, matching=matching, recall=recall)
    return JudgedMap(replace(fitted, verdict=verdict), verdict, held.folds)


def trial_map(statistics: Statistics, settings: MapSettings) -> FittedMap:
    """Return the map of `fit_map`, and hold pairs out only if matching needs that."""
    if may_match(statistics.sufficient, settings):
        return fit_map(statistics, settings).map
    return solve_map(statistics, settings)


def solve_map(
    statistics: Statistics, settings: MapSettings, stages: Stages = UNKEPT, start: np.ndarray | None = None
) -> FittedMap:
    """Choose the settings that are "auto", and solve on the pairs alone, from `start` if given."""
    if banded := BandedFit.if_it_applies(statistics.under(settings), settings):
        return _solve_band(banded, statistics.under(settings), settings, stages)
    sufficient = statistics.under(settings).sufficient
    choice = stages.result("choice", lambda: choose(sufficient, settings))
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
    sufficient = statistics.under(settings).sufficient
    source, target = sufficient.scales(choice.scaling)
    affine = AffineMap(source, solution.mapping, target)
    projection = project(sufficient, affine)
    return FittedMap(settings, statistics.source, statistics.target, affine, choice, solution, projection)


def _solve_band(
    banded: BandedFit, statistics: Statistics, settings: MapSettings, stages: Stages
) -> FittedMap:
    choice = stages.result("band", lambda: banded.choose(settings.random_state))
    affine, solution = banded.solve(choice, settings, stages)
    projection, domains = project(statistics.sufficient, affine), (statistics.source, statistics.target)
    return FittedMap(settings, *domains, affine, choice, solution, projection, band=banded.band)
