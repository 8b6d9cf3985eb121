"""The one way through a fit, which the estimators, the command line and sweeps all take.

open_inputs -> gather_statistics -> fit_map -> fit_classifier or fit_regressor
"""

from __future__ import annotations

import warnings

from sklearn.exceptions import ConvergenceWarning

from sft_dask.clusters.context import current_resources, one_blas_pool
from sft_dask.clusters.devices import fitting_on
from sft_dask.errors import DataWarning, TransferWarning
from sft_dask.fitting.classifiers import fit_classifier
from sft_dask.fitting.inputs import Inputs
from sft_dask.fitting.labelling import FittedClassifier
from sft_dask.fitting.maps import FittedMap, fit_map, solve_map
from sft_dask.fitting.planning import plan_memory
from sft_dask.fitting.regressors import FittedRegressor, fit_regressor
from sft_dask.fitting.settings import ClassifierSettings, FitSettings, MapSettings, RegressorSettings
from sft_dask.fitting.statistics import LabelledStatistics, MeasuredStatistics, Statistics, gather_statistics
from sft_dask.fitting.teaching import begin_teaching
from sft_dask.parallel.tasks import tasks_on_workers
from sft_dask.storage.checkpoint import open_checkpoint, writing_checkpoint
from sft_dask.storage.stages import UNKEPT, Stages

Fitted = FittedMap | FittedClassifier | FittedRegressor
USERS_FRAME = 4
"""The depth of the user's own call, seen from a warning that an estimator's `fit` gives."""


def fit(inputs: Inputs, settings: FitSettings) -> Fitted:
    """Refuse a fit that memory cannot hold. Otherwise make its passes, learn, and warn of any doubts."""
    plan = plan_memory(inputs, settings.needs, settings.map, current_resources())
    plan.check()
    versions = {version for data in inputs.streamed() for version in data.versions}
    with (
        fitting_on(settings.map.device),
        writing_checkpoint(settings.map.checkpoint, versions),
        tasks_on_workers(plan.learns_on_workers),
    ):
        stages = checkpoint_of(inputs, settings)
        statistics = gather_statistics(inputs, settings.needs, settings.map.random_state, stages)
        fitted = learn(statistics, settings, stages)
    warn_of_doubts(fitted, statistics)
    return fitted


def checkpoint_of(inputs: Inputs, settings: FitSettings) -> Stages:
    if settings.map.checkpoint is None:
        return UNKEPT
    identity = inputs.fingerprints() | settings.identity()
    return open_checkpoint(settings.map.checkpoint, identity, type(settings)().identity())


def learn(statistics: Statistics, settings: FitSettings, stages: Stages = UNKEPT) -> Fitted:
    """Learn the model that `settings` describe, with its verdict."""
    statistics = statistics.under(settings.map)
    if isinstance(settings, MapSettings) and not settings.selects:
        return solve_map(statistics, settings, stages)
    with one_blas_pool():
        if isinstance(settings, ClassifierSettings):
            teaching = begin_teaching(statistics, settings)
            judged = fit_map(statistics, settings.map, stages, len(teaching.labelled.classes.labels))
            return fit_classifier(statistics, teaching, judged, settings)
        judged = fit_map(statistics, settings.map, stages, searches=isinstance(settings, MapSettings))
        if isinstance(settings, RegressorSettings) and isinstance(statistics, MeasuredStatistics):
            return fit_regressor(statistics, judged, settings)
        return judged.map


def warn_of_doubts(fitted: Fitted, statistics: Statistics) -> None:
    """Learning itself gives no warnings, so that a sweep's trials need not silence any."""
    if shortfall := fitted.map.shortfall():
        warnings.warn(shortfall, ConvergenceWarning, USERS_FRAME)
    if isinstance(fitted, FittedClassifier) and isinstance(statistics, LabelledStatistics):
        labelled, given = statistics.labelled, fitted.settings.classifier is not None
        if given and len(labelled.rows) < labelled.moments.count and not fitted.settings.refines:
            text = (
                f"this classifier needs its rows in memory, so it trains on a stratified sample of "
                f"{len(labelled.rows):,} of the {labelled.moments.count:,} labelled rows"
            )
            warnings.warn(text, DataWarning, USERS_FRAME)
    doubts = [doubt.text for doubt in statistics.doubts(fitted.map.settings)]
    for text in fitted.verdict.warnings if fitted.verdict else doubts:
        warnings.warn(text, TransferWarning, USERS_FRAME)
