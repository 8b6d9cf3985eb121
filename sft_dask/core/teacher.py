"""The source classifier. It labels the source half of each pair, and so teaches and tests the target's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sft_dask.core.blending import blend, weighted
from sft_dask.core.discriminant import Discriminant, Precision
from sft_dask.core.kernels import KernelFeatures, Ridge, spread
from sft_dask.core.scaling import Scale
from sft_dask.core.summary import Summary

SCALINGS = ("global", "standard")
SHRINKAGES = (0.1, 0.6)
LANDMARKS = 1024


@dataclass(frozen=True)
class Lesson:
    """Class probabilities of the sampled pairs, and the accuracy on labelled rows, each left out in turn."""

    probabilities: np.ndarray
    accuracy: float


def teach(labelled: Summary, paired_source: np.ndarray, scalings: tuple[str, ...] = SCALINGS) -> Lesson:
    """Blend discriminant analysis and kernel ridge regression, under each scaling."""
    classes, sample = labelled.classes, labelled.sample
    assert classes is not None and sample is not None and sample.labels is not None
    codes = np.searchsorted(classes.labels, sample.labels)
    truth = (codes[:, None] == np.arange(len(classes.labels))).astype(float)
    left_out, on_pairs = [], []
    for scaling in scalings:
        scale = Scale.of(labelled.moments, scaling)
        rows, pairs, means = scale.apply(sample.rows), scale.apply(paired_source), scale.apply(classes.means)
        for shrinkage in SHRINKAGES:
            model = Discriminant(Precision(labelled, scale, shrinkage), means, classes.counts)
            left_out.append(model.left_out_scores(rows, codes))
            on_pairs.append(model.scores(pairs))
        features = KernelFeatures(rows[spread(len(rows), LANDMARKS)])
        fit = Ridge(features(rows)).fit(truth)
        left_out.append(fit.left_out - truth.mean(axis=0))
        on_pairs.append(features(pairs) @ fit.weights + fit.bias - truth.mean(axis=0))
    prior = np.log(classes.counts)
    weights = blend(left_out, truth, offset=prior)
    accuracy = np.mean((weighted(weights, left_out) + prior).argmax(axis=1) == codes)
    return Lesson(softmax(weighted(weights, on_pairs) + prior, axis=1), float(accuracy))
