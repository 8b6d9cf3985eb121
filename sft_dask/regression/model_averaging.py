"""Linear models of one number, averaged by how well each predicts rows that it did not see.

With 15 pairs the best model on held-out rows is often the luckiest, so none is picked outright.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sft_dask.numerics.replicates import sample_means
from sft_dask.numerics.ridge import RidgePath
from sft_dask.numerics.row_blocks import Block
from sft_dask.stats.values import Measured


class LinearFit(NamedTuple):
    """value = row @ weights + bias. `errors` are held-out predictions less the values."""

    weights: np.ndarray  # (d,)
    bias: float
    errors: np.ndarray  # (n,)


class Trials(NamedTuple):
    """Several linear models, each with its held-out errors on the same rows.

    A score is a log-likelihood. Column i is the score without the sample of row i, and the last is with all,
    so that the held-out error of the average does not profit from the choice among the models.
    """

    weights: np.ndarray  # (trials, d)
    biases: np.ndarray  # (trials,)
    errors: np.ndarray  # (trials, n)
    scores: np.ndarray  # (trials, n + 1)

    @classmethod
    def of(
        cls, fits: Sequence[LinearFit], odds: np.ndarray | float = 1.0, samples: np.ndarray | None = None
    ) -> Trials:
        """`odds` says how much each model is favoured before the rows are seen."""
        weights, biases, errors = map(np.array, zip(*fits, strict=True))
        return cls(weights, biases, errors, _held_out_scores(errors, samples) + np.log(odds).reshape(-1, 1))

    @classmethod
    def joined(cls, parts: Sequence[Trials]) -> Trials:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def shares(self) -> np.ndarray:
        return softmax(self.scores[:, -1])

    def average(self) -> LinearFit:
        errors = (softmax(self.scores[:, :-1], axis=0) * self.errors).sum(axis=0)
        shares = self.shares()
        return LinearFit(shares @ self.weights, float(shares @ self.biases), errors)


class RidgeTrials:
    """Ridge regressions of each column of values, on all the rows that the moments cover.

    The penalty is on the weights of `rows @ view`.
    The rows at hand are left out in turn, the scans of one sample together.
    """

    def __init__(self, measured: Measured, view: Block) -> None:
        moments, self.of_values = measured.moments, measured.value_moments
        self.view, self.row_mean, self.values = view, moments.mean, measured.values - self.of_values.mean
        self.samples = measured.samples
        features = (measured.rows - self.row_mean) @ view
        if measured.sampled:
            scatter = (moments.count - 1) * (view.T @ moments.covariance @ view)
            self.path = path = RidgePath(features, (moments.count, np.zeros(len(scatter)), scatter))
            self.projected = (self.of_values.products.T @ view @ path.axes / np.sqrt(path.squares)).T
        else:
            self.path = RidgePath(features)
            self.projected = self.path.basis.T @ self.values

    def trials(self, column: int, penalties: np.ndarray, marginal: float = 0.0) -> Trials:
        """`marginal` is the share of the score that comes from the marginal likelihood."""
        kept, spare = self.path.shrinkage(penalties)
        projected = kept * self.projected[:, column]
        residuals = projected @ self.path.basis.T - self.values[:, column]
        errors = residuals / spare if self.samples is None else self._left_out(residuals, kept, self.samples)
        weights = (self.view @ self.path.weights(projected.T)).T
        scores = _held_out_scores(errors, self.samples)
        if marginal and self.samples is None:  # that likelihood takes the rows to be independent
            unexplained = self.of_values.squares[column] - projected @ self.projected[:, column]
            likelihood = _scores(unexplained, errors**2 * spare, self.path.count - 1)
            likelihood += np.log1p(-kept).sum(axis=1, keepdims=True) / 2
            likelihood[:, :-1] -= np.log(spare) / 2
            scores += marginal * (likelihood - scores)
        return Trials(weights, self.of_values.mean[column] - weights @ self.row_mean, errors, scores)

    def _left_out(self, residuals: np.ndarray, kept: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Left out, a sample's errors are (I - H)^-1 times its residuals, by its block of the hat matrix."""
        errors, order, sizes = np.empty_like(residuals), samples.argsort(), np.bincount(samples)[samples]
        for size in np.unique(sizes):
            scans = order[sizes[order] == size].reshape(-1, size)
            basis, free = self.path.basis[scans], (1 + 1e-12) * np.eye(size) - 1 / self.path.count
            for trial, shares in enumerate(kept):
                spare = free - (basis * shares) @ basis.mT
                errors[trial, scans] = np.linalg.solve(spare, residuals[trial, scans, None])[..., 0]
        return errors


def _held_out_scores(errors: np.ndarray, samples: np.ndarray | None) -> np.ndarray:
    squares = sample_means(errors.T**2, samples).T
    scores = _scores(squares.sum(axis=1), squares, squares.shape[1])
    return scores if samples is None else scores[:, np.append(samples, -1)]


def _scores(sums: np.ndarray, parts: np.ndarray, count: int) -> np.ndarray:
    """Return the normal log-likelihood of sums of `count` squares: less each of the parts, then whole."""
    left = np.column_stack([sums[:, None] - parts, sums])
    counts = np.append(np.full(parts.shape[1], count - 1), count)
    return -counts / 2 * np.log(np.maximum(left, 1e-14 * np.abs(sums)[:, None] + 1e-300))
