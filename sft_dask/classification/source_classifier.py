"""The source model. Its pseudo-labels of the pairs' source rows train and test the target's classifier."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from sft_dask.classification.discriminant import Discriminant, Precision
from sft_dask.numerics.kernels import KernelFeatures
from sft_dask.numerics.linalg import one_hot
from sft_dask.numerics.logistic import logistic
from sft_dask.numerics.precision import product, working
from sft_dask.numerics.resampling import ESTIMATE_ROWS, some_rows, subsample
from sft_dask.numerics.ridge import RidgePath
from sft_dask.numerics.stacking import stacking_weights, weighted
from sft_dask.stats.moments import Moments
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Labelled

SCALINGS = ("global", "standard")
MAX_REFINED_CLASSES = 500
"""Past this, stacks outgrow the driver, so both classifiers are discriminant analysis alone."""
ALIKE = 0.2
"""The spread of the features' log deviations under which the two scalings are as good as one."""
SHRINKAGES = (0.1, 0.6)
"""How far each discriminant's covariance is pulled to a sphere: for many labelled rows, and for few."""
LANDMARKS, MAX_LABELLED_ROWS = 1024, 3000
LOGISTIC_COST, LOGISTIC_STEPS = 3.0, 25
"""C for rows of unit mean length, and steps after which the weights no longer turn."""
UNCHECKED_WEIGHT = 3.0
"""The spread of the scores when every class has one row, so that none can be left out."""


@dataclass(frozen=True)
class Boundaries:
    """Linear scores of source rows that are centred and scaled: rows @ weights + bias."""

    scale: Scale
    weights: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class SourceValidation:
    """How the source classifier does on its labelled rows, each left out in turn."""

    accuracy: float
    skill: float  # standard errors above chance
    recalls: np.ndarray  # of each class


@dataclass(frozen=True)
class PseudoLabels:
    """What the source says. `check` is None for a classifier whose training data is gone."""

    probabilities: np.ndarray  # of each class, for the sampled pairs
    boundaries: Mapping[str, Boundaries]  # by scaling
    check: SourceValidation | None

    def boundaries_under(self, scaling: str) -> Boundaries:
        return self.boundaries.get(scaling) or next(iter(self.boundaries.values()))


def distinct_scalings(moments: Moments, scalings: tuple[str, ...]) -> tuple[str, ...]:
    """Drop the second scaling where the features vary about equally, as those of embeddings do."""
    alike = np.log(Scale.of(moments, "standard").divisor).std() < ALIKE
    return scalings[:1] if alike else scalings


@dataclass(frozen=True)
class SourceClassifier:
    """A stack of discriminant analysis and kernel ridge regression, under each scaling."""

    labelled: Labelled
    paired_source: np.ndarray
    scalings: tuple[str, ...]

    @classmethod
    def of(
        cls, labelled: Labelled, paired_source: np.ndarray, scalings: tuple[str, ...] = SCALINGS
    ) -> SourceClassifier:
        scalings = distinct_scalings(labelled.moments, scalings)
        if len(labelled.classes.labels) <= MAX_REFINED_CLASSES:
            return cls(labelled.thinned(MAX_LABELLED_ROWS), paired_source, scalings)
        kept = subsample(len(labelled.rows), ESTIMATE_ROWS)  # the means and the covariance are still of all
        return cls(
            replace(labelled, rows=labelled.rows[kept], labels=labelled.labels[kept]), paired_source, scalings
        )

    def parts(self) -> list[Callable[[], Any]]:
        """Return calls that are independent of each other. `pseudo_labels` takes their results."""
        scales = [Scale.of(self.labelled.moments, scaling) for scaling in self.scalings]
        if len(self.labelled.classes.labels) > MAX_REFINED_CLASSES:
            return [partial(_discriminants, self.labelled, self.paired_source, scales[-1])]
        return [partial(_boundaries, self.labelled, scale) for scale in scales] + [
            partial(method, self.labelled, self.paired_source, scale)
            for scale in scales
            for method in (_discriminants, _kernel_ridge)
        ]

    def pseudo_labels(self, *results: Any) -> PseudoLabels:
        classes, codes, count = (
            self.labelled.classes,
            self.labelled.codes,
            sum(isinstance(r, Boundaries) for r in results),
        )
        left_out, on_pairs = zip(*(learner for part in results[count:] for learner in part), strict=True)
        truth, prior = one_hot(codes, len(classes.labels)), np.log(classes.counts)
        checkable = classes.counts[codes] > 1
        if checkable.any():
            weights = stacking_weights(
                [scores[checkable] for scores in left_out], truth[checkable], offset=prior
            )
        else:
            sizes = np.array([scores.std(axis=1).mean() for scores in on_pairs])
            weights = UNCHECKED_WEIGHT / len(sizes) / np.maximum(sizes, 1e-9)
        found = (weighted(weights, left_out) + prior).argmax(axis=1)
        return PseudoLabels(
            softmax(weighted(weights, on_pairs) + prior, axis=1),
            dict(zip(self.scalings, results[:count], strict=False)),
            _check(found, truth, (found == codes) & checkable),
        )


def pseudo_label_pairs(labelled: Labelled, paired_source: np.ndarray) -> PseudoLabels:
    source_model = SourceClassifier.of(labelled, paired_source)
    return source_model.pseudo_labels(*(part() for part in source_model.parts()))


def _discriminants(
    labelled: Labelled, pairs: np.ndarray, scale: Scale
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each learner's left-out scores of the labelled rows, and its scores of the pairs."""
    rows, means = working(scale.apply(labelled.rows)), scale.apply(labelled.classes.means)
    models = (
        Discriminant(Precision(labelled.summary, scale, shrinkage), means, labelled.classes.counts)
        for shrinkage in SHRINKAGES
    )
    return [
        (model.left_out_scores(rows, labelled.codes), model.scores(scale.apply(pairs))) for model in models
    ]


def _kernel_ridge(labelled: Labelled, pairs: np.ndarray, scale: Scale) -> list[tuple[np.ndarray, np.ndarray]]:
    rows, truth = scale.apply(labelled.rows), one_hot(labelled.codes, len(labelled.classes.labels))
    # Rounded first, the landmarks do not depend on the last digits of the scale, which vary with the chunks.
    rows = working(rows, min(len(rows), LANDMARKS))
    features = KernelFeatures(some_rows(rows, LANDMARKS).astype(np.float64))
    fit = RidgePath(features(rows)).fit(truth - truth.mean(axis=0))
    return [(fit.left_out, product(features(scale.apply(pairs)), fit.weights) + fit.bias)]


def _boundaries(labelled: Labelled, scale: Scale) -> Boundaries:
    """Logistic weights survive a rough map better than a discriminant's do."""
    length = np.sqrt(len(scale.offset))
    cost = LOGISTIC_COST * (2 if len(labelled.classes.labels) == 2 else 1)  # one score stands for two
    weights, bias = logistic(
        working(scale.apply(labelled.rows) / length), labelled.codes, cost, LOGISTIC_STEPS
    )
    return Boundaries(scale, weights / length, bias)


def _check(found: np.ndarray, truth: np.ndarray, right: np.ndarray) -> SourceValidation:
    true, given = truth.mean(axis=0), np.bincount(found, minlength=truth.shape[1]) / len(found)
    chance = true @ given
    variance = (chance + chance**2 - (true * given) @ (true + given)) / len(found)  # as for Cohen's kappa
    skill = float((right.mean() - chance) / np.sqrt(max(variance, 0) + 1e-12))
    return SourceValidation(
        float(right.mean()), skill, right @ truth / np.where(true > 0, truth.sum(axis=0), np.nan)
    )
