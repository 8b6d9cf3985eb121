"""A regressor's own stages: the source's calibration, a head for target rows, and the verdict on it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.checks.calibrated_range import MAX_ROWS, CalibratedRange
from sft_dask.checks.duplicate_labels import distinct_measured
from sft_dask.checks.findings import Finding
from sft_dask.checks.source_models import check_model_input
from sft_dask.errors import InputError
from sft_dask.inputs.statistics import MeasuredStatistics
from sft_dask.mapping.bands import confirmed_prior
from sft_dask.mapping.prior import Prior
from sft_dask.models.regressor import FittedRegressor, HeldOutValues
from sft_dask.numerics.replicates import first_scans, sample_means
from sft_dask.numerics.resampling import some_rows, subsample
from sft_dask.pipeline.map import JudgedMap
from sft_dask.progress import report
from sft_dask.regression.heads import GivenValues, ValueHead, side_by_side
from sft_dask.regression.simple_transfers import simple_transfers
from sft_dask.regression.source_calibration import SourceCalibration, source_calibration_of
from sft_dask.regression.training import STAGE, paired_source, pseudo_labelled_pairs, train_by_routes
from sft_dask.regression.user_regressors import train_on_target
from sft_dask.settings.fit import RegressorSettings
from sft_dask.settings.needs import MIN_REGRESSION_ROWS
from sft_dask.stats.summary import MAX_PAIRS, with_few_pairs
from sft_dask.stats.values import Measured
from sft_dask.verdict.values import Errors, contradictions, judge_values, odd_pair, odd_values

SHOWN_ANCHORS = 500


@dataclass(frozen=True)
class RegressorHead:
    """`anchors` are the target rows that have values, and `held_out` the head's errors without each, (n, k).

    The first anchors are the target's scans of the pairs, whose source rows are `paired_source`.
    """

    head: ValueHead
    anchors: Measured
    held_out: np.ndarray
    paired_source: np.ndarray
    prior: Prior | None
    findings: list[Finding]


def pseudo_label(
    statistics: MeasuredStatistics, judged: JudgedMap, settings: RegressorSettings
) -> SourceCalibration:
    """Fit the source's calibration, which gives the pairs their values."""
    report(STAGE, 0, 2)
    if not judged.folds:
        count = statistics.sufficient.pairs.count
        raise InputError(f"a regression needs at least {MIN_REGRESSION_ROWS} distinct pairs, not {count}")
    return source_calibration_of(statistics, judged.map.affine.source, settings)


def fit_head(
    statistics: MeasuredStatistics,
    source_model: SourceCalibration,
    judged: JudgedMap,
    settings: RegressorSettings,
) -> RegressorHead:
    """Train the regressor of target rows, and predict each anchor as if it had been left out."""
    report(STAGE, 1, 2)
    sufficient = with_few_pairs(statistics.sufficient)
    pairs, prior = sufficient.pairs, confirmed_prior(statistics, settings.map)
    paired = paired_source(pairs)

    def train(model: SourceCalibration, anchors: Measured) -> tuple[ValueHead, np.ndarray]:
        if (gaps := np.isnan(anchors.values)).any():
            heads, errors = [], np.full(gaps.shape, np.nan)
            for column, known in enumerate(~gaps.T):
                head, errors[known, column, None] = train(model.column(column), anchors.column(column))
                heads.append(head)
            return side_by_side(heads), errors
        if settings.regressor is None:
            return train_by_routes(sufficient, judged.cross_fitted, model, anchors, prior)
        return train_on_target(settings.regressor, model.measured, anchors, paired, judged.cross_fitted)

    anchors = pseudo_labelled_pairs(pairs, source_model)
    head, held_out = train(source_model, anchors)
    findings = check_model_input(settings.source_model, pairs.source, statistics.source.prepared_names)
    if labelled := statistics.measured_target:
        labelled = distinct_measured(labelled, statistics.beside_labelled_target())
        labelled = labelled.take(subsample(len(labelled.rows), MAX_PAIRS))
        # True values may be offset from the source's, as with a new reference method. They set the level.
        predicted, (low, high) = head(labelled.rows), source_model.limits
        misses = sample_means(labelled.values - predicted, labelled.samples)
        shift, share = _drift(misses)
        if not statistics.screening.unlike_labels:
            before, names = _errors(source_model, anchors, held_out, len(paired)), _names(statistics, anchors)
            inside = np.mean((low <= predicted) & (predicted <= high), axis=0)
            findings += contradictions(misses, shift, before, source_model.deviation, names, inside)
        anchors = anchors.shifted(shift).joined(labelled)
        head, held_out = train(replace(source_model, measured=source_model.measured.shifted(shift)), anchors)
        others = np.maximum(np.sum(~np.isnan(misses), axis=0) - 1, 1)
        held_out[len(paired) :] *= 1 + share / others  # as if each had been left out of the shift
    head = head.simplified(anchors.rows) if isinstance(head, GivenValues) else head
    return RegressorHead(head, anchors, held_out, paired, prior, findings)


def assess(
    statistics: MeasuredStatistics,
    source_model: SourceCalibration,
    judged: JudgedMap,
    trained: RegressorHead,
    settings: RegressorSettings,
) -> FittedRegressor:
    """Estimate the error from the held-out anchors, and find the range in which it holds."""
    anchors, prior, n_scans = trained.anchors, trained.prior, len(trained.paired_source)
    errors, simple = _errors(source_model, anchors, trained.held_out, n_scans), {}
    rows = some_rows(statistics.sufficient.target_sample.rows, MAX_PAIRS)
    mapped = judged.map.affine(some_rows(source_model.measured.rows, MAX_ROWS))
    scans, limits = anchors.rows[first_scans(anchors.codes)], _limits(source_model, anchors, errors)
    calibrated = CalibratedRange.of(mapped, scans, rows, statistics.sufficient.target.moments, limits)
    outside = float(np.mean(calibrated.excess(rows, trained.head(rows)) > 1))
    if prior is not None and prior.source_shared().all():
        simple = simple_transfers(source_model.predict, prior, anchors, trained.paired_source)
    others = {key: _errors(source_model, anchors, simple[key] - anchors.values, n_scans) for key in simple}
    names, of_map = _names(statistics, anchors), judged.verdict.with_findings(trained.findings)
    deviation, is_vector = source_model.deviation, source_model.is_vector
    verdict = judge_values(errors, others, deviation, outside, names, is_vector, of_map)
    references = sample_means(anchors.values, anchors.samples)[: errors.n_pairs]
    odd = odd_pair(errors.squares[: errors.n_pairs], references, names)
    for place, part in enumerate(statistics.analytes):
        odd += odd_values(part, names[place:])
    verdict = replace(verdict, warnings=(*verdict.warnings, *odd))
    predicted = anchors.values + trained.held_out
    checks = HeldOutValues(predicted, anchors.values, simple.get("no_transfer"), n_scans)
    report(STAGE, 2, 2)
    shown = checks.for_storage(SHOWN_ANCHORS, min(judged.map.affine.mapping.shape))
    return FittedRegressor(settings, judged.map, trained.head, calibrated, shown, verdict)


def _drift(misses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each column, as far as it stands out from its noise, and the share of it kept."""
    table = pd.DataFrame(misses)  # whose statistics skip gaps
    mean, noise = table.mean().fillna(0).to_numpy(), table.sem().to_numpy() ** 2
    kept = np.where(table.count() < 3, 0, np.maximum(1 - noise / np.where(mean != 0, mean**2, np.inf), 0))
    return kept * mean, kept


def _names(statistics: MeasuredStatistics, anchors: Measured) -> tuple[str, ...]:
    width = anchors.values.shape[1]
    return statistics.value_names or tuple(f"y{column}" if width > 1 else "y" for column in range(width))


def _errors(source_model: SourceCalibration, anchors: Measured, errors: np.ndarray, n_scans: int) -> Errors:
    """The first `n_scans` anchors are pairs."""
    means, squares = (sample_means(part, anchors.samples) for part in (errors, errors**2))
    n_pairs = int(anchors.codes[:n_scans].max()) + 1
    return Errors(source_model.squared_error, source_model.n_checked, means, squares, n_pairs)


def _limits(source_model: SourceCalibration, anchors: Measured, errors: Errors) -> tuple[Any, Any]:
    """Return how low and how high a prediction may be: as far as the known values, and the error beyond."""
    extremes = anchors.value_moments.lowest, anchors.value_moments.highest
    known = np.vstack([*source_model.limits, anchors.values, *extremes])
    low, high = np.nanmin(known, axis=0), np.nanmax(known, axis=0)
    margin = np.sqrt(errors.expected()[0]) + 1e-9 * np.abs(high)  # a constant is predicted only to rounding
    return low - margin, high + margin
