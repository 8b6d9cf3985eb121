"""Train the target's regressor on the pseudo-labelled pairs, by every route that applies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sft_dask.execution.tasks import Task
from sft_dask.mapping.folds import CrossFittedMap, Fold
from sft_dask.mapping.prior import Prior
from sft_dask.numerics.replicates import sample_means
from sft_dask.regression import routes
from sft_dask.regression.heads import LinearValues, ValueHead
from sft_dask.regression.model_averaging import LinearFit
from sft_dask.regression.source_calibration import SourceCalibration
from sft_dask.stats.moments import Moments
from sft_dask.stats.scaling import AffineMap, Scale
from sft_dask.stats.summary import Pairs, SufficientStatistics
from sft_dask.stats.values import Measured, ValueMoments

STAGE = "Training the regressor"


def paired_source(pairs: Pairs) -> np.ndarray:
    """Return the source's row for each paired scan. The mean of a sample's scans is the least noisy."""
    scans = pairs.scans or pairs
    return sample_means(scans.source, scans.samples)[scans.codes]


def held_scans(pairs: Pairs, fold: Fold) -> np.ndarray:
    return np.flatnonzero(np.isin((pairs.scans or pairs).codes, fold.held))


def pseudo_labelled_pairs(pairs: Pairs, source_model: SourceCalibration) -> Measured:
    """Return every paired scan of the target, with its sample's value by the source's calibration."""
    scans = pairs.scans or pairs
    anchors = Measured.of(scans.target, source_model.predict(paired_source(pairs)), scans.samples)
    if pairs.joint and isinstance(model := source_model.predict, LinearValues):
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


@dataclass(frozen=True)
class RouteInputs:
    """`anchors` are the target rows that have values: the pairs, and then any that the user labelled."""

    sufficient: SufficientStatistics
    maps: CrossFittedMap
    source_model: SourceCalibration
    anchors: Measured
    prior: Prior | None
    axes: Task[routes.TargetAxes]


def _from_anchors(given: RouteInputs) -> Task[list[LinearFit]] | None:
    return Task(STAGE, routes.from_anchors, given.anchors, given.axes)


def _through_prior(given: RouteInputs) -> Task[list[LinearFit]] | None:
    if (prior := given.prior) is None:
        return None
    model, paired = given.source_model, paired_source(given.sufficient.pairs)
    source = model.measured.moments if model.fitted else _like_the_source(given.sufficient, prior)
    return Task(STAGE, routes.through_prior, given.anchors, paired, prior, model.calibrations(), source)


def _by_slope_and_bias(given: RouteInputs) -> Task[list[LinearFit]] | None:
    if (prior := given.prior) is None:
        return None
    return Task(STAGE, routes.by_slope_and_bias, given.anchors, prior, given.source_model.calibrations())


def _through_map(given: RouteInputs) -> Task[list[LinearFit]] | None:
    if given.maps.has_prior:  # a band says nothing that the route through its prior does not
        return None
    carried = _carried(given.source_model.measured.value_moments, given.maps, given.sufficient.pairs)
    return Task(STAGE, routes.through_map, given.anchors, given.axes, carried)


ROUTES = {"anchors": _from_anchors, "prior": _through_prior, "slope": _by_slope_and_bias, "map": _through_map}
"""Each begins a linear model of every column of values, or returns None if it does not apply."""


def train_by_routes(
    sufficient: SufficientStatistics,
    maps: CrossFittedMap,
    source_model: SourceCalibration,
    anchors: Measured,
    prior: Prior | None,
) -> tuple[ValueHead, np.ndarray]:
    """Return the average of the routes' linear models, and its held-out errors on the anchors."""
    target = sufficient.target.moments
    unpaired = _has_other_rows(target, sufficient.pairs.target_moments())
    axes = Task(STAGE, routes.TargetAxes, target + anchors.moments if unpaired else anchors.moments)
    given = RouteInputs(sufficient, maps, source_model, anchors, prior, axes)
    begun = {name: task for name, route in ROUTES.items() if (task := route(given))}
    by_column = zip(*(task.result() for task in begun.values()), strict=True)
    fits = [
        routes.average_routes(dict(zip(begun, found, strict=True)), anchors.samples) for found in by_column
    ]
    return LinearValues.of(fits, anchors.moments.mean), np.column_stack([fit.errors for fit in fits])


def _like_the_source(sufficient: SufficientStatistics, prior: Prior) -> Moments:
    """Return the moments of rows on which a model that was fitted elsewhere should keep its predictions.

    The pairs' own rows would flatter the result when they are held out, so they are never used.
    """
    source, target, pairs = sufficient.source.moments, sufficient.target.moments, sufficient.pairs
    if _has_other_rows(source, pairs.source_moments()):
        return source
    if not _has_other_rows(target, pairs.target_moments()):
        return replace(source, covariance=np.zeros_like(source.covariance))
    backward = prior.backward().multiply(1 / prior.gain[:, None]).tocsr()
    return Moments(target.count, source.mean, backward.T @ target.covariance @ backward)


def _has_other_rows(domain: Moments, paired: Moments) -> bool:
    return domain.count != paired.count or not np.allclose(domain.mean, paired.mean, rtol=1e-9, atol=0)


def _carried(values: ValueMoments, maps: CrossFittedMap, pairs: Pairs) -> routes.MappedCovariance:
    affine = maps.affine
    scaled = values.products.T / affine.source.divisor / values.count
    folds = [
        (held_scans(pairs, fold), (fold.sparse(scaled) * affine.target.divisor).T) for fold in maps.folds
    ]
    return routes.MappedCovariance((scaled @ affine.mapping * affine.target.divisor).T, folds)


def fold_map(affine: AffineMap, fold: Fold, pairs: Pairs) -> Callable[[np.ndarray], np.ndarray]:
    """Return a fold's map between unscaled rows, through the means of the pairs that it saw."""
    means = (np.delete(side, fold.held, axis=0).mean(axis=0) for side in (pairs.source, pairs.target))
    source, target = Scale(next(means), affine.source.divisor), Scale(next(means), affine.target.divisor)
    return lambda rows: target.undo(fold.sparse(source.apply(rows)))
