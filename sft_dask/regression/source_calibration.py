"""The source's calibration. It gives the pairs their values, and so teaches and tests the target's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.checks.source_models import as_model_input
from sft_dask.errors import InputError
from sft_dask.execution.tasks import Task
from sft_dask.inputs.statistics import MeasuredStatistics
from sft_dask.numerics.replicates import sample_means
from sft_dask.preprocessing.spectra import wavelengths
from sft_dask.regression.heads import LinearValues, ValueHead, side_by_side
from sft_dask.regression.ridge_calibration import RidgeCalibration, calibrate
from sft_dask.regression.user_regressors import held_out_errors, train
from sft_dask.settings.fit import RegressorSettings
from sft_dask.stats.scaling import Scale
from sft_dask.stats.values import Measured

FIRMNESS = np.array([1e-3, 1e-1, 1e2])
"""Penalties to try for leaving the weights of a model whose own penalty is not known."""
ASSUMED_CHECKS = 30
"""The rows on which a `source_error` that the user gives is taken to have been measured."""
UNSEEN_RANGE = 3.0
"""Without the labelled rows, values may lie this many standard deviations from the mean of those seen."""


@dataclass(frozen=True)
class SourceCalibration:
    """`predict` takes prepared source rows, and `measured` holds such rows with true or predicted values.

    `squared_error`, (k,), was measured on `n_checked` samples, each by the mean of its scans. `limits` are
    the least and greatest of the true values, and `deviation` their standard deviation.
    """

    predict: Callable[[np.ndarray], np.ndarray]
    measured: Measured
    squared_error: np.ndarray | None
    n_checked: np.ndarray | float
    limits: Sequence[np.ndarray]
    deviation: np.ndarray
    is_vector: bool
    fitted: Sequence[RidgeCalibration] = ()

    def column(self, place: int) -> SourceCalibration:
        """Return as much as training needs of one column."""
        own = replace(self, measured=self.measured.column(place), fitted=self.fitted[place : place + 1])
        return replace(own, predict=lambda rows: self.predict(rows)[:, [place]])

    def calibrations(self) -> Sequence[RidgeCalibration]:
        """Return the linear form of each column, or its tangent if it has none."""
        if self.fitted:
            return self.fitted
        moments = self.measured.moments
        weights = LinearValues.tangent(self.predict, Scale.of(moments, "standard")).weights
        freedoms = moments.count / FIRMNESS[:, None] / (moments.covariance.trace() or 1.0)
        return [RidgeCalibration(own, [sparse.eye_array(len(own))], freedoms) for own in weights.T]


def source_calibration_of(
    statistics: MeasuredStatistics, scale: Scale, settings: RegressorSettings
) -> SourceCalibration:
    """Use `source_model`, or else train `regressor`, or else the built-in ridge regression."""
    if measured := statistics.measured:
        model = _trained_model(measured, statistics, scale, settings)
    else:
        model = _given_model(statistics, settings.source_model)
    if settings.source_error is None:
        return model
    given, width = np.ravel(settings.source_error), len(model.deviation)
    if len(given) not in (1, width):
        raise InputError(f"source_error has {len(given)} numbers, but there are {width} columns of values")
    return replace(model, squared_error=np.ones(width) * given**2, n_checked=ASSUMED_CHECKS)


def _trained_model(
    measured: Measured, statistics: MeasuredStatistics, scale: Scale, settings: RegressorSettings
) -> SourceCalibration:
    """Each column is fitted on the rows that have a value of it. Its predictions then fill its gaps."""
    heads: list[ValueHead] = []
    errors, fitted, axis = [], [], wavelengths(statistics.source.prepared_names)
    for part in statistics.analytes:
        if settings.regressor is None:
            fits, ridges = Task("Calibrating the source", calibrate, part, axis).result()
            heads.append(LinearValues.of(fits, part.moments.mean))
            errors += [sample_means(fit.errors[:, None], part.samples) for fit in fits]
            fitted += ridges
        else:
            heads.append(train(settings.regressor, part.rows, part.values, scale))
            errors += list(held_out_errors(settings.regressor, part, scale, settings.map.random_state).T)
    predict = side_by_side(heads)
    if len(statistics.analytes) > 1:
        filled = np.where(np.isnan(measured.values), predict(measured.rows), measured.values)
        measured = Measured.of(measured.rows, filled, measured.samples)
    squares, counts = np.array([(np.mean(column**2), len(column)) for column in errors]).T
    *limits, deviation = (
        np.concatenate([getattr(part.value_moments, name) for part in statistics.analytes])
        for name in ("lowest", "highest", "deviation")
    )
    is_vector = statistics.is_vector
    return SourceCalibration(predict, measured, squares, counts, limits, deviation, is_vector, fitted)


def _given_model(statistics: MeasuredStatistics, model: Any) -> SourceCalibration:
    """Let the user's model give values to the source rows at hand."""
    sufficient, names = statistics.sufficient, statistics.source.prepared_names
    predict, rows = partial(_predicted, model, names), sufficient.pairs.source
    if (sample := sufficient.source.sample) and not np.array_equal(sample.rows, rows):
        rows = np.vstack([rows, sample.rows])
    measured = Measured.of(rows, predict(rows))
    width = measured.values.shape[1]
    if (given := statistics.measured_target) and (count := given.values.shape[1]) != width:
        raise InputError(f"labeled_target has {count} column(s) of values, but source_model gives {width}")
    seen = measured.value_moments
    reach = UNSEEN_RANGE * seen.deviation
    limits = np.minimum(seen.lowest, seen.mean - reach), np.maximum(seen.highest, seen.mean + reach)
    is_vector = np.ndim(model.predict(as_model_input(model, rows[:2], names))) == 1
    return SourceCalibration(predict, measured, None, 0, limits, seen.deviation, is_vector)


def _predicted(model: Any, names: tuple[str, ...] | None, rows: np.ndarray) -> np.ndarray:
    values = np.asarray(model.predict(as_model_input(model, rows, names)))
    if values.dtype.kind not in "iuf" or values.ndim not in (1, 2) or len(values) != len(rows):
        raise InputError(
            f"source_model must give numbers for each row, but for {len(rows):,} rows it gave "
            f"{values.dtype} of shape {values.shape}"
        )
    if not np.isfinite(values).all():
        raise InputError("source_model gave NaN or infinity for rows like the paired source rows")
    return values.reshape(len(rows), -1).astype(np.float64)
