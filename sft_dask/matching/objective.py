"""The objective once matches have joined the pairs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.mapping import guided
from sft_dask.mapping.folds import ROUGH
from sft_dask.mapping.selection import Choice
from sft_dask.mapping.solving import solve_here_or_on_workers
from sft_dask.matching import maps as matched_maps
from sft_dask.matching.guard import Judge
from sft_dask.matching.maps import Samples
from sft_dask.numerics.linalg import inner
from sft_dask.numerics.plain_maps import FactoredMap
from sft_dask.progress import Progress, reporting_to
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.problem import Problem
from sft_dask.stats.summary import SufficientStatistics

FOLD_ITERATIONS = 3


@dataclass(frozen=True)
class MatchedObjective:
    """F with the matches in the pairs' sums: alpha/2 weight |A - B|^2 is added, for their map B."""

    sufficient: SufficientStatistics
    settings: MapSettings
    choice: Choice
    samples: Samples
    gain: float
    level: float
    regain: float  # what makes up for the penalty's shrinkage

    @classmethod
    def tuned(
        cls,
        sufficient: SufficientStatistics,
        settings: MapSettings,
        choice: Choice,
        samples: Samples,
        judge: Judge,
        maps: list[np.ndarray],
        matched: list[np.ndarray],
    ) -> MatchedObjective:
        """Choose the length of mapped rows and the sparsity, from the folds' maps."""
        held = judge.held
        sources, targets = ([rows[own.held] for own in held.folds] for rows in (held.source, held.target))
        gain = 1.0  # a partner on a sphere is known to have the full length
        if not judge.on_sphere:
            mapped = np.vstack([rows @ mapping for rows, mapping in zip(sources, matched, strict=True)])
            gain = float(np.clip(inner(mapped, np.vstack(targets)) / inner(mapped, mapped), 0.1, 1))
        level = guided.best_threshold(maps, sources, targets)
        regain, weight = guided.regain(maps[0], level), matched_maps.matches_weight(samples.coordinates[0])
        gamma = guided.gamma_for(gain * regain * maps[0], level, weight, settings)
        choice = replace(choice, gamma=gamma, ridge=0.0 if settings.ridge == "auto" else choice.ridge)
        return cls(sufficient, settings, choice, samples, gain, level, regain)

    def problem(self, held: np.ndarray, matched: np.ndarray) -> tuple[Problem, np.ndarray]:
        """Return the objective without the pairs `held`, and a map near its minimum."""
        sufficient, weight = self.sufficient, matched_maps.matches_weight(self.samples.coordinates[0])
        if len(held):
            sufficient = replace(sufficient, pairs=sufficient.pairs.without(held))
        problem = sufficient.problem(
            penalty=self.settings.penalty, alpha=self.settings.alpha, **vars(self.choice)
        )
        matched = self.gain * self.regain * matched
        start = guided.thresholded(self.samples.corrected_map(matched, held), self.level)
        return guided.drawn_towards(problem, matched, weight), start

    def rough_map(self, held: np.ndarray, matched: np.ndarray) -> FactoredMap:
        problem, start = self.problem(held, matched)
        rough = replace(self.settings, **ROUGH, max_iter=FOLD_ITERATIONS)
        with reporting_to(Progress()):
            return FactoredMap(solve_here_or_on_workers(problem, rough, start=start, rough=True).mapping)
