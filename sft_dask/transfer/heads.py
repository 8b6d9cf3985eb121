"""What labels prepared target rows. Columns follow the sorted classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.special import softmax

from sft_dask.core.row_blocks import Block, dense
from sft_dask.core.scaling import Scale
from sft_dask.transfer.kernels import BANDWIDTH, gaussian
from sft_dask.transfer.roots import roots

STEP_VALUES = 2**19
"""Bounds the temporaries of a kernel head, whatever the size of a block."""
SINGLE_ERROR = 4e-6
"""A generous bound on the relative error of a score that is worked out in float32."""


class Head(Protocol):
    def scores(self, block: Block) -> np.ndarray: ...
    def codes(self, block: Block) -> np.ndarray: ...
    def probabilities(self, block: Block) -> np.ndarray: ...


@dataclass(frozen=True)
class LinearHead:
    """Linear scores of the scaled row. Their softmax gives the probabilities."""

    scale: Scale
    weights: np.ndarray  # (d_t, k)
    bias: np.ndarray  # (k,)

    def __post_init__(self) -> None:
        # Stored arrays come back in row order, and the order changes how products round.
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                object.__setattr__(self, name, np.ascontiguousarray(value))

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
    rooted: bool = False  # whether the row's signed square roots take its place

    def features(self, block: Block) -> np.ndarray:
        """Return the rows as `scale` takes them."""
        return roots(dense(block)) if self.rooted else dense(block)

    def scores(self, block: Block) -> np.ndarray:
        scores = np.empty((block.shape[0], len(self.bias)))
        step = max(64, STEP_VALUES // max(self.landmarks.shape))
        for start in range(0, len(scores), step):
            scaled = self.scale.apply(self.features(block[start : start + step]))
            near = gaussian(scaled, self.landmarks) @ self.landmark_weights
            scores[start : start + step] = scaled @ self.weights + self.bias + near
        return scores

    def codes(self, block: Block) -> np.ndarray:
        """Rank the classes in float32, and again in float64 only where rounding could decide the label."""
        count, width = self.landmarks.shape
        rate = 1 / (2 * BANDWIDTH * width)
        # With a row's squared length and a 1 appended, one product gives the exponents and the linear scores.
        factors = np.zeros((width + 2, count + len(self.bias)), np.float32)
        factors[:width, :count], factors[:width, count:] = 2 * rate * self.landmarks.T, self.weights
        factors[width, :count] = -rate
        factors[-1] = np.concatenate([-rate * (self.landmarks**2).sum(axis=1), self.bias])
        landmark_weights = self.landmark_weights.astype(np.float32)
        size = np.abs(factors[:, count:]).sum(axis=0).max() + np.abs(landmark_weights).sum(axis=0).max()

        codes, unsure = np.empty(block.shape[0], np.intp), np.empty(block.shape[0], bool)
        step = max(64, STEP_VALUES // 2 // max(factors.shape))
        for start in range(0, len(codes), step):
            centred = self.features(block[start : start + step]) - self.scale.offset
            rows = np.ones((len(centred), width + 2), np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                np.divide(centred, self.scale.divisor, out=rows[:, :width], casting="same_kind")
                rows[:, width] = np.einsum("ij,ij->i", rows[:, :width], rows[:, :width])
                products = rows @ factors
                kernel = np.maximum(products[:, :count], -40)  # subnormal numbers are slow
                scores = np.exp(kernel, out=kernel) @ landmark_weights + products[:, count:]
                second, best = np.partition(scores, -2, axis=1)[:, -2:].T
                sure = best - second > SINGLE_ERROR * size * (1 + rows[:, width] / width)
            codes[start : start + step], unsure[start : start + step] = scores.argmax(axis=1), ~sure
        codes[unsure] = self.scores(block[np.flatnonzero(unsure)]).argmax(axis=1)
        return codes
