"""What turns prepared target rows into predicted values, (rows, k)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.regression.model_averaging import LinearFit
from sft_dask.stats.scaling import Scale

PROBE_STEP = 0.1
"""In standard deviations: small enough for a tangent, and large enough for a model that works in float32."""


@dataclass(frozen=True)
class LinearValues:
    """values = (row - offset) @ weights + bias"""

    offset: np.ndarray  # (d,)
    weights: np.ndarray  # (d, k)
    bias: np.ndarray  # (k,)

    @classmethod
    def of(cls, fits: Sequence[LinearFit], offset: np.ndarray) -> LinearValues:
        weights = np.column_stack([fit.weights for fit in fits])
        return cls(offset, weights, np.array([fit.bias for fit in fits]) + offset @ weights)

    @classmethod
    def tangent(cls, predict: Callable[[np.ndarray], np.ndarray], scale: Scale) -> LinearValues:
        """Return the linear model that agrees with `predict` around the offset of `scale`."""
        steps = PROBE_STEP * scale.divisor
        values = predict(scale.offset + np.vstack([np.zeros_like(steps), np.diag(steps)]))
        return cls(scale.offset, (values[1:] - values[0]) / steps[:, None], values[0])

    def __call__(self, block: Block) -> np.ndarray:
        if sparse.issparse(block):
            return block @ self.weights + (self.bias - self.offset @ self.weights)
        return (block - self.offset) @ self.weights + self.bias


@dataclass(frozen=True)
class GivenValues:
    """A fitted regressor of the user's for each column of values, on scaled rows."""

    scale: Scale
    estimators: tuple[Any, ...]

    def __call__(self, block: Block) -> np.ndarray:
        scaled = self.scale.apply(dense(block))
        return np.column_stack([model.predict(scaled) for model in self.estimators]).astype(np.float64)

    def simplified(self, rows: np.ndarray) -> ValueHead:
        """Return plain arrays if they reproduce the regressors, on these rows and far beyond them."""
        far = self.scale.undo(3 * np.random.default_rng(0).standard_normal((100, rows.shape[1])))
        probes, linear = np.vstack([rows[:200], far]), LinearValues.tangent(self, self.scale)
        expected = self(probes)
        tolerance = 1e-6 * expected[: -len(far)].std(axis=0)
        return linear if np.allclose(linear(probes), expected, 1e-10, tolerance) else self


ValueHead = LinearValues | GivenValues


def side_by_side(heads: Sequence[Any]) -> ValueHead:
    """Return one head with the columns of several of one kind."""
    if isinstance(first := heads[0], GivenValues):
        return GivenValues(first.scale, tuple(model for head in heads for model in head.estimators))
    biases = [head(first.offset) for head in heads]
    return LinearValues(first.offset, np.hstack([head.weights for head in heads]), np.concatenate(biases))
