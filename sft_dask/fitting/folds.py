"""Refit the map without each fold of the pairs, to see how it treats rows that are new to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.core.linalg import ridge_map
from sft_dask.core.summary import Evidence
from sft_dask.fitting.solving import solve_here_or_on_workers
from sft_dask.transfer.kernels import Ridge
from sft_dask.transfer.validation import line_ups, partner_ranks, procrustes_map, split_folds

LEAST_PAIRS = 4
SMALL_MAP = 100_000
"""A map of up to this many entries gets five folds, and a larger one three."""
LARGE_MAP, LARGE_ITERATIONS = 1_000_000, 4
ROUGH = {"solver": "auto", "rho": "auto", "column_blocks": "auto", "tol": 1e-2, "max_iter": 12}
"""Predictions settle long before the zeros do."""


@dataclass(frozen=True)
class HeldOut:
    """The sampled pairs' scaled targets, and each kind of map's prediction of them from the other folds."""

    folds: list[np.ndarray]
    actual: np.ndarray
    sparse: np.ndarray
    ridge: np.ndarray
    procrustes: np.ndarray

    def log_rank(self) -> float:
        ranks = [partner_ranks(self.sparse[group], self.actual[group]) for group in line_ups(self.folds)]
        return float(np.log(np.concatenate(ranks)).mean())


def hold_out(
    evidence: Evidence,
    choice: Mapping[str, Any],
    parameters: Mapping[str, Any],
    on_fold: Callable[[np.ndarray, np.ndarray], None] = lambda fold, mapping: None,
    on_baseline: Callable[[str, np.ndarray, np.ndarray], None] = lambda name, fold, mapping: None,
) -> HeldOut:
    """The callbacks see each fold's positions and maps, so that the maps need not be kept."""
    pairs, (source, target) = evidence.pairs, evidence.scales(choice["scaling"])
    rows, actual = source.apply(pairs.source), target.apply(pairs.target)
    n_folds = 5 if rows.shape[1] * actual.shape[1] <= SMALL_MAP else 3
    held = HeldOut(
        split_folds(len(rows), n_folds, parameters["random_state"]),
        actual,
        *(np.zeros_like(actual) for _ in range(3)),
    )
    rough = ROUGH | ({"max_iter": LARGE_ITERATIONS} if rows.shape[1] * actual.shape[1] > LARGE_MAP else {})
    penalty = Ridge(rows).fit(actual).penalty
    for number, fold in enumerate(held.folds, 1):
        problem = replace(evidence, pairs=pairs.without(fold)).problem(
            penalty=parameters["penalty"], alpha=parameters["alpha"], **choice
        )
        gram, cross, rank = problem.pair_gram, problem.pair_cross, pairs.count - len(fold)
        baselines = {
            "ridge": ridge_map(gram, cross, penalty, rank),
            "procrustes": procrustes_map(gram, cross, rank),
        }
        for name, mapping in baselines.items():
            getattr(held, name)[fold] = rows[fold] @ mapping
            on_baseline(name, fold, mapping)
        del baselines
        stage = f"Holding out fold {number} of {len(held.folds)}"
        mapping = solve_here_or_on_workers(problem, {**parameters, **rough}, stage=stage).mapping
        held.sparse[fold] = rows[fold] @ mapping
        on_fold(fold, mapping)
    return held
