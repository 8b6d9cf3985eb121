"""The one way through a fit, which the estimators, the command line, sweeps and the paper's runs all take.

    1. open_inputs       the data, aligned                  inputs/opening.py
    2. plan_memory       a plan, or a refusal               pipeline/planning.py
    3. summarise_inputs  preparation, moments and samples   inputs/summaries.py
    4. check_inputs      clean statistics, and findings     inputs/statistics.py
    5. fit_map           the map, and one for each fold     pipeline/map.py
    6. pseudo_label      labels or values for the pairs     pipeline/classifier.py, pipeline/regressor.py
    7. fit_head          a head, and held-out predictions   the same
    8. assess            a calibrated model, and a verdict  the same

A map ends at stage 5, and a baseline has its own method in place of stages 5 to 8.
"""

import warnings
from collections.abc import Sequence
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from sft_dask.baselines.methods import fit_baseline
from sft_dask.errors import DataWarning, TransferWarning, failed_check
from sft_dask.execution.context import current_resources, one_blas_pool
from sft_dask.execution.devices import fitting_on
from sft_dask.execution.tasks import tasks_on_workers
from sft_dask.inputs.opening import Inputs
from sft_dask.inputs.statistics import LabelledStatistics, MeasuredStatistics, Statistics, check_inputs
from sft_dask.inputs.summaries import summarise_inputs
from sft_dask.io.archives.checkpoint import open_checkpoint, writing_checkpoint
from sft_dask.io.archives.stages import UNKEPT, Stages
from sft_dask.models.baseline import FittedBaseline
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.persistence import Fitted
from sft_dask.pipeline import classifier, regressor
from sft_dask.pipeline.map import fit_map, solve_map
from sft_dask.pipeline.planning import plan_memory
from sft_dask.settings.fit import (
    BaselineSettings,
    ClassifierSettings,
    FitSettings,
    MapSettings,
    RegressorSettings,
)
from sft_dask.settings.needs import Needs

USERS_FRAME = 4
"""The depth of the user's own call, seen from a warning that an estimator's `fit` gives."""


def fit(inputs: Inputs, settings: FitSettings | BaselineSettings) -> Any:
    """Take opened inputs through the other stages, and warn of any findings."""
    plan = plan_memory(inputs, settings.needs, settings.map, current_resources())
    plan.check()
    versions = {version for data in inputs.streamed() for version in data.versions}
    with (
        fitting_on(settings.map.device),
        writing_checkpoint(settings.map.checkpoint, versions),
        tasks_on_workers(plan.learns_on_workers),
    ):
        stages = UNKEPT if isinstance(settings, BaselineSettings) else checkpoint_of(inputs, settings)
        statistics = gather_statistics(inputs, settings.needs, settings.map.random_state, stages)
        fitted = learn(statistics, settings, stages)
    warn_of_findings(fitted, statistics)
    return fitted


def gather_statistics(inputs: Inputs, needs: Needs, seed: int, stages: Stages = UNKEPT) -> Statistics:
    """Stages 3 and 4, which the trials of a sweep share."""
    return check_inputs(inputs, summarise_inputs(inputs, needs, seed, stages), needs)


def learn(statistics: Statistics, settings: FitSettings | BaselineSettings, stages: Stages = UNKEPT) -> Any:
    """Stages 5 to 8. They refuse what is known to be wrong, but leave warnings to the caller."""
    refuse_failed_inputs(statistics, settings)
    fitted = _learnt(statistics.under(settings.map), settings, stages)
    if verdict := getattr(fitted, "verdict", None):
        _refuse(getattr(verdict, "map", verdict).failures, settings)
    return fitted


def refuse_failed_inputs(statistics: Statistics, settings: FitSettings | BaselineSettings) -> None:
    _refuse([finding.text for finding in statistics.findings(settings.map) if finding.fatal], settings)


def _refuse(failures: Sequence[str], settings: FitSettings | BaselineSettings) -> None:
    if failures and "warn" not in (settings.on_failed_check, settings.map.on_failed_check):
        raise failed_check(*failures)


def _learnt(statistics: Statistics, settings: FitSettings | BaselineSettings, stages: Stages) -> Any:
    if isinstance(settings, BaselineSettings):
        labeller = fit_baseline(statistics.sufficient, statistics.with_labels().labelled, settings)
        return FittedBaseline(settings, statistics.source, statistics.target, labeller)
    if isinstance(settings, MapSettings) and not settings.selects:
        return solve_map(statistics, settings, stages)
    with one_blas_pool():
        if isinstance(settings, ClassifierSettings):
            # Pseudo-labels need no map, so they begin first and the workers make both side by side.
            supervision = classifier.pseudo_label(statistics, settings)
            judged = fit_map(statistics, settings.map, stages, len(supervision.labelled.classes.labels))
            head = classifier.fit_head(statistics, supervision, judged, settings)
            return classifier.assess(statistics, supervision, judged, head, settings)
        judged = fit_map(statistics, settings.map, stages, searches=isinstance(settings, MapSettings))
        if isinstance(settings, RegressorSettings) and isinstance(statistics, MeasuredStatistics):
            calibration = regressor.pseudo_label(statistics, judged, settings)
            trained = regressor.fit_head(statistics, calibration, judged, settings)
            return regressor.assess(statistics, calibration, judged, trained, settings)
        return judged.map


def checkpoint_of(inputs: Inputs, settings: FitSettings) -> Stages:
    if settings.map.checkpoint is None:
        return UNKEPT
    defaults = type(settings)().identity()
    return open_checkpoint(settings.map.checkpoint, settings.identity(), defaults, inputs.fingerprints)


def warn_of_findings(fitted: Fitted | FittedBaseline, statistics: Statistics) -> None:
    texts = tuple(finding.text for finding in statistics.findings(fitted.settings.map))
    if not isinstance(fitted, FittedBaseline):
        texts = fitted.verdict.warnings if fitted.verdict else texts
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
    for text in texts:
        warnings.warn(text, TransferWarning, USERS_FRAME)
