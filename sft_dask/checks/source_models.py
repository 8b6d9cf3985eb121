"""A fitted model of source rows, in place of the labelled rows that it was trained on."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sft_dask.checks.findings import Finding
from sft_dask.errors import InputError
from sft_dask.io.aligning import spelt_as_numbers
from sft_dask.io.readers.base import some
from sft_dask.numerics.resampling import PROBE_ROWS, some_rows

FOREIGN = 3.0
"""Rows that usually lie this many standard deviations from a model's training rows are not of their kind."""


def model_classes(model: Any) -> np.ndarray:
    """Return the classes of a fitted classifier, in the order of its scores."""
    if not hasattr(model, "classes_"):
        raise InputError(
            f"source_model must be a fitted classifier, but {type(model).__name__} has no classes_"
        )
    classes = np.array(list(model.classes_))
    if classes.ndim != 1 or len(classes) < 2 or classes.dtype.kind not in "biufU":
        raise InputError("source_model must give each row one of two or more labels, integers or text")
    return classes


def as_model_input(model: Any, rows: np.ndarray, feature_names: tuple[str, ...] | None) -> Any:
    """Return source rows as `model` was trained on them: by its names, if it has any."""
    width = getattr(model, "n_features_in_", rows.shape[1])
    wanted = getattr(model, "feature_names_in_", None)
    if wanted is not None and feature_names is not None:
        ours, theirs = feature_names, tuple(wanted)
        if not set(theirs) <= set(ours):
            ours, theirs = spelt_as_numbers(ours) or ours, spelt_as_numbers(theirs) or theirs
        if absent := [name for name in theirs if name not in ours]:
            raise InputError(f"source_model needs columns that the source rows lack: {some(absent)}")
        return pd.DataFrame(rows, columns=list(ours))[list(theirs)].set_axis(list(wanted), axis=1)
    if width != rows.shape[1]:
        raise InputError(f"source_model takes {width:,} features, but the source rows have {rows.shape[1]:,}")
    return rows if wanted is None else pd.DataFrame(rows, columns=list(wanted))


def check_model_input(model: Any, rows: np.ndarray, feature_names: tuple[str, ...] | None) -> list[Finding]:
    """Compare source rows with the model's training rows, if one of its steps keeps their mean and spread."""
    model = getattr(model, "best_estimator_", model)
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    keeps_spread = [isinstance(step, StandardScaler | PCA | PLSRegression) for step in steps]
    if not any(keeps_spread):
        return []
    place = keeps_spread.index(True)
    given = as_model_input(model, some_rows(rows, PROBE_ROWS), feature_names)
    scores = _standard_scores(steps[place], model[:place].transform(given) if place else given)
    if not scores.size or (distance := np.median(np.abs(scores))) <= FOREIGN:
        return []
    text = (
        f"The source rows lie about {distance:,.0f} standard deviations from those that source_model was "
        "trained on, so its answers may be wrong. Check their units, preparation and order of columns"
    )
    return [Finding(text, 1.0, fatal=True)]


def _standard_scores(step: Any, rows: Any) -> np.ndarray:
    """Return the rows' distances from the training mean, along each of the step's axes that has a spread."""
    if isinstance(step, StandardScaler):
        if step.var_ is None or not step.with_mean:
            return np.empty((len(rows), 0))
        scores, variances = np.asarray(rows) - step.mean_, step.var_
    elif isinstance(step, PCA):
        scores, variances = (np.asarray(rows) - step.mean_) @ step.components_.T, step.explained_variance_
    else:
        scores, variances = np.asarray(step.transform(rows)), step.x_scores_.var(axis=0)
    varies = variances > 1e-12 * variances.max()
    return scores[:, varies] / np.sqrt(variances[varies])
