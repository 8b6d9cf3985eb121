"""The features on which target classifiers are fitted, so that any weighted sum of them is one again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from sft_dask.checks.duplicates import copies_among
from sft_dask.classification.heads import KernelHead
from sft_dask.numerics.clustering import group_means
from sft_dask.numerics.duplicates import row_hashes
from sft_dask.numerics.kernels import BANDWIDTH, KernelFeatures
from sft_dask.numerics.precision import product, working
from sft_dask.numerics.resampling import subsample
from sft_dask.numerics.ridge import RidgePath, ridge_weights
from sft_dask.numerics.stacking import stacking_weights, weighted
from sft_dask.stats.moments import Moments
from sft_dask.stats.sampling import Sample
from sft_dask.stats.scaling import Scale

LANDMARKS_PER_CLASS, LANDMARKS = 16, (512, 1024)
"""The centres of the kernel. The cost of labelling a row grows with them."""
REFIT_PENALTY = 1e-3
"""Only enough to keep the weights finite, as the scores that are refitted have no noise."""
PROBE_PAIRS = 500
TEMPER = 3.0
"""Divides the log-likelihoods, since left-out scores are not independent."""


@dataclass(frozen=True)
class Learner:
    """A classifier in a `FeatureSpace`.

    `held_out` scores the pairs and then the labelled target rows, each without the label that it has itself.
    """

    weights: np.ndarray  # on the scaled row
    kernel_weights: np.ndarray  # on its kernel features
    bias: np.ndarray
    on_target: np.ndarray
    held_out: np.ndarray

    def shifted(self, offset: np.ndarray) -> Learner:
        return replace(
            self, bias=self.bias + offset, on_target=self.on_target + offset, held_out=self.held_out + offset
        )

    def on_all_rows(self) -> np.ndarray:
        return np.vstack([self.on_target, self.held_out])


def combine(weights: Any, learners: Sequence[Learner]) -> Learner:
    """Return the classifier whose scores are the weighted sum of the learners'."""
    return Learner(
        *(weighted(weights, [getattr(m, field.name) for m in learners]) for field in fields(Learner))
    )


class FeatureSpace:
    """The target's sampled, paired and labelled rows, in that order: scaled, and as kernel features."""

    def __init__(
        self, scale: Scale, target: np.ndarray, pairs: np.ndarray, labelled: np.ndarray, n_classes: int
    ) -> None:
        self.scale, self.n_target, self.n_pairs = scale, len(target), len(pairs)
        self.paired = slice(len(target), len(target) + len(pairs))
        self.labelled = slice(self.paired.stop, None)
        self.unscaled = np.vstack([target, pairs, labelled])
        rows = scale.apply(self.unscaled)
        most = int(np.clip(LANDMARKS_PER_CLASS * n_classes, *LANDMARKS))
        known = len(target) + subsample(len(pairs) + len(labelled), max(most // 2, most - len(target)))
        self.kernel = KernelFeatures(rows[np.concatenate([known, subsample(len(target), most - len(known))])])
        self.rows = working(rows, len(self.kernel.landmarks))
        self.features = self.kernel(self.rows)

    def linear(self, weights: np.ndarray, bias: np.ndarray) -> Learner:
        unused = np.zeros((self.features.shape[1], len(bias)))
        return Learner(weights, unused, bias, *np.split(product(self.rows, weights) + bias, [self.n_target]))

    def nonlinear(self, weights: np.ndarray, bias: np.ndarray, scores: np.ndarray | None = None) -> Learner:
        scores = product(self.features, weights) + bias if scores is None else scores
        unused = np.zeros((self.rows.shape[1], len(bias)))
        return Learner(unused, weights, bias, *np.split(scores, [self.n_target]))

    def with_pairs_left_out(self, learner: Learner, scores: np.ndarray) -> Learner:
        return replace(learner, held_out=np.vstack([scores, learner.held_out[self.n_pairs :]]))

    def with_labelled_left_out(self, learner: Learner, scores: np.ndarray) -> Learner:
        return replace(learner, held_out=np.vstack([learner.held_out[: self.n_pairs], scores]))

    def head(self, learner: Learner, takes_sqrt: bool) -> KernelHead:
        """Return the learner with its kernel refitted on means of small groups, as a model holds no row."""
        codes, nonlinear = (
            learner.on_all_rows().argmax(axis=1),
            product(self.features, learner.kernel_weights),
        )
        centres = group_means(self.rows, len(self.kernel.landmarks), strata=codes).astype(np.float64)
        kernel = KernelFeatures(centres if len(centres) else np.zeros((1, self.rows.shape[1])))
        features = kernel(self.rows).astype(np.float64)
        mean, level = features.mean(axis=0), nonlinear.mean(axis=0)
        weights = ridge_weights(features - mean, nonlinear - level, REFIT_PENALTY)
        linear = self.scale, learner.weights, learner.bias + level - mean @ weights
        return KernelHead(*linear, kernel.landmarks, kernel.landmark_weights(weights), takes_sqrt, BANDWIDTH)


def mixed_scale(moments: Moments, pairs: np.ndarray, labels: np.ndarray, scalings: Sequence[str]) -> Scale:
    """Mix the scalings' distances, each by how well near pairs share `labels` under it."""
    probe = subsample(len(labels), PROBE_PAIRS)
    scales = [Scale.of(moments, scaling) for scaling in scalings]
    if len(scales) == 1:
        return scales[0]
    likelihoods = []
    for scale in scales:
        rows = scale.apply(pairs[probe])
        scores = RidgePath(KernelFeatures(rows)(rows)).fit(labels[probe]).left_out
        scores *= stacking_weights([scores], labels[probe])[0]
        likelihoods.append(np.vdot(labels[probe], log_softmax(scores, axis=1)))
    shares = softmax(np.array(likelihoods) / TEMPER)
    divisor = sum(share / scale.divisor**2 for share, scale in zip(shares, scales, strict=True)) ** -0.5
    return Scale(scales[0].offset, divisor)


def unseen_rows(sample: Sample | None, known: np.ndarray) -> np.ndarray:
    """Return the sampled rows not among `known`, which would hand their labels back to themselves."""
    if sample is None:
        return known[:0]
    rows = sample.rows[~np.isin(row_hashes(sample.rows), row_hashes(known))]
    copies = copies_among(rows, known)
    # A few rows are close to a pair by nature, and hardly flatter the verdict.
    return rows[~copies] if copies.sum() >= len(known) / 10 else rows
