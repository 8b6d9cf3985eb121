"""The objective with a term that draws the map towards a guide, which matches or a rotation gave."""

from dataclasses import replace

import numpy as np

from sft_dask.io.archives.stages import Stages
from sft_dask.mapping.selection import Choice
from sft_dask.mapping.solving import solve_here_or_on_workers
from sft_dask.numerics.linalg import inner
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.problem import Problem
from sft_dask.solver.state import Solution
from sft_dask.stats.summary import SufficientStatistics

THRESHOLDS = (0.05, 0.5, 1.0, 2.0)
"""The sizes below which entries may be set to zero, as multiples of their root mean square."""
OVERRULING = 10.0
"""A guide with this many times the curvature of the other terms all but fixes the map."""


def thresholded(mapping: np.ndarray, level: float) -> np.ndarray:
    threshold = level * np.sqrt(np.mean(mapping**2))
    return mapping - mapping.clip(-threshold, threshold)


def best_threshold(maps: list[np.ndarray], sources: list[np.ndarray], targets: list[np.ndarray]) -> float:
    """Return the level at which the maps' predictions correlate best with their held-out `targets`."""

    def correlation(level: float) -> float:
        mapped = np.vstack([rows @ thresholded(A, level) for A, rows in zip(maps, sources, strict=True)])
        return inner(mapped, np.vstack(targets)) / (float(np.linalg.norm(mapped)) or 1.0)

    return max(THRESHOLDS, key=correlation)


def regain(mapping: np.ndarray, level: float) -> float:
    """Return the factor that makes up for the threshold's shrinkage."""
    return float(np.linalg.norm(mapping) / (np.linalg.norm(thresholded(mapping, level)) or 1.0))


def gamma_for(guide: np.ndarray, level: float, weight: float, settings: MapSettings) -> float:
    """Return the weight of the penalty that thresholds a guide of this weight at `level`."""
    gamma = settings.alpha * weight * level * float(np.sqrt(np.mean(guide**2)))
    if settings.penalty == "l12":  # its threshold is gamma times the column's sum of magnitudes
        gamma /= float(np.abs(thresholded(guide, level)).sum(axis=0).mean()) or 1.0
    return gamma


def drawn_towards(problem: Problem, guide: np.ndarray, weight: float) -> Problem:
    """Add alpha/2 weight |A - guide|^2 to the objective, as more pairs would."""
    return replace(
        problem,
        pair_gram=problem.pair_gram + weight * np.eye(len(guide)),
        pair_cross=problem.pair_cross + weight * guide,
        pair_target_squares=problem.pair_target_squares + weight * inner(guide, guide),
        n_pairs=None,
    )


def solve_near(
    guide: np.ndarray,
    level: float,
    sufficient: SufficientStatistics,
    choice: Choice,
    settings: MapSettings,
    stages: Stages,
) -> tuple[Choice, Solution]:
    """Solve with a weight on `guide` that overrules the other terms, and a penalty that thresholds it."""
    problem = sufficient.problem(penalty=settings.penalty, alpha=settings.alpha, **vars(choice))
    covariances = np.linalg.norm(problem.source_covariance) * np.linalg.norm(problem.target_covariance)
    curvature = np.linalg.norm(problem.pair_gram) + choice.covariance_weight * covariances / settings.alpha
    guide, weight = regain(guide, level) * guide, OVERRULING * float(curvature)
    choice = replace(choice, gamma=gamma_for(guide, level, weight, settings))
    problem = drawn_towards(replace(problem, gamma=choice.gamma), guide, weight)
    start = thresholded(guide, level)
    return choice, solve_here_or_on_workers(problem, settings, stages, start, "Solving for search")
