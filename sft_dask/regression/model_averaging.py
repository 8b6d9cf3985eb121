"""Linear models of one number, averaged by how well each predicts rows that it did not see.

With 15 pairs the best model on held-out rows is often the luckiest, so none is picked outright.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sft_dask.numerics.ridge import RidgePath
from sft_dask.stats.values import Measured


@dataclass(frozen=True)
class LinearFit:
    """value = row @ weights + bias. `errors` are held-out predictions less the values."""

    weights: np.ndarray  # (d,)
    bias: float
    errors: np.ndarray  # (n,)


@dataclass(frozen=True)
class Trials:
    """Several linear models, each with its held-out errors on the same rows.

    A score is a log-likelihood. Column i is the score without row i, and the last is with every row,
    so that the held-out error of the average does not profit from the choice among the models.
    """

    weights: np.ndarray  # (trials, d)
    biases: np.ndarray  # (trials,)
    errors: np.ndarray  # (trials, n)
    scores: np.ndarray  # (trials, n + 1)

    @classmethod
    def of(cls, fits: Sequence[LinearFit], odds: np.ndarray | float = 1.0) -> Trials:
        """`odds` says how much each model is favoured before the rows are seen."""
        errors = np.array([fit.errors for fit in fits])
        return cls(
            np.array([fit.weights for fit in fits]),
            np.array([fit.bias for fit in fits]),
            errors,
            _scores((errors**2).sum(axis=1), errors**2, errors.shape[1]) + np.log(odds).reshape(-1, 1),
        )

    @classmethod
    def joined(cls, parts: Sequence[Trials]) -> Trials:
        arrays = zip(*((part.weights, part.biases, part.errors, part.scores) for part in parts), strict=True)
        return cls(*map(np.concatenate, arrays))

    def shares(self) -> np.ndarray:
        return softmax(self.scores[:, -1])

    def average(self) -> LinearFit:
        errors = (softmax(self.scores[:, :-1], axis=0) * self.errors).sum(axis=0)
        shares = self.shares()
        return LinearFit(shares @ self.weights, float(shares @ self.biases), errors)


class RidgeTrials:
    """Ridge regressions of each column of values, on all the rows that the moments cover.

    The penalty is on the weights of `rows @ view`, where a 1-D `view` stands for a diagonal matrix.
    The rows of the sample are left out in turn.
    """

    def __init__(self, measured: Measured, view: np.ndarray) -> None:
        moments, self.of_values = measured.moments, measured.value_moments
        self.view, self.row_mean, self.values = view, moments.mean, measured.values - self.of_values.mean
        features = self._seen(measured.rows - self.row_mean)
        if measured.sampled:
            scatter = (moments.count - 1) * self._seen(self._seen(moments.covariance).T)
            self.path = path = RidgePath(features, (moments.count, np.zeros(len(scatter)), scatter))
            self.projected = (self._seen(self.of_values.products.T) @ path.axes / np.sqrt(path.squares)).T
        else:
            self.path = RidgePath(features)
            self.projected = self.path.basis.T @ self.values

    def trials(self, column: int, penalties: np.ndarray, marginal: float = 0.0) -> Trials:
        """`marginal` is the share of the score that comes from the marginal likelihood."""
        kept, spare = self.path.shrinkage(penalties)
        projected = kept * self.projected[:, column]
        errors = (projected @ self.path.basis.T - self.values[:, column]) / spare
        weights = self.path.weights(projected.T).T
        weights = weights * self.view if self.view.ndim == 1 else weights @ self.view.T
        scores = _scores((errors**2).sum(axis=1), errors**2, errors.shape[1])
        if marginal:
            unexplained = self.of_values.squares[column] - projected @ self.projected[:, column]
            likelihood = _scores(unexplained, errors**2 * spare, self.path.count - 1)
            likelihood += np.log1p(-kept).sum(axis=1, keepdims=True) / 2
            likelihood[:, :-1] -= np.log(spare) / 2
            scores += marginal * (likelihood - scores)
        return Trials(weights, self.of_values.mean[column] - weights @ self.row_mean, errors, scores)

    def _seen(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.view if self.view.ndim == 1 else rows @ self.view


def _scores(sums: np.ndarray, parts: np.ndarray, count: int) -> np.ndarray:
    """Return the normal log-likelihood of sums of `count` squares: less each of the parts, then whole."""
    left = np.column_stack([sums[:, None] - parts, sums])
    counts = np.append(np.full(parts.shape[1], count - 1), count)
    return -counts / 2 * np.log(np.maximum(left, 1e-14 * np.abs(sums)[:, None] + 1e-300))
