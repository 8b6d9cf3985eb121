"""Nystrom approximations of both covariances, for data whose variance lies in few directions.

References
----------
J. A. Tropp, A. Yurtsever, M. Udell and V. Cevher, "Fixed-Rank Approximation of a Positive-Semidefinite
Matrix from Streaming Data", Advances in Neural Information Processing Systems 30, 2017.
"""

from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.linalg import Gram
from sft_dask.solver.problem import Problem

MIN_WIDTH, MAX_RANK, RANK_SHARE = 512, 256, 1 / 12
"""A narrower covariance multiplies fast as it is. The rank that is tried is a share of the width."""
MAX_ERROR = 5e-3
"""A sketch with a larger error would be left before it had saved what it cost."""


@dataclass(frozen=True)
class Sketch:
    """Thin stand-ins for Cs and Ct."""

    source: Gram
    target: Gram
    error: float  # what that does to the gradient, in the units of the residual: a few times too high


def sketch(problem: Problem) -> Sketch | None:
    """Return the thinnest sketch that is nearly as good as any, or None if none is good enough."""
    if min(problem.shape) < MIN_WIDTH or not problem.covariance_weight:
        return None
    rank = min(int(RANK_SHARE * min(problem.shape)), MAX_RANK)
    (source, sigma), (target, lam) = (
        _nystrom(covariance, rank) for covariance in (problem.source_covariance, problem.target_covariance)
    )
    if not (sigma[0] > 0 and lam[0] > 0):
        return None
    # To first order the gradient's error is 2w M times what is left out of A' Cs A and of Ct.
    left_out = sigma * (lam[0] / sigma[0]) + lam
    errors = 2 * problem.covariance_weight * (sigma @ lam) ** 0.5 * left_out / problem.residual_scale
    kept = max(int(np.argmax(errors <= 2 * errors[-1])), 1)
    if not errors[kept] <= MAX_ERROR:
        return None
    source, target = source[:, :kept].copy(), target[:, :kept].copy()
    return Sketch(Gram(source, thin=True), Gram(target, thin=True), float(errors[kept]))


def _nystrom(covariance: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about the leading eigenvectors, each times the root of its eigenvalue, and the eigenvalues."""
    drawn = np.random.default_rng(0).permutation(len(covariance))[:rank]
    basis = covariance[drawn].T
    basis = basis @ _whitening(basis.T @ basis)
    image = covariance @ basis
    factor = image @ _whitening(basis.T @ image)
    values, vectors = np.linalg.eigh(factor.T @ factor)
    return factor @ vectors[:, ::-1], np.maximum(values[::-1], 0)


def _whitening(gram: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(gram)
    return vectors / np.sqrt(np.where(values > 1e-12 * values[-1], values, np.inf))
