"""The source classifier. It labels the source half of each pair, and so teaches and tests the target's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sft_dask.core.scaling import Scale
from sft_dask.core.summary import Labelled
from sft_dask.transfer.blending import blend, weighted
from sft_dask.transfer.discriminant import Discriminant, Precision
from sft_dask.transfer.kernels import KernelFeatures, Ridge, spread

SCALINGS = ("global", "standard")
SHRINKAGES = (0.1, 0.6)
LANDMARKS, TEACHING_ROWS = 1024, 3000
UNCHECKED_WEIGHT = 3.0
"""The spread of the scores when every class has one row, so that none can be left out."""


@dataclass(frozen=True)
class Lesson:
    """`accuracy` is on labelled rows, each left out in turn, and `skill` its standard errors above chance."""

    probabilities: np.ndarray  # of each class, for the sampled pairs
    accuracy: float
    skill: float


def teach(labelled: Labelled, paired_source: np.ndarray, scalings: tuple[str, ...] = SCALINGS) -> Lesson:
    """Blend discriminant analysis and kernel ridge regression, under each scaling."""
    labelled = labelled.thinned(TEACHING_ROWS)
    classes, codes = labelled.classes, labelled.codes
    truth = (codes[:, None] == np.arange(len(classes.labels))).astype(float)
    left_out, on_pairs = [], []
    for scaling in scalings:
        scale = Scale.of(labelled.moments, scaling)
        rows, pairs, means = (
            scale.apply(labelled.rows),
            scale.apply(paired_source),
            scale.apply(classes.means),
        )
        for shrinkage in SHRINKAGES:
            model = Discriminant(Precision(labelled.summary, scale, shrinkage), means, classes.counts)
            left_out.append(model.left_out_scores(rows, codes))
            on_pairs.append(model.scores(pairs))
        features = KernelFeatures(rows[spread(len(rows), LANDMARKS)])
        fit = Ridge(features(rows)).fit(truth)
        left_out.append(fit.left_out - truth.mean(axis=0))
        on_pairs.append(features(pairs) @ fit.weights + fit.bias - truth.mean(axis=0))
    prior = np.log(classes.counts)
    checkable = classes.counts[codes] > 1
    if checkable.any():
        weights = blend([scores[checkable] for scores in left_out], truth[checkable], offset=prior)
    else:
        sizes = np.array([scores.std(axis=1).mean() for scores in on_pairs])
        weights = UNCHECKED_WEIGHT / len(sizes) / np.maximum(sizes, 1e-9)
    found = (weighted(weights, left_out) + prior).argmax(axis=1)
    accuracy = float(np.mean((found == codes) & checkable))
    true, given = truth.mean(axis=0), np.bincount(found, minlength=len(prior)) / len(found)
    chance = true @ given
    variance = (chance + chance**2 - (true * given) @ (true + given)) / len(found)  # as for Cohen's kappa
    skill = float((accuracy - chance) / np.sqrt(variance + 1e-12))
    return Lesson(softmax(weighted(weights, on_pairs) + prior, axis=1), accuracy, skill)
