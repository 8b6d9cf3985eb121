"""From the statistics of measured values and the map to a regressor of target rows, and the verdict on it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from sft_dask.core.moments import Moments
from sft_dask.core.row_blocks import Block, dense
from sft_dask.core.scaling import AffineMap, Scale
from sft_dask.core.summary import Evidence, Pairs
from sft_dask.core.values import Measured, ValueMoments
from sft_dask.errors import InputError, TransferWarning
from sft_dask.fitting.applying import RowMap
from sft_dask.fitting.bands import confirmed_prior
from sft_dask.fitting.folds import Fold
from sft_dask.fitting.inputs import LEAST_ROWS
from sft_dask.fitting.labelling import check_coverage
from sft_dask.fitting.maps import FittedMap, JudgedMap
from sft_dask.fitting.repeated_labels import distinct_measured
from sft_dask.fitting.settings import RegressorSettings
from sft_dask.fitting.source_models import doubts_of_input
from sft_dask.fitting.statistics import MeasuredStatistics
from sft_dask.fitting.value_teachers import Teacher, teacher_of
from sft_dask.fitting.value_verdict import (
    Errors,
    ValueVerdict,
    contradictions,
    judge_values,
    odd_pair,
    odd_values,
)
from sft_dask.fitting.verdict import Verdict
from sft_dask.parallel.tasks import Task
from sft_dask.progress import report
from sft_dask.transfer import value_routes
from sft_dask.transfer.calibrated_range import MOST_ROWS, CalibratedRange
from sft_dask.transfer.given_regressors import train_on_target
from sft_dask.transfer.kernels import spread
from sft_dask.transfer.prior import Prior
from sft_dask.transfer.validation import MOST_PAIRS, with_few_pairs
from sft_dask.transfer.value_heads import LinearValues, ValueHead

STAGE = "Training the regressor"
SHOWN_ANCHORS = 500
RANGE_COLUMNS = {"familiarity": np.float64, "outside_range": np.bool_}
UNKNOWN_SOURCE_ERROR = (
    "The intervals are for what source_model would predict, as its own error is not known. For intervals "
    "of the true values, give source_error or labeled_target"
)


@dataclass(frozen=True)
class Checks:
    """Held-out predictions and their references, (n, k), for a report to draw. The pairs come first."""

    predicted: np.ndarray
    reference: np.ndarray
    untransferred: np.ndarray | None
    n_pairs: int

    def thinned(self, most: int) -> Checks:
        kept = spread(len(self.reference), most)
        untransferred = None if self.untransferred is None else self.untransferred[kept]
        return Checks(
            self.predicted[kept], self.reference[kept], untransferred, int(np.sum(kept < self.n_pairs))
        )


@dataclass(frozen=True)
class FittedRegressor:
    settings: RegressorSettings
    map: FittedMap
    head: ValueHead
    range: CalibratedRange
    checks: Checks
    verdict: ValueVerdict

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction: () if y was a vector."""
        return np.shape(self.verdict.error)

    def value_map(self) -> RowMap:
        return _predicting(partial(_values, self.head, self.shape), self.shape, np.float64)

    def outside_map(self) -> RowMap:
        return _predicting(partial(_outside, self.head, self.range), (), np.bool_)

    def familiarity_map(self) -> RowMap:
        return _predicting(partial(_familiarity, self.head, self.range), (), np.float64)

    def confidence_map(self, coverage: float) -> RowMap:
        """Return the map to a table: each value with its interval, then how the row lies to the range."""
        # The names become those of arrays in a store, so they must be plain and distinct.
        names = [re.sub(r"\W+", "_", name).strip("_")[:100] for name in self.verdict.names]
        columns = [f"{name}{end}" for name in names for end in ("", "_low", "_high")]
        if (
            not all(names)
            or len({name.lower() for name in (*columns, *RANGE_COLUMNS, "ids")}) < len(columns) + 3
        ):
            columns = [f"y{place}{end}" for place in range(len(names)) for end in ("", "_low", "_high")]
        table = np.dtype([*((name, np.float64) for name in columns), *RANGE_COLUMNS.items()])
        return _predicting(
            partial(_table, self.head, self.range, self.half_width(coverage), table), (), table
        )

    def warn_of_intervals(self) -> None:
        if not self.verdict.counts_source_error:
            warnings.warn(UNKNOWN_SOURCE_ERROR, TransferWarning, stacklevel=3)

    def half_width(self, coverage: float) -> np.ndarray:
        return self.verdict.half_width(check_coverage(coverage))


def fit_regressor(
    statistics: MeasuredStatistics, judged: JudgedMap, settings: RegressorSettings
) -> FittedRegressor:
    """Let the source's calibration label the pairs, which then teach and test the target's."""
    report(STAGE, 0, 2)
    evidence, affine = with_few_pairs(statistics.evidence), judged.map.affine
    pairs, prior = evidence.pairs, confirmed_prior(statistics, settings.map)
    if not judged.folds:
        raise InputError(f"a regression needs at least {LEAST_ROWS} distinct pairs, not {pairs.count}")
    teacher, n_pairs = teacher_of(statistics, affine.source, settings), len(pairs.source)
    width = teacher.measured.values.shape[1]
    names = statistics.value_names or tuple(f"y{column}" if width > 1 else "y" for column in range(width))
    report(STAGE, 1, 2)

    def train(source: Measured, anchors: Measured) -> tuple[ValueHead, np.ndarray]:
        if settings.regressor is None:
            return _by_routes(evidence, judged, teacher, anchors, prior)
        folds = [(fold.held, _fold_map(affine, fold, pairs)) for fold in judged.folds]
        return train_on_target(
            settings.regressor, source, anchors, pairs.source, affine, folds, affine.target
        )

    anchors = _taught(pairs, teacher)
    head, held_out = train(teacher.measured, anchors)
    doubts = doubts_of_input(settings.source_model, pairs.source, statistics.source.prepared_names)
    if labelled := statistics.measured_target:
        labelled = distinct_measured(labelled, statistics.beside_labelled_target())
        # True values may be offset from the source's, as with a new reference method. They set the level.
        kept = spread(len(labelled.rows), MOST_PAIRS)
        labelled = replace(labelled, rows=labelled.rows[kept], values=labelled.values[kept])
        misses = labelled.values - head(labelled.rows)
        shift, share = value_routes.drift(misses)
        if not statistics.screening.unlike_labels:
            before = Errors(teacher.squared_error, teacher.n_checked, held_out, held_out[:0])
            doubts += contradictions(misses, shift, before, teacher.measured.value_moments.deviation, names)
        anchors = anchors.shifted(shift).joined(labelled)
        head, held_out = train(teacher.measured.shifted(shift), anchors)
        held_out[n_pairs:] *= 1 + share / max(len(kept) - 1, 1)  # as if each had been left out of the shift

    errors = Errors(teacher.squared_error, teacher.n_checked, held_out[:n_pairs], held_out[n_pairs:])
    calibrated, outside = _range(evidence, affine, teacher, anchors, head, np.sqrt(errors.expected()[0]))
    straight = None
    if prior is not None and prior.source_shared().all():
        straight = teacher.predict(anchors.rows @ prior.backward())
    checks = Checks(anchors.values + held_out, anchors.values, straight, n_pairs)
    verdict = _verdict(statistics, teacher, errors, checks, outside, names, judged.verdict.doubting(doubts))
    report(STAGE, 2, 2)
    return FittedRegressor(settings, judged.map, head, calibrated, checks.thinned(SHOWN_ANCHORS), verdict)


def _verdict(
    statistics: MeasuredStatistics,
    teacher: Teacher,
    errors: Errors,
    checks: Checks,
    outside: float,
    names: tuple[str, ...],
    of_map: Verdict,
) -> ValueVerdict:
    without, n_pairs = None, checks.n_pairs
    if checks.untransferred is not None:
        missed = checks.untransferred - checks.reference
        without = replace(errors, pairs=missed[:n_pairs], labelled=missed[n_pairs:])
    deviation = teacher.measured.value_moments.deviation
    verdict = judge_values(errors, without, deviation, outside, names, teacher.is_vector, of_map)
    odd = odd_pair(errors.pairs, checks.reference[:n_pairs], names)
    if statistics.measured:
        odd += odd_values(statistics.measured.value_moments, names)
    return replace(verdict, warnings=(*verdict.warnings, *odd))


def _range(
    evidence: Evidence,
    affine: AffineMap,
    teacher: Teacher,
    anchors: Measured,
    head: ValueHead,
    error: np.ndarray,
) -> tuple[CalibratedRange, float]:
    """Return the calibration's range, and the share of the target's rows that lie outside it."""
    sample, source, known = evidence.target_sample.rows, teacher.measured.rows, anchors.value_moments
    sample, mapped = sample[spread(len(sample), MOST_PAIRS)], affine(source[spread(len(source), MOST_ROWS)])
    low, high = np.minimum(teacher.limits[0], known.lowest), np.maximum(teacher.limits[1], known.highest)
    error = error + 1e-9 * np.abs(high)  # a constant is predicted only to rounding
    calibrated = CalibratedRange.of(
        mapped, anchors.rows, sample, evidence.target.moments, (low - error, high + error)
    )
    return calibrated, float(_outside(head, calibrated, sample).mean())


def _taught(pairs: Pairs, teacher: Teacher) -> Measured:
    """Return the pairs' target rows, with the values that the teacher gives their source rows."""
    anchors = Measured.of(pairs.target, teacher.predict(pairs.source))
    if pairs.joint and isinstance(model := teacher.predict, LinearValues):
        # A linear calibration's values on all the pairs have moments that follow from the pairs' own.
        source, target, width = pairs.source_moments(), pairs.target_moments(), pairs.source.shape[1]
        of_values = replace(
            anchors.value_moments,
            count=pairs.count,
            feature_mean=target.mean,
            mean=model(source.mean),
            squares=(pairs.count - 1) * (source.covariance @ model.weights * model.weights).sum(axis=0),
            products=(pairs.count - 1) * pairs.joint.covariance[width:, :width] @ model.weights,
        )
        anchors = replace(anchors, moments=target, value_moments=of_values)
    return anchors


def _by_routes(
    evidence: Evidence, judged: JudgedMap, teacher: Teacher, anchors: Measured, prior: Prior | None
) -> tuple[ValueHead, np.ndarray]:
    """Return the average of the routes' linear models, and its held-out errors on the anchors."""
    pairs, target = evidence.pairs, evidence.target.moments
    unpaired = _has_other_rows(target, pairs.target_moments())
    axes = Task(STAGE, value_routes.TargetAxes, target + anchors.moments if unpaired else anchors.moments)
    routes = {"anchors": Task(STAGE, value_routes.from_anchors, anchors, axes)}
    if prior is not None:
        source = teacher.measured.moments if teacher.fitted else _like_the_source(evidence, prior)
        known = anchors, pairs.source, prior, teacher.calibrations(), source
        routes["prior"] = Task(STAGE, value_routes.through_prior, *known)
    if judged.map.band is None:  # a band says nothing that the route through its prior does not
        carried = _carried(teacher.measured.value_moments, judged)
        routes["map"] = Task(STAGE, value_routes.through_map, anchors, axes, carried)
    by_column = zip(*(route.result() for route in routes.values()), strict=True)
    fits = [value_routes.blend_routes(dict(zip(routes, found, strict=True))) for found in by_column]
    return LinearValues.of(fits, anchors.moments.mean), np.column_stack([fit.errors for fit in fits])


def _like_the_source(evidence: Evidence, prior: Prior) -> Moments:
    """Return the moments of rows on which a model that was fitted elsewhere should keep its predictions.

    The pairs' own rows would flatter the result when they are held out, so they are never used.
    """
    source, target, pairs = evidence.source.moments, evidence.target.moments, evidence.pairs
    if _has_other_rows(source, pairs.source_moments()):
        return source
    if not _has_other_rows(target, pairs.target_moments()):
        return replace(source, covariance=np.zeros_like(source.covariance))
    backward = prior.backward().multiply(1 / prior.gain[:, None]).tocsr()
    return Moments(target.count, source.mean, backward.T @ target.covariance @ backward)


def _has_other_rows(domain: Moments, paired: Moments) -> bool:
    return domain.count != paired.count or not np.allclose(domain.mean, paired.mean, rtol=1e-9, atol=0)


def _carried(values: ValueMoments, judged: JudgedMap) -> value_routes.Carried:
    affine = judged.map.affine
    scaled = values.products.T / affine.source.divisor / values.count
    folds = [(fold.held, (fold.sparse(scaled) * affine.target.divisor).T) for fold in judged.folds]
    return value_routes.Carried((scaled @ affine.mapping * affine.target.divisor).T, folds)


def _fold_map(affine: AffineMap, fold: Fold, pairs: Pairs) -> Callable[[np.ndarray], np.ndarray]:
    """Return a fold's map between unscaled rows, through the means of the pairs that it saw."""
    means = (np.delete(side, fold.held, axis=0).mean(axis=0) for side in (pairs.source, pairs.target))
    source, target = Scale(next(means), affine.source.divisor), Scale(next(means), affine.target.divisor)
    return lambda rows: target.undo(fold.sparse(source.apply(rows)))


def _predicting(function: Callable[[Block], np.ndarray], shape: tuple[int, ...], dtype: Any) -> RowMap:
    return RowMap(function, shape, np.dtype(dtype), "Predicting")


def _values(head: ValueHead, shape: tuple[int, ...], block: Block) -> np.ndarray:
    return head(block).reshape(-1, *shape)


def _outside(head: ValueHead, calibrated: CalibratedRange, block: Block) -> np.ndarray:
    return calibrated.excess(dense(block), head(block)) > 1


def _familiarity(head: ValueHead, calibrated: CalibratedRange, block: Block) -> np.ndarray:
    return 1 / (1 + calibrated.excess(dense(block), head(block)) ** calibrated.power)


def _table(
    head: ValueHead, calibrated: CalibratedRange, half: np.ndarray, table: np.dtype[Any], block: Block
) -> np.ndarray:
    values = head(block)
    columns = np.stack([values, values - half, values + half], axis=2).reshape(len(values), -1)
    familiarity = _familiarity(head, calibrated, block)
    return unstructured_to_structured(np.column_stack([columns, familiarity, familiarity < 0.5]), table)
