"""Train the target's regressor on the pseudo-labelled pairs, by every route that applies."""

from dataclasses import replace

import numpy as np

from sft_dask.execution.tasks import Task
from sft_dask.mapping.folds import CrossFittedMap
from sft_dask.mapping.prior import Prior
from sft_dask.numerics.replicates import sample_means
from sft_dask.regression.heads import LinearValues, ValueHead
from sft_dask.regression.model_averaging import Trials
from sft_dask.regression.prior_route import through_prior
from sft_dask.regression.routes import from_anchors, target_axes, through_map
from sft_dask.regression.source_calibration import SourceCalibration
from sft_dask.stats.moments import Moments
from sft_dask.stats.summary import Pairs, SufficientStatistics
from sft_dask.stats.values import Measured

STAGE = "Training the regressor"
ROUTE_ODDS = {"prior": 1e4, "map": 1.0, "anchors": 1.0}
"""The route that keeps the source's weights has a head start. The others choose among many models on a few
anchors, and their held-out errors are now and then several times too small."""


def paired_source(pairs: Pairs) -> np.ndarray:
    """Return the source's row for each paired scan. The mean of a sample's scans is the least noisy."""
    scans = pairs.scans or pairs
    return sample_means(scans.source, scans.samples)[scans.codes]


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


def train_by_routes(
    sufficient: SufficientStatistics,
    maps: CrossFittedMap,
    source_model: SourceCalibration,
    anchors: Measured,
    prior: Prior | None,
) -> tuple[ValueHead, np.ndarray]:
    """Return the average of the routes' linear models, and its held-out errors on the anchors."""
    target, pairs = sufficient.target.moments, sufficient.pairs
    unpaired = _has_other_rows(target, pairs.target_moments())
    axes = Task(STAGE, target_axes, target + anchors.moments if unpaired else anchors.moments)
    begun = {"anchors": Task(STAGE, from_anchors, anchors, axes)}
    if prior is not None:
        given, ridges = not source_model.fitted, source_model.calibrations()
        spread = _like_the_source(sufficient, prior) if given else source_model.measured.moments.covariance
        begun["prior"] = Task(STAGE, through_prior, anchors, paired_source(pairs), prior, ridges, spread)
    if not maps.has_prior:  # a band says nothing that the route through its prior does not
        affine, values = maps.affine, source_model.measured.value_moments
        scaled, unit = values.products.T / affine.source.divisor / values.count, affine.target.divisor
        folds = [(np.isin(anchors.codes, fold.held), (fold.sparse(scaled) * unit).T) for fold in maps.folds]
        begun["map"] = Task(STAGE, through_map, anchors, axes, (scaled @ affine.mapping * unit).T, folds)
    odds = np.array([ROUTE_ODDS[name] for name in begun])
    by_column = zip(*(task.result() for task in begun.values()), strict=True)
    fits = [Trials.of(found, odds, anchors.samples).average() for found in by_column]
    return LinearValues.of(fits, anchors.moments.mean), np.column_stack([fit.errors for fit in fits])


def _like_the_source(sufficient: SufficientStatistics, prior: Prior) -> np.ndarray:
    """Return the covariance of rows on which a model that was fitted elsewhere should keep its predictions.

    The pairs' own rows would flatter the result when they are held out, so they are never used.
    """
    source, target, pairs = sufficient.source.moments, sufficient.target.moments, sufficient.pairs
    if _has_other_rows(source, pairs.source_moments()):
        return source.covariance
    if not _has_other_rows(target, pairs.target_moments()):
        return np.zeros_like(source.covariance)
    backward = prior.inverse()
    return backward.T @ target.covariance @ backward


def _has_other_rows(domain: Moments, paired: Moments) -> bool:
    return domain.count != paired.count or not np.allclose(domain.mean, paired.mean, rtol=1e-9, atol=0)
