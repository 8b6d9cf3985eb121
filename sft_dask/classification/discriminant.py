"""Shrinkage linear discriminant analysis from class means and the total covariance."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from sft_dask.numerics.plain_maps import FactoredMap
from sft_dask.numerics.precision import product
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Labelled, Summary

WIDEST_FACTOR = 4096
"""Past this width the sample's covariance stands in for the exact one, which would be dear to factorise."""
SINGLE_WIDTHS = range(512, 8192)
"""Factorised in float32. Rounding, at most 1e-7 times the width, stays far below the least shrinkage."""


class Precision:
    """The inverse of (1 - shrinkage) C + shrinkage I, for the covariance C of the scaled rows."""

    def __init__(self, summary: Summary, scale: Scale, shrinkage: float) -> None:
        moments, sample = summary.moments, summary.sample
        self.shrinkage, self._rows = shrinkage, None
        width = len(moments.mean)
        if (
            sample is not None
            and len(sample.rows) < width
            and (len(sample.rows) == moments.count or width > WIDEST_FACTOR)
        ):
            rows = (sample.rows - moments.mean) / scale.divisor
            self._rows = rows * np.sqrt((1 - shrinkage) / max(len(rows) - 1, 1))
            matrix = self._rows @ self._rows.T  # Woodbury's identity needs only this
        else:
            matrix = np.empty((width, width), np.float32 if width in SINGLE_WIDTHS else np.float64)
            factors = np.sqrt(1 - shrinkage) / scale.divisor
            for start in range(0, width, 32):  # so that there is no second matrix in float64
                band = slice(start, start + 32)
                matrix[band] = moments.covariance[band] * factors[band, None] * factors
        matrix[np.diag_indices_from(matrix)] += shrinkage
        self._factor = cholesky(matrix.T, overwrite_a=True, check_finite=False)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply each row of `vectors` by the inverse."""
        factor = self._factor, False
        if self._rows is None:
            solved = cho_solve(factor, vectors.T.astype(self._factor.dtype), check_finite=False)
            return solved.T.astype(np.float64, copy=False)
        inner = cho_solve(factor, self._rows @ vectors.T, check_finite=False)
        return (vectors - inner.T @ self._rows) / self.shrinkage

    def squared_lengths(self, vectors: np.ndarray) -> np.ndarray:
        """Return each row's squared Mahalanobis length."""
        if self._rows is not None:
            return np.einsum("nd,nd->n", vectors, self(vectors))
        columns = vectors.T.astype(self._factor.dtype, copy=False)
        whitened = solve_triangular(self._factor, columns, trans="T", check_finite=False)
        return np.einsum("dn,dn->n", whitened, whitened, dtype=np.float64)


class Discriminant:
    """Scores are rows @ weights + bias: Gaussian log-likelihoods with one covariance, and no priors.

    `means` are scaled, and centred as the rows are. `counts` may be fractional.
    """

    def __init__(self, precision: Precision, means: np.ndarray, counts: np.ndarray) -> None:
        self._precision, self._means, self._counts = precision, means, counts
        # The within-class covariance is the total less the scatter of the means: a low-rank update.
        between = np.sqrt((1 - precision.shrinkage) * counts / counts.sum())[:, None] * means
        between = np.linalg.qr(between).R if len(means) > means.shape[1] else between
        solved, inverted = np.split(precision(np.vstack([means, between])), [len(means)])
        values, vectors = np.linalg.eigh(np.eye(len(between)) - inverted @ between.T)
        # Means from a sample can claim more scatter than the exact total has.
        self._update = (vectors / np.sqrt(np.maximum(values, 0.01))).T @ inverted
        self.weights = (solved + means @ self._update.T @ self._update).T
        self.bias = -np.einsum("kd,dk->k", means, self.weights) / 2

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights + self.bias

    def left_out_scores(self, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Score training rows as if each had shaped neither its class's mean nor the covariance."""
        own = np.arange(len(rows)), codes
        dots, between = product(rows, self.weights), self._means[codes] @ self.weights
        lengths = self._precision.squared_lengths(rows) + (product(rows, self._update.T) ** 2).sum(axis=1)
        distances = lengths[:, None] - 2 * dots - 2 * self.bias
        # Sherman-Morrison, with the inner products of (row - own mean) and (row - each mean).
        cross = (lengths - dots[own])[:, None] - dots + between
        counts = self._counts[codes]
        growth = counts / np.maximum(counts - 1, 1)
        share = (1 - self._precision.shrinkage) * growth / max(self._counts.sum() - 1, 1)
        distances += (share / np.maximum(1 - share * distances[own], 1e-3))[:, None] * cross**2
        # A class of one row vanishes with it, and is then no nearer than the others.
        distances[own] = np.where(counts > 1, distances[own] * growth**2, distances.mean(axis=1))
        return -distances / 2


def mapped_discriminant(
    labelled: Labelled, scale: Scale, factored: FactoredMap
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and bias of LDA, with shrinkage 0.5, on every labelled row after the map."""
    classes, moments, mapping, basis = labelled.classes, labelled.moments, factored.weights, factored.basis
    width = mapping.shape[1] if basis is None else len(basis)
    priors, means = classes.counts / moments.count, scale.apply(classes.means) @ mapping
    centred = means - priors @ means
    if len(labelled.rows) == moments.count < mapping.shape[1]:
        residuals = scale.apply(labelled.rows) @ mapping - means[labelled.codes]
        matrix = residuals @ residuals.T / moments.count  # the smaller side, for Woodbury's identity
    else:
        total = mapping.T @ scale.covariance(moments.covariance) @ mapping * (1 - 1 / moments.count)
        residuals, matrix = None, total - (centred.T * priors) @ centred
    floor = max(matrix.trace(), 1e-9 * priors @ (centred**2).sum(axis=1)) / width or 1.0
    matrix[np.diag_indices_from(matrix)] += floor
    if residuals is None:
        weights = 2 * np.linalg.solve(matrix, means.T)
    else:
        weights = (
            2 * (means.T - residuals.T @ np.linalg.solve(matrix, residuals @ means.T) / moments.count) / floor
        )
    bias = np.log(priors) - np.einsum("kd,dk->k", means, weights) / 2
    return weights if basis is None else basis @ weights, bias
