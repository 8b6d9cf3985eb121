"""`sweep` for Python users."""

import os
from collections.abc import Mapping
from typing import Any

from sklearn.base import is_regressor

from sft_dask.errors import InputError
from sft_dask.estimators.base import ModelEstimator
from sft_dask.estimators.target_base import TargetEstimator
from sft_dask.inputs.opening import ARGUMENTS, labelled_roles, paired_roles
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url
from sft_dask.sweeps.outcome import SweepResult, complete
from sft_dask.sweeps.search import Search
from sft_dask.sweeps.tasks import ONLY_TASK, TransferTask, check_tasks


def sweep(
    estimator: ModelEstimator,
    grid: Mapping[str, Any],
    X_source: Any = None,
    y: Any = None,
    *,
    out: str | os.PathLike[str],
    paired: Any = None,
    X_target: Any = None,
    X_unlabeled: Any = None,
    y_target: Any = None,
    tasks: Mapping[str, Mapping[str, Any]] | None = None,
    n_random: int | None = None,
    seeds: int | None = None,
    score: str = "auto",
    folds: int = 5,
    overwrite: bool = False,
) -> SweepResult:
    """Try many settings on one pass over the data, and rank them without target labels.

    Trials run on the current `distributed.Client`, or in this process when there is none.
    Calling it again with the same `out` runs only the trials that are not stored there yet.

    Parameters
    ----------
    estimator : SparseFeatureTransformer, TransferClassifier or TransferRegressor
        It holds the settings that are not swept, and is not changed.
    grid : mapping
        Each parameter's list of values. In a random search, a SciPy distribution will do too.
    X_source, y, paired, X_target, X_unlabeled
        As for `TransferClassifier.fit`. A transformer takes no `y` or `X_unlabeled`.
    out : path or URL
        The folder for results.csv, best.zarr, plots and the stored trials.
    y_target : labels of `X_target`, optional
        They add an accuracy or an rmse column, and choose nothing.
    tasks : mapping, optional
        Several source and target pairs by name, each a dict of the data arguments in which it differs.
    n_random : int, optional
        Draw this many points, seeded by the estimator's `random_state`, in place of the full grid.
    seeds : int, optional
        Run each point with this many values of `random_state`, and rank by the mean.
    score : {"auto", "soft-agreement", "expected-r2", "r2", "partner-rank", "source-cv"}
        "auto" is "soft-agreement" for a classifier, "expected-r2" for a regressor, and "r2" for a map, or
        "partner-rank" if `target_prepare` varies.
        "source-cv" is the paper's rule. The others hold out pairs.
    folds : int
        The parts into which the pairs are split.
    overwrite : bool
        Whether to replace another sweep in `out`.

    Returns
    -------
    SweepResult
        With `trials`, `best_params` and `best_estimator`. Print it for the ranking.
    """
    if not isinstance(estimator, ModelEstimator):
        kinds = "a SparseFeatureTransformer, a TransferClassifier or a TransferRegressor"
        raise InputError(f"estimator must be {kinds}, not {estimator!r}")
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out must be a path or a URL, not {out!r}")
    common = {"X_source": X_source, "y": y, "paired": paired, "X_target": X_target}
    common |= {"X_unlabeled": X_unlabeled, "y_target": y_target}
    named = {ONLY_TASK: {}} if tasks is None else check_tasks(tasks, common)
    opened = {name: _task(estimator, **(common | own)) for name, own in named.items()}
    with guarding(out):
        search = Search(estimator._settings(), grid, opened, out, n_random, seeds, score, folds, overwrite)
        return complete(search)


def _task(
    estimator: Any, X_source: Any, y: Any, paired: Any, X_target: Any, X_unlabeled: Any, y_target: Any
) -> TransferTask:
    names = ARGUMENTS | {"target_labels": "y_target"}
    given = {"source": X_source, "labels": y, "target": X_target, "unlabeled": X_unlabeled}
    flags = {
        name: absolute_url(data) if isinstance(data, str | os.PathLike) else name.upper()
        for name, data in (given | paired_roles(paired)).items()
        if data is not None
    }
    if is_regressor(estimator):
        flags["task"] = "regression"
    if isinstance(estimator, TargetEstimator):
        if estimator.source_model is not None:
            raise InputError("a sweep needs labelled source rows, and cannot use a source_model")
        data = labelled_roles(X_source, y, X_target, paired, X_unlabeled)
        return TransferTask(data | {"target_labels": y_target}, names, flags=flags)
    if y is not None or X_unlabeled is not None or y_target is not None:
        raise InputError(
            "y, X_unlabeled and y_target are for a TransferClassifier or a TransferRegressor."
            " A map takes no labels"
        )
    data = paired_roles(paired) | {"source": X_source, "target": X_target}
    return TransferTask(data, names | {"source": "X_source"}, flags=flags)
