"""A scikit-learn regressor of the user's, trained in either space."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from sft_dask.errors import InputError
from sft_dask.numerics.replicates import renumbered, sample_means
from sft_dask.numerics.resampling import ESTIMATE_ROWS, split_folds, subsample
from sft_dask.regression.heads import GivenValues, LinearValues, ValueHead
from sft_dask.stats.scaling import Scale
from sft_dask.stats.values import Measured

ENOUGH_HELD_OUT = 300
FEW_ROWS = 5000
"""Up to this many mapped rows are each used twice, with the map's error added and subtracted."""

Mover = Callable[[np.ndarray], np.ndarray]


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
    regressor: Any,
    source: Measured,
    anchors: Measured,
    paired_source: np.ndarray,
    move: Mover,
    folds: Sequence[tuple[np.ndarray, Mover]],
    scale: Scale,
) -> tuple[GivenValues, np.ndarray]:
    """Train on the moved source rows and the anchors. Return the head, and its held-out errors on those.

    The first anchors are the pairs. Each of `folds` has some pairs' positions, and a map that never saw them.
    Moved rows get the errors that the map makes on held-out pairs, so the regressor learns to ignore those.
    """
    misses = np.zeros((len(paired_source), anchors.rows.shape[1]))
    for held, moved in folds:
        misses[held] = anchors.rows[held] - moved(paired_source[held])

    def fit(mover: Mover, labelled: np.ndarray, kept: np.ndarray) -> GivenValues:
        rng, known = np.random.default_rng(0), misses[kept[kept < len(misses)]]
        rows, noise = mover(source.rows[labelled]), known[rng.integers(len(known), size=len(labelled))]
        copies = [rows + noise, rows - noise] if len(labelled) <= FEW_ROWS else [rows + noise]
        values = np.vstack([*[source.values[labelled]] * len(copies), anchors.values[kept]])
        return train(regressor, np.vstack([*copies, anchors.rows[kept]]), values, scale)

    everything, errors = np.arange(len(anchors.rows)), np.zeros_like(anchors.values)
    for number, (pairs, moved) in enumerate(folds):
        labelled = everything[len(misses) :]
        held = np.concatenate([pairs, labelled[anchors.codes[labelled] % len(folds) == number]])
        model = fit(moved, subsample(len(source.rows), ESTIMATE_ROWS), np.delete(everything, held))
        errors[held] = model(anchors.rows[held]) - anchors.values[held]
    return fit(move, np.arange(len(source.rows)), everything), errors
