"""What labels prepared target rows. Columns follow the sorted classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.special import softmax

from sft_dask.core.scaling import Scale
from sft_dask.storage.rows import Block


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
