"""A regressor's own stages: the source's calibration, a head for target rows, and the verdict on it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.checks.calibrated_range import MAX_ROWS, CalibratedRange
from sft_dask.checks.duplicate_labels import distinct_measured
from sft_dask.checks.findings import Finding
from sft_dask.checks.source_models import check_model_input
from sft_dask.errors import InputError
from sft_dask.inputs.statistics import MeasuredStatistics
from sft_dask.mapping.bands import confirmed_prior
from sft_dask.mapping.prior import Prior
from sft_dask.models.regressor import FittedRegressor, HeldOutValues, is_outside
from sft_dask.numerics.resampling import some_rows, subsample
from sft_dask.pipeline.map import JudgedMap
from sft_dask.progress import report
from sft_dask.regression import routes
from sft_dask.regression.heads import ValueHead
from sft_dask.regression.source_calibration import SourceCalibration, source_calibration_of
from sft_dask.regression.training import STAGE, fold_map, pseudo_labelled_pairs, train_by_routes
from sft_dask.regression.user_regressors import train_on_target
from sft_dask.settings.fit import RegressorSettings
from sft_dask.settings.needs import MIN_REGRESSION_ROWS
from sft_dask.stats.scaling import AffineMap
from sft_dask.stats.summary import MAX_PAIRS, SufficientStatistics, with_few_pairs
from sft_dask.stats.values import Measured
from sft_dask.verdict.transfer import Verdict
from sft_dask.verdict.values import (
    Errors,
    ValueVerdict,
    contradictions,
    judge_values,
    odd_pair,
    odd_values,
)

SHOWN_ANCHORS = 500


@dataclass(frozen=True)
class RegressorHead:
    """`anchors` are the target rows that have values, and `errors` the head's when they are held out."""

    head: ValueHead
    anchors: Measured
    errors: Errors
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
    sufficient, affine = with_few_pairs(statistics.sufficient), judged.map.affine
    pairs, prior = sufficient.pairs, confirmed_prior(statistics, settings.map)
    source_error, n_pairs = (source_model.squared_error, source_model.n_checked), len(pairs.source)

    def train(source: Measured, anchors: Measured) -> tuple[ValueHead, np.ndarray]:
        if settings.regressor is None:
            return train_by_routes(sufficient, judged.cross_fitted, source_model, anchors, prior)
        folds = [(fold.held, fold_map(affine, fold, pairs)) for fold in judged.folds]
        return train_on_target(
            settings.regressor, source, anchors, pairs.source, affine, folds, affine.target
        )

    anchors = pseudo_labelled_pairs(pairs, source_model)
    head, held_out = train(source_model.measured, anchors)
    findings = check_model_input(settings.source_model, pairs.source, statistics.source.prepared_names)
    if labelled := statistics.measured_target:
        labelled = distinct_measured(labelled, statistics.beside_labelled_target())
        # True values may be offset from the source's, as with a new reference method. They set the level.
        kept = subsample(len(labelled.rows), MAX_PAIRS)
        labelled = replace(labelled, rows=labelled.rows[kept], values=labelled.values[kept])
        misses = labelled.values - head(labelled.rows)
        shift, share = routes.drift(misses)
        if not statistics.screening.unlike_labels:
            before, deviation = (
                Errors(*source_error, held_out, held_out[:0]),
                source_model.measured.value_moments.deviation,
            )
            findings += contradictions(misses, shift, before, deviation, _names(statistics, source_model))
        anchors = anchors.shifted(shift).joined(labelled)
        head, held_out = train(source_model.measured.shifted(shift), anchors)
        held_out[n_pairs:] *= 1 + share / max(len(kept) - 1, 1)  # as if each had been left out of the shift
    errors = Errors(*source_error, held_out[:n_pairs], held_out[n_pairs:])
    return RegressorHead(head, anchors, errors, prior, findings)


def assess(
    statistics: MeasuredStatistics,
    source_model: SourceCalibration,
    judged: JudgedMap,
    trained: RegressorHead,
    settings: RegressorSettings,
) -> FittedRegressor:
    """Estimate the error from the held-out anchors, and find the range in which it holds."""
    head, anchors, errors, prior = trained.head, trained.anchors, trained.errors, trained.prior
    error = np.sqrt(errors.expected()[0])
    calibrated, outside = _range(statistics.sufficient, judged.map.affine, source_model, anchors, head, error)
    straight = None
    if prior is not None and prior.source_shared().all():
        straight = source_model.predict(anchors.rows @ prior.backward())
    predicted = anchors.values + np.vstack([errors.pairs, errors.labelled])
    checks = HeldOutValues(predicted, anchors.values, straight, len(errors.pairs))
    names, of_map = _names(statistics, source_model), judged.verdict.with_findings(trained.findings)
    verdict = _verdict(statistics, source_model, errors, checks, outside, names, of_map)
    report(STAGE, 2, 2)
    shown = checks.for_storage(SHOWN_ANCHORS, min(judged.map.affine.mapping.shape))
    return FittedRegressor(settings, judged.map, head, calibrated, shown, verdict)


def _names(statistics: MeasuredStatistics, source_model: SourceCalibration) -> tuple[str, ...]:
    width = source_model.measured.values.shape[1]
    return statistics.value_names or tuple(f"y{column}" if width > 1 else "y" for column in range(width))


def _verdict(
    statistics: MeasuredStatistics,
    source_model: SourceCalibration,
    errors: Errors,
    checks: HeldOutValues,
    outside: float,
    names: tuple[str, ...],
    of_map: Verdict,
) -> ValueVerdict:
    without, n_pairs = None, checks.n_pairs
    if checks.untransferred is not None:
        missed = checks.untransferred - checks.reference
        without = replace(errors, pairs=missed[:n_pairs], labelled=missed[n_pairs:])
    deviation = source_model.measured.value_moments.deviation
    verdict = judge_values(errors, without, deviation, outside, names, source_model.is_vector, of_map)
    odd = odd_pair(errors.pairs, checks.reference[:n_pairs], names)
    if statistics.measured:
        odd += odd_values(statistics.measured.value_moments, names)
    return replace(verdict, warnings=(*verdict.warnings, *odd))


def _range(
    sufficient: SufficientStatistics,
    affine: AffineMap,
    source_model: SourceCalibration,
    anchors: Measured,
    head: ValueHead,
    error: np.ndarray,
) -> tuple[CalibratedRange, float]:
    """Return the calibration's range, and the share of the target's rows that lie outside it."""
    sample, source, known = sufficient.target_sample.rows, source_model.measured.rows, anchors.value_moments
    sample, mapped = (
        some_rows(sample, MAX_PAIRS),
        affine(some_rows(source, MAX_ROWS)),
    )
    low, high = (
        np.minimum(source_model.limits[0], known.lowest),
        np.maximum(source_model.limits[1], known.highest),
    )
    error = error + 1e-9 * np.abs(high)  # a constant is predicted only to rounding
    calibrated = CalibratedRange.of(
        mapped, anchors.rows, sample, sufficient.target.moments, (low - error, high + error)
    )
    return calibrated, float(is_outside(head, calibrated, sample).mean())
