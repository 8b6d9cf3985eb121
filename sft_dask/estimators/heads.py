"""What labels prepared target rows. Columns follow the sorted classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.special import softmax

from sft_dask.core.kernels import gaussian
from sft_dask.core.scaling import Scale
from sft_dask.storage.rows import Block, dense

STEP_VALUES = 2**19
"""Bounds the temporaries of a kernel head, whatever the size of a block."""


class Head(Protocol):
    def codes(self, block: Block) -> np.ndarray: ...
    def probabilities(self, block: Block) -> np.ndarray: ...


@dataclass(frozen=True)
class LinearHead:
    """Linear scores of the scaled row. Their softmax gives the probabilities."""

    scale: Scale
    weights: np.ndarray  # (d_t, k)
    bias: np.ndarray  # (k,)

    def scores(self, block: Block) -> np.ndarray:
        if sparse.issparse(block):
            weights = self.weights / self.scale.divisor[:, None]
            return block @ weights + (self.bias - self.scale.offset @ weights)
        return self.scale.apply(block) @ self.weights + self.bias

    def codes(self, block: Block) -> np.ndarray:
        return self.scores(block).argmax(axis=1)

    def probabilities(self, block: Block) -> np.ndarray:
        return softmax(self.scores(block), axis=1)


@dataclass(frozen=True)
class KernelHead(LinearHead):
    """Linear scores, plus scores of the scaled row's Gaussian kernel with some stored target rows."""

    landmarks: np.ndarray  # (m, d_t), scaled
    landmark_weights: np.ndarray  # (m, k)

    def scores(self, block: Block) -> np.ndarray:
        scores = np.empty((block.shape[0], len(self.bias)))
        step = max(64, STEP_VALUES // max(self.landmarks.shape))
        for start in range(0, len(scores), step):
            scaled = self.scale.apply(dense(block[start : start + step]))
            near = gaussian(scaled, self.landmarks) @ self.landmark_weights
            scores[start : start + step] = scaled @ self.weights + self.bias + near
        return scores
