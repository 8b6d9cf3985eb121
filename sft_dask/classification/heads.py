"""What labels prepared target rows. Columns follow the sorted classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.special import softmax

from sft_dask.classification.kernel_scores import KernelScores
from sft_dask.classification.sqrt_transform import signed_sqrt
from sft_dask.numerics.devices import device_or_cpu
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.stats.scaling import Scale

STEP_VALUES = 2**19
"""Bounds the temporaries of a kernel head, whatever the size of a block."""
MIN_STEP = 256
"""Fewer rows at a time would spend too much of a product on reading the weights."""
SINGLE_ERROR = 4e-6
"""A generous bound on the relative error of a score that is worked out in float32."""


class Head(Protocol):
    def scores(self, block: Block) -> np.ndarray: ...
    def codes(self, block: Block) -> np.ndarray: ...
    def probabilities(self, block: Block) -> np.ndarray: ...


@dataclass(frozen=True)
class Trained:
    """A head with the scores that it is judged by. `kept` is the share of self-training in it, if any."""

    head: Head
    on_target: np.ndarray  # of sampled target rows
    held_out: np.ndarray  # of the pairs, and then of the labelled target rows
    before: np.ndarray  # the same, before any self-training
    kept: float | None = None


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
    """Linear scores, plus scores of the scaled row's Gaussian kernel with some centres of target rows."""

    landmarks: np.ndarray  # (m, d_t), scaled
    landmark_weights: np.ndarray  # (m, k)
    takes_sqrt: bool = False  # whether the row's signed square roots take its place
    bandwidth: float = 0.7  # the kernel's squared width, as a share of the mean squared distance

    @property
    def rate(self) -> float:
        """The kernel is exp(-rate * squared distance)."""
        return 1 / (2 * self.bandwidth * self.landmarks.shape[1])

    def features(self, block: Block) -> np.ndarray:
        """Return the rows as `scale` takes them."""
        return signed_sqrt(dense(block)) if self.takes_sqrt else dense(block)

    def scores(self, block: Block) -> np.ndarray:
        return self.on("cpu").scores(block)

    def codes(self, block: Block) -> np.ndarray:
        return self.on("cpu").codes(block)

    def on(self, device: str) -> PlacedHead:
        """Return the head as it runs on `device`."""
        return PlacedHead(self, device)

    def products(self, dtype: type[np.floating], device: str) -> KernelScores:
        """Making these costs as much as scoring hundreds of rows, so they are kept."""
        if (dtype, device) not in (kept := self.__dict__.setdefault("_products", {})):
            kept[dtype, device] = KernelScores(
                self.scale,
                (self.weights, self.bias),
                self.landmarks,
                self.landmark_weights,
                self.rate,
                dtype,
                device,
            )
        return kept[dtype, device]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_products"}


@dataclass(frozen=True)
class PlacedHead:
    """A kernel head, with the device that makes its products on any machine that has it."""

    head: KernelHead
    device: str

    def scores(self, block: Block) -> np.ndarray:
        return self._by_steps(block, np.float64)[0]

    def probabilities(self, block: Block) -> np.ndarray:
        return softmax(self.scores(block), axis=1)

    def codes(self, block: Block) -> np.ndarray:
        """Rank the classes in float32, and again in float64 only where rounding could decide the label."""
        size = self.head.products(np.float32, device_or_cpu(self.device)).size
        with np.errstate(all="ignore"):
            scores, lengths = self._by_steps(block, np.float32)
            codes = scores.argmax(axis=1)
            scores.partition(-2, axis=1)
            sure = scores[:, -1] - scores[:, -2] > SINGLE_ERROR * size * (1 + lengths / block.shape[1])
        if not sure.all():
            codes[~sure] = self.scores(block[np.flatnonzero(~sure)]).argmax(axis=1)
        return codes

    def _by_steps(self, block: Block, dtype: type[np.floating]) -> tuple[np.ndarray, np.ndarray]:
        head, products = self.head, self.head.products(dtype, device_or_cpu(self.device))
        step = max(MIN_STEP, STEP_VALUES // max(head.landmarks.shape))
        if block.shape[0] <= step:
            return products(head.features(block))
        parts = [products(head.features(block[at : at + step])) for at in range(0, block.shape[0], step)]
        scores, lengths = map(np.concatenate, zip(*parts, strict=True))
        return scores, lengths
