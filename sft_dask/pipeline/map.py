"""From a fit's statistics to the map, and the verdict on it."""

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.inputs.statistics import Statistics
from sft_dask.io.archives.stages import UNKEPT, Stages
from sft_dask.mapping.bands import BandedFit
from sft_dask.mapping.folds import CrossFittedMap, Fold, HeldOut, hold_out
from sft_dask.mapping.guided import solve_near
from sft_dask.mapping.recall import Recall
from sft_dask.mapping.rotation import Leaning, LeantFolds, are_embeddings
from sft_dask.mapping.selection import Choice, choose
from sft_dask.mapping.solving import solve_here_or_on_workers
from sft_dask.mapping.validation import score_map
from sft_dask.matching.trial import Matched, match_unpaired, may_match
from sft_dask.models.map import FittedMap, damped_inverse
from sft_dask.models.projection import project
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.state import Solution
from sft_dask.stats.scaling import AffineMap
from sft_dask.stats.summary import SufficientStatistics, with_few_pairs
from sft_dask.verdict.search import estimate_recall, without_shifts_of_text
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
    sufficient, findings = with_few_pairs(statistics.sufficient), statistics.findings(settings)
    held = hold_out(sufficient, vars(choice), settings)
    matching, matched = match_unpaired(statistics, settings, choice, held, stages)
    if matched:
        fitted = _fitted(statistics, settings, matched.choice, matched.solution)
        fitted, held = replace(fitted, inverse=matched.inverse), matched.held
    else:
        fitted = _solve_on_pairs(statistics, settings, choice, stages)
    recall = None
    if searches and held.folds:
        if are_embeddings(sufficient):
            findings = without_shifts_of_text(findings, sufficient)
        fitted, held, recall = _for_search(statistics, sufficient, fitted, held, matched, stages)
    verdict = judge_map(sufficient.pairs.count, held, n_classes, findings)
    verdict = replace(verdict, matching=matching, recall=recall)
    return JudgedMap(replace(fitted, verdict=verdict), verdict, held.folds)


def _for_search(
    statistics: Statistics,
    sufficient: SufficientStatistics,
    fitted: FittedMap,
    held: HeldOut,
    matched: Matched | None,
    stages: Stages,
) -> tuple[FittedMap, HeldOut, Recall | None]:
    """Lean a default map between embeddings towards a rotation, and estimate any map's recall."""
    settings, pairs, stretch = fitted.settings, sufficient.pairs, 1.0
    r2 = score_map(held.predicted("sparse"), held.target, held.line_ups()).r2
    noise, identity = max(1 - max(r2, 0), fitted.least_noise), np.eye(held.source.shape[1])
    inverses = [damped_inverse(own.sparse(identity), noise) for own in held.folds]
    if (
        are_embeddings(sufficient)
        and settings.selects_gamma
        and settings.alpha
        and settings.scaling != "none"
    ):
        leaning = Leaning.of(sufficient, fitted.choice.scaling)
        forwards, backs = zip(
            *(leaning.rotations(pairs.without(own.held)) for own in held.folds), strict=True
        )
        leant = LeantFolds.best(leaning, sufficient, held, forwards, settings.metric)
        inverses = [leaning.inverse(*both, leant.share) for both in zip(inverses, backs, strict=True)]
        (forward, back), held, stretch = leaning.rotations(pairs), leant.held, leant.stretch
        inverse = matched.inverse if matched else damped_inverse(fitted.affine.mapping, noise)
        guide = stretch * leaning.blended(fitted.affine.mapping, forward, leant.share)
        solved = solve_near(guide, leant.level, sufficient, fitted.choice, settings, stages)
        fitted = replace(
            _fitted(statistics, settings, *solved), inverse=leaning.inverse(inverse, back, leant.share)
        )
    recall = estimate_recall(
        sufficient, statistics.target_rows, held, inverses, matched, fitted.affine, settings.metric
    )
    return fitted, held, recall and replace(recall, stretch=stretch)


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
