"""Turn the settings that are "auto" into numbers, without labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.execution.tasks import Task
from sft_dask.mapping.folds import MIN_PAIRS, hold_out
from sft_dask.mapping.validation import line_ups, partner_ranks
from sft_dask.numerics.linalg import ridge_map
from sft_dask.numerics.resampling import split_folds, subsample
from sft_dask.numerics.ridge import RidgeFit, RidgePath
from sft_dask.progress import report
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.problem import Problem
from sft_dask.solver.solve import Settings, solve
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Pairs, SufficientStatistics, with_few_pairs

PENALTY_PATH = ((0.1, 0.3), (0.3, 0.2), (1.0, 0.1), (2.0, 0.0))
"""Gamma in units of the noise's correlation with a feature, and the share kept of the best plain ridge."""
COVARIANCE_WEIGHTS = (1.0, 0.0, 0.1, 10.0)
PROBE_COLUMNS = 64
"""Without the covariance term the columns are separate problems, so a few can stand for all."""
STAGE = "Choosing settings"
Path = list[tuple[float, float]]


@dataclass(frozen=True)
class Choice:
    scaling: str
    gamma: float
    covariance_weight: float
    ridge: float


def choose(sufficient: SufficientStatistics, settings: MapSettings) -> Choice:
    """Keep every explicit value. `ridge="auto"` is 0 unless a penalty's gamma is "auto" too."""
    defaults: dict[str, Any] = {"scaling": "global", "gamma": 0.0, "covariance_weight": 1.0, "ridge": 0.0}
    given = vars(settings)
    choice = Choice(**defaults | {name: given[name] for name in defaults if given[name] != "auto"})
    if not settings.selects:
        return choice
    report(STAGE, 0, 1)
    sufficient = with_few_pairs(sufficient)
    if settings.scaling == "auto":
        choice = replace(choice, scaling=_scaling(sufficient))
    if settings.selects_gamma:
        gamma, ridge = _penalties(sufficient, choice.scaling, settings)
        choice = replace(choice, gamma=gamma, ridge=ridge)
    if settings.covariance_weight == "auto" and settings.alpha and sufficient.pairs.count >= MIN_PAIRS:
        trials = [replace(choice, covariance_weight=weight) for weight in COVARIANCE_WEIGHTS]
        choice = min(trials, key=lambda trial: hold_out(sufficient, vars(trial), settings).log_rank())
    report(STAGE, 1, 1)
    return choice


def _ridge(pairs: Pairs, source: Scale, target: Scale) -> tuple[RidgeFit, np.ndarray]:
    actual = target.apply(pairs.target)
    return RidgePath(source.apply(pairs.source)).fit(actual), actual


def _scaling(sufficient: SufficientStatistics) -> str:
    """Prefer the scaling under which left-out rows find their partners. R2 would favour one huge feature."""
    pairs = replace(sufficient.pairs, joint=None)
    ranks = {name: Task(STAGE, _log_rank, pairs, *sufficient.scales(name)) for name in ("global", "standard")}
    return min(ranks, key=lambda name: ranks[name].result())


def _log_rank(pairs: Pairs, source: Scale, target: Scale) -> float:
    fit, actual = _ridge(pairs, source, target)
    groups = line_ups(split_folds(len(actual), 1, 0))
    ranks = [partner_ranks(fit.left_out[group], actual[group]) for group in groups]
    return float(np.log(np.concatenate(ranks)).mean())


def _penalties(sufficient: SufficientStatistics, scaling: str, settings: MapSettings) -> tuple[float, float]:
    """Walk from a dense map to a sparse one, and take the step that predicts held-out pairs best."""
    pairs, (source, target) = sufficient.pairs, sufficient.scales(scaling)
    path, start_ridge = Task(STAGE, _path, pairs, source, target, settings).result()
    if not settings.alpha or len(pairs.source) < 10:
        return path[0]
    columns = subsample(pairs.target.shape[1], PROBE_COLUMNS)
    probe, scales = (
        pairs.with_targets(columns),
        (source, Scale(target.offset[columns], target.divisor[columns])),
    )
    folds = split_folds(len(pairs.source), 3, settings.random_state)
    walks = [Task(STAGE, _walk, probe, scales, fold, path, start_ridge, settings) for fold in folds]
    predicted = np.concatenate([walk.result() for walk in walks], axis=1)
    # Correlation forgives the shrinkage that a penalty brings, which costs a classifier nothing.
    actual = scales[1].apply(probe.target[np.concatenate(folds)])
    actual -= actual.mean(axis=0)
    fits = [np.vdot(trial, actual) / (np.linalg.norm(trial) or 1.0) for trial in predicted]
    return path[int(np.argmax(np.round(np.array(fits) / (np.linalg.norm(actual) or 1.0), 6)))]


def _path(pairs: Pairs, source: Scale, target: Scale, settings: MapSettings) -> tuple[Path, float]:
    """Return the weights to try, and the best penalty of plain ridge regression."""
    fit, actual = _ridge(pairs, source, target)
    variance = source.apply(pairs.source).var(axis=0).mean()
    unit = float(np.sqrt(pairs.count * variance * np.mean((actual - fit.left_out) ** 2)))
    if settings.penalty == "l12":  # its threshold is gamma times the column's sum of magnitudes
        unit /= float(np.abs(fit.weights).sum(axis=0).mean()) or 1.0
    alpha = float(settings.alpha)
    path = [
        (
            (alpha or 1 / pairs.count) * strength * unit,
            alpha * share * fit.penalty if settings.ridge == "auto" else float(settings.ridge),
        )
        for strength, share in PENALTY_PATH
    ]
    return path, fit.penalty


def _walk(
    pairs: Pairs,
    scales: tuple[Scale, Scale],
    fold: np.ndarray,
    path: Path,
    start_ridge: float,
    settings: MapSettings,
) -> np.ndarray:
    """Return each step's predictions of the fold's pairs. A step starts from the last one's map."""
    training, rows = pairs.without(fold), scales[0].apply(pairs.source[fold])
    gram, cross, squares = training.products(*scales)
    weights: dict[str, Any] = {"penalty": settings.penalty, "alpha": settings.alpha, "covariance_weight": 0}
    lasso = Problem(gram, np.eye(cross.shape[1]), gram, cross, squares, n_pairs=training.count, **weights)
    mapping, predicted = ridge_map(gram, cross, start_ridge, training.count), []
    for gamma, ridge in path:
        problem = replace(lasso, gamma=gamma * (training.count / pairs.count) ** 0.5, ridge=ridge)
        mapping = solve(problem, Settings(tol=1e-2, max_iter=6, rough=True), start=mapping).mapping
        predicted.append(rows @ mapping)
    return np.array(predicted)
