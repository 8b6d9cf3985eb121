"""The features on which target classifiers are fitted, so that any weighted sum of them is one again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from sft_dask.core.scaling import Scale
from sft_dask.transfer.blending import weighted
from sft_dask.transfer.kernels import KernelFeatures, spread

LANDMARKS_PER_CLASS, LANDMARKS = 16, (512, 1024)
"""Rows that the stored classifier keeps. The cost of labelling a row grows with them."""


@dataclass(frozen=True)
class Member:
    """A classifier in a `Space`. `held_out` scores each pair without the label that the pair itself has."""

    weights: np.ndarray  # on the scaled row
    kernel_weights: np.ndarray  # on its kernel features
    bias: np.ndarray
    on_target: np.ndarray
    held_out: np.ndarray

    def shifted(self, offset: np.ndarray) -> Member:
        return replace(
            self, bias=self.bias + offset, on_target=self.on_target + offset, held_out=self.held_out + offset
        )


def combine(weights: Any, members: Sequence[Member]) -> Member:
    """Return the classifier whose scores are the weighted sum of the members'."""
    return Member(*(weighted(weights, [getattr(m, field.name) for m in members]) for field in fields(Member)))


class Space:
    """The sampled target rows, then the target halves of the pairs: scaled, and as kernel features."""

    def __init__(self, scale: Scale, target: np.ndarray, paired_target: np.ndarray, n_classes: int) -> None:
        self.scale, self.n_target = scale, len(target)
        self.rows = scale.apply(np.vstack([target, paired_target]))
        self.target, self.pairs = self.rows[: len(target)], self.rows[len(target) :]
        most = int(np.clip(LANDMARKS_PER_CLASS * n_classes, *LANDMARKS))
        pairs = self.pairs[spread(len(self.pairs), max(most // 2, most - len(target)))]
        others = self.target[spread(len(target), most - len(pairs))]
        self.kernel = KernelFeatures(np.vstack([pairs, others]))
        self.features = self.kernel(self.rows)

    def linear(self, weights: np.ndarray, bias: np.ndarray, held_out: np.ndarray | None = None) -> Member:
        unused = np.zeros((self.features.shape[1], len(bias)))
        held_out = self.pairs @ weights + bias if held_out is None else held_out
        return Member(weights, unused, bias, self.target @ weights + bias, held_out)

    def nonlinear(
        self, weights: np.ndarray, bias: np.ndarray, on_target: np.ndarray, held_out: np.ndarray
    ) -> Member:
        return Member(np.zeros((self.rows.shape[1], len(bias))), weights, bias, on_target, held_out)
