"""Refit the map without each fold of the pairs, to see how it treats rows that are new to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.execution.budget import solver_layout
from sft_dask.execution.context import current_resources
from sft_dask.execution.tasks import Task
from sft_dask.mapping.solving import solve_here_or_on_workers
from sft_dask.mapping.validation import line_ups, partner_ranks
from sft_dask.numerics.plain_maps import FactoredMap, plain_maps
from sft_dask.numerics.resampling import split_folds
from sft_dask.numerics.ridge import RidgePath
from sft_dask.progress import Progress, report, reporting_to
from sft_dask.settings.fit import MapSettings
from sft_dask.stats.scaling import AffineMap
from sft_dask.stats.summary import SufficientStatistics

MIN_PAIRS = 4
SMALL_MAP = 100_000
"""A map of up to this many entries gets five folds, and a larger one three."""
LARGE_MAP, LARGE_ITERATIONS = 1_000_000, 1
"""On a map of so many entries, further iterations move the held-out R2 by under 0.01."""
ROUGH: dict[str, Any] = {"solver": "auto", "rho": "auto", "column_blocks": "auto", "tol": 1e-2}
ROUGH_ITERATIONS = 6
"""Predictions settle long before the zeros do."""
STAGE = "Holding out pairs"


@dataclass(frozen=True)
class Fold:
    """Maps between the scaled spaces that never saw the sampled pairs at the positions `held`."""

    held: np.ndarray
    sparse: FactoredMap
    ridge: FactoredMap
    procrustes: FactoredMap


@dataclass(frozen=True)
class HeldOut:
    """The sampled pairs, scaled, and their folds. There are none if the pairs are too few."""

    source: np.ndarray
    target: np.ndarray
    folds: tuple[Fold, ...]

    def predicted(self, kind: str) -> np.ndarray:
        """Map each pair's source row by the `kind` of map of the fold that holds it out."""
        mapped = np.zeros_like(self.target)
        for fold in self.folds:
            mapped[fold.held] = getattr(fold, kind)(self.source[fold.held])
        return mapped

    def line_ups(self) -> list[np.ndarray]:
        return line_ups([fold.held for fold in self.folds])

    def log_rank(self) -> float:
        mapped = self.predicted("sparse")
        ranks = [partner_ranks(mapped[group], self.target[group]) for group in self.line_ups()]
        return float(np.log(np.concatenate(ranks)).mean())


def hold_out(sufficient: SufficientStatistics, choice: Mapping[str, Any], settings: MapSettings) -> HeldOut:
    pairs, (source, target) = sufficient.pairs, sufficient.scales(choice["scaling"])
    rows, actual = source.apply(pairs.source), target.apply(pairs.target)
    if pairs.count < MIN_PAIRS:
        return HeldOut(rows, actual, ())
    entries = rows.shape[1] * actual.shape[1]
    parts = split_folds(len(rows), 5 if entries <= SMALL_MAP else 3, settings.random_state)
    rough = replace(settings, **ROUGH, max_iter=LARGE_ITERATIONS if entries > LARGE_MAP else ROUGH_ITERATIONS)
    penalty = Task(STAGE, _ridge_penalty, rows, actual)
    spread = _folds_to_spread(len(parts), rows.shape[1], actual.shape[1])
    tasks = [
        Task(STAGE, _fold, sufficient, choice, rough, held, penalty, here=number < spread)
        for number, held in enumerate(parts)
    ]
    folds: list[Fold] = []
    for task in tasks:
        report(STAGE, len(folds), len(tasks))
        folds.append(task.result())
    report(STAGE, len(folds), len(tasks))
    return HeldOut(rows, actual, tuple(folds))


def _folds_to_spread(n_folds: int, source_width: int, target_width: int) -> int:
    """Folds that would leave most workers idle are solved in column blocks on them all, one after another."""
    resources = current_resources()
    left_over = n_folds % resources.slots
    return left_over * (2 * left_over <= solver_layout(source_width, target_width, "auto", resources)[0])


def _ridge_penalty(source: np.ndarray, target: np.ndarray) -> float:
    return RidgePath(source).fit(target).penalty


def _fold(
    sufficient: SufficientStatistics,
    choice: Mapping[str, Any],
    rough: MapSettings,
    held: np.ndarray,
    penalty: float,
) -> Fold:
    training = replace(sufficient, pairs=sufficient.pairs.without(held))
    problem = training.problem(penalty=rough.penalty, alpha=rough.alpha, **choice)
    with reporting_to(Progress()):
        sparse = solve_here_or_on_workers(problem, rough, stage=STAGE, rough=True).mapping
    pairs, target = training.pairs, sufficient.scales(choice["scaling"])[1]
    span = None if pairs.joint else target.apply((pairs.scans or pairs).target)
    plain = plain_maps(problem.pair_gram, problem.pair_cross, penalty, pairs.count, span)
    return Fold(held, FactoredMap(sparse), *plain)


@dataclass(frozen=True)
class CrossFittedMap:
    """The map of all the pairs, under its `scaling`, and those of the folds."""

    affine: AffineMap
    scaling: str
    folds: tuple[Fold, ...]
    has_prior: bool
