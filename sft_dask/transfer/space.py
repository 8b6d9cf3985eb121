"""The features on which target classifiers are fitted, so that any weighted sum of them is one again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from sft_dask.core.moments import Moments
from sft_dask.core.sampling import Sample
from sft_dask.core.scaling import Scale
from sft_dask.transfer.blending import blend, weighted
from sft_dask.transfer.heads import KernelHead
from sft_dask.transfer.kernels import BANDWIDTH, KernelFeatures, Ridge, spread
from sft_dask.transfer.products import product, working
from sft_dask.transfer.repeats import copies_among

LANDMARKS_PER_CLASS, LANDMARKS = 16, (512, 1024)
"""Rows that the stored classifier keeps. The cost of labelling a row grows with them."""
PROBE_PAIRS = 500
TEMPER = 3.0
"""Divides the log-likelihoods, since left-out scores are not independent."""


@dataclass(frozen=True)
class Member:
    """A classifier in a `Space`.

    `held_out` scores the pairs and then the labelled target rows, each without the label that it has itself.
    """

    weights: np.ndarray  # on the scaled row
    kernel_weights: np.ndarray  # on its kernel features
    bias: np.ndarray
    on_target: np.ndarray
    held_out: np.ndarray

    def shifted(self, offset: np.ndarray) -> Member:
        return replace(
            self, bias=self.bias + offset, on_target=self.on_target + offset, held_out=self.held_out + offset
        )

    def on_all_rows(self) -> np.ndarray:
        return np.vstack([self.on_target, self.held_out])


def combine(weights: Any, members: Sequence[Member]) -> Member:
    """Return the classifier whose scores are the weighted sum of the members'."""
    return Member(*(weighted(weights, [getattr(m, field.name) for m in members]) for field in fields(Member)))


class Space:
    """The target's sampled, paired and labelled rows, in that order: scaled, and as kernel features."""

    def __init__(
        self, scale: Scale, target: np.ndarray, pairs: np.ndarray, labelled: np.ndarray, n_classes: int
    ) -> None:
        self.scale, self.n_target, self.n_pairs = scale, len(target), len(pairs)
        self.paired = slice(len(target), len(target) + len(pairs))
        self.labelled = slice(self.paired.stop, None)
        rows = scale.apply(np.vstack([target, pairs, labelled]))
        most = int(np.clip(LANDMARKS_PER_CLASS * n_classes, *LANDMARKS))
        taught = len(target) + spread(len(pairs) + len(labelled), max(most // 2, most - len(target)))
        self.kernel = KernelFeatures(rows[np.concatenate([taught, spread(len(target), most - len(taught))])])
        self.rows = working(rows, len(self.kernel.landmarks))
        self.features = self.kernel(self.rows)

    def linear(self, weights: np.ndarray, bias: np.ndarray) -> Member:
        unused = np.zeros((self.features.shape[1], len(bias)))
        return Member(weights, unused, bias, *np.split(product(self.rows, weights) + bias, [self.n_target]))

    def nonlinear(self, weights: np.ndarray, bias: np.ndarray, scores: np.ndarray | None = None) -> Member:
        scores = product(self.features, weights) + bias if scores is None else scores
        unused = np.zeros((self.rows.shape[1], len(bias)))
        return Member(unused, weights, bias, *np.split(scores, [self.n_target]))

    def with_pairs_left_out(self, member: Member, scores: np.ndarray) -> Member:
        return replace(member, held_out=np.vstack([scores, member.held_out[self.n_pairs :]]))

    def with_labelled_left_out(self, member: Member, scores: np.ndarray) -> Member:
        return replace(member, held_out=np.vstack([member.held_out[: self.n_pairs], scores]))

    def head(self, member: Member, rooted: bool) -> KernelHead:
        weights = self.kernel.landmark_weights(member.kernel_weights)
        return KernelHead(
            self.scale, member.weights, member.bias, self.kernel.landmarks, weights, rooted, BANDWIDTH
        )


def mixed_scale(moments: Moments, pairs: np.ndarray, labels: np.ndarray, scalings: Sequence[str]) -> Scale:
    """Mix the scalings' distances, each by how well near pairs share `labels` under it."""
    probe = spread(len(labels), PROBE_PAIRS)
    scales = [Scale.of(moments, scaling) for scaling in scalings]
    if len(scales) == 1:
        return scales[0]
    likelihoods = []
    for scale in scales:
        rows = scale.apply(pairs[probe])
        scores = Ridge(KernelFeatures(rows)(rows)).fit(labels[probe]).left_out
        scores *= blend([scores], labels[probe])[0]
        likelihoods.append(np.vdot(labels[probe], log_softmax(scores, axis=1)))
    shares = softmax(np.array(likelihoods) / TEMPER)
    divisor = sum(share / scale.divisor**2 for share, scale in zip(shares, scales, strict=True)) ** -0.5
    return Scale(scales[0].offset, divisor)


def unseen_rows(sample: Sample | None, taught: np.ndarray) -> np.ndarray:
    """Return the sampled rows not among `taught`, which would hand their labels back to themselves."""
    if sample is None:
        return taught[:0]
    seen = {row.tobytes() for row in taught.astype(sample.rows.dtype)}
    rows = sample.rows[[row.tobytes() not in seen for row in sample.rows]]
    copies = copies_among(rows, taught)
    # A few rows are close to a pair by nature, and hardly flatter the verdict.
    return rows[~copies] if copies.sum() >= len(taught) / 10 else rows
