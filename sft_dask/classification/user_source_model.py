"""Pseudo-labels from a source classifier that the user gives, whose labelled rows are gone."""

import numpy as np
from scipy.special import softmax

from sft_dask.classification.calibration import factor_for
from sft_dask.classification.source_classifier import Boundaries, PseudoLabels, distinct_scalings
from sft_dask.numerics.ridge import RidgePath
from sft_dask.stats.moments import Moments
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Labelled

CONFIDENCE = (0.8, 0.95)
"""Nothing can check the classifier's own probabilities, so their mean is brought into this range."""


def tempered(scores: np.ndarray) -> np.ndarray:
    """Return scores whose softmax is neither flat nor certain."""
    wanted = np.clip(softmax(scores, axis=1).max(axis=1).mean(), *CONFIDENCE)
    return (scores - scores.mean(axis=1, keepdims=True)) * factor_for(scores, wanted)


def user_pseudo_labels(
    rows: np.ndarray, scores: np.ndarray, n_pairs: int, moments: Moments, scalings: tuple[str, ...]
) -> PseudoLabels:
    """`rows` are source rows, the pairs first, and `scores` are the classifier's for them."""
    boundaries = {}
    for scaling in distinct_scalings(moments, scalings):
        scale = Scale.of(moments, scaling)
        fit = RidgePath(scale.apply(rows)).fit(scores)
        boundaries[scaling] = Boundaries(scale, fit.weights, fit.bias)
    return PseudoLabels(softmax(scores[:n_pairs], axis=1), boundaries, None)


def as_labelled(rows: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> Labelled:
    """Label the rows. A class that none of them gets is stood for by the mean of those most like it."""
    codes = scores.argmax(axis=1)
    absent = np.setdiff1d(np.arange(len(classes)), codes)
    stand_ins = softmax(scores[:, absent] - scores.max(axis=1, keepdims=True), axis=0).T @ rows
    return Labelled.of(np.vstack([rows, stand_ins]), classes[np.concatenate([codes, absent])])


def smoothed_proportions(counts: np.ndarray) -> np.ndarray:
    """Shrink the shares of the classes among a few rows towards equal ones, by their noise."""
    gap = counts / counts.sum() - 1 / len(counts)
    return 1 / len(counts) + gap * max(0.0, 1 - 1 / (counts.sum() * gap @ gap + 1e-30))
