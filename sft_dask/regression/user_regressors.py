"""A scikit-learn regressor of the user's, trained in either space."""

from typing import Any

import numpy as np
from sklearn.base import clone

from sft_dask.errors import InputError
from sft_dask.mapping.folds import CrossFittedMap, Fold
from sft_dask.numerics.replicates import renumbered, sample_means
from sft_dask.numerics.resampling import ESTIMATE_ROWS, split_folds, subsample
from sft_dask.regression.heads import GivenValues, LinearValues, ValueHead
from sft_dask.stats.scaling import Scale
from sft_dask.stats.values import Measured

ENOUGH_HELD_OUT = 300
FEW_ROWS = 5000
"""Up to this many mapped rows are each used twice, with the map's error added and subtracted."""


def plain_values(head: ValueHead) -> LinearValues:
    """Return a head that can be stored without pickle."""
    if isinstance(head, GivenValues):
        raise InputError(
            f"regressor: a fitted {type(head.estimators[0]).__name__} cannot be stored without pickle. That "
            "takes a linear model, such as PLSRegression or Ridge. Use one, or keep the estimator with joblib"
        )
    return head


def train(regressor: Any, rows: np.ndarray, values: np.ndarray, scale: Scale) -> GivenValues:
    scaled = scale.apply(rows)
    return GivenValues(scale, tuple(clone(regressor, safe=False).fit(scaled, column) for column in values.T))


def held_out_errors(regressor: Any, measured: Measured, scale: Scale, seed: int) -> np.ndarray:
    """Return the mean errors of samples that were held out in turn, until there are enough of them."""
    rows, values, errors = measured.rows, measured.values, []
    for fold in split_folds(measured.n_samples, 5, seed):
        held = np.flatnonzero(np.isin(measured.codes, fold))
        model = train(regressor, np.delete(rows, held, axis=0), np.delete(values, held, axis=0), scale)
        errors.append(sample_means(model(rows[held]) - values[held], renumbered(measured.samples, held)))
        if sum(map(len, errors)) >= ENOUGH_HELD_OUT:
            break
    return np.concatenate(errors)


def train_on_target(
    regressor: Any, source: Measured, anchors: Measured, paired_source: np.ndarray, maps: CrossFittedMap
) -> tuple[GivenValues, np.ndarray]:
    """Train on the moved source rows and the anchors. Return the head, and its held-out errors on those.

    The first anchors are the pairs. Moved rows get the errors that the map makes on held-out pairs, so the
    regressor learns to ignore those.
    """
    affine, n_scans = maps.affine, len(paired_source)

    def moved(fold: Fold, rows: np.ndarray) -> np.ndarray:
        """A fold's map goes through the means of the pairs that it saw."""
        seen = np.flatnonzero(~np.isin(anchors.codes[:n_scans], fold.held))
        scaled = (rows - paired_source[seen].mean(axis=0)) / affine.source.divisor
        return fold.sparse(scaled) * affine.target.divisor + anchors.rows[seen].mean(axis=0)

    misses = np.zeros_like(anchors.rows[:n_scans])
    for fold in maps.folds:
        held = np.flatnonzero(np.isin(anchors.codes, fold.held))
        misses[held] = anchors.rows[held] - moved(fold, paired_source[held])

    def fit(rows: np.ndarray, values: np.ndarray, kept: np.ndarray) -> GivenValues:
        noise = np.random.default_rng(0).choice(misses[kept[:n_scans]], len(rows))
        copies = [rows + noise, rows - noise] if len(rows) <= FEW_ROWS else [rows + noise]
        values = np.vstack([*[values] * len(copies), anchors.values[kept]])
        return train(regressor, np.vstack([*copies, anchors.rows[kept]]), values, affine.target)

    errors, some = np.zeros_like(anchors.values), source.take(subsample(len(source.rows), ESTIMATE_ROWS))
    for number, fold in enumerate(maps.folds):
        out = np.isin(anchors.codes, fold.held)
        out[n_scans:] = anchors.codes[n_scans:] % len(maps.folds) == number
        model = fit(moved(fold, some.rows), some.values, ~out)
        errors[out] = model(anchors.rows[out]) - anchors.values[out]
    return fit(affine(source.rows), source.values, np.ones(len(errors), bool)), errors
