"""Positive semi-definite matrices, held whole or as a thin factor, whichever multiplies faster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

THIN_RANK_SHARE = 0.4
"""A thin factor takes two products, so it pays below half the width."""


@dataclass(frozen=True)
class Gram:
    """The matrix `array`, or `array @ array.T` when `thin`."""

    array: np.ndarray
    thin: bool = False

    @classmethod
    def of(cls, matrix: np.ndarray, rank_bound: int | None) -> Gram:
        if rank_bound is not None and rank_bound < THIN_RANK_SHARE * len(matrix):
            factor = thin_factor(matrix, rank_bound)
            if factor is not None:
                return cls(factor, thin=True)
        return cls(matrix)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        return self.array @ (self.array.T @ other) if self.thin else self.array @ other

    def astype(self, dtype: Any) -> Gram:
        return Gram(self.array.astype(dtype, copy=False), self.thin)

    def dense(self) -> np.ndarray:
        return self.array @ self.array.T if self.thin else self.array

    def diagonal(self) -> np.ndarray:
        return row_squares(self.array) if self.thin else self.array.diagonal()


def row_squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", matrix, matrix)


def inner(left: np.ndarray, right: np.ndarray) -> float:
    """Sum the entrywise product, row by row, so that float32 rounding does not grow with the size."""
    return float(np.vecdot(left, right).sum(dtype=np.float64))


def thin_factor(matrix: np.ndarray, rank_bound: int, tolerance: float = 1e-11) -> np.ndarray | None:
    """Return L with L L' = matrix by pivoted Cholesky, or None if `rank_bound` columns cannot give it."""
    diagonal = matrix.diagonal()
    scale = np.where(diagonal > 0, diagonal, 1.0)
    left = diagonal.astype(np.float64)
    rows = np.zeros((max(rank_bound, 1), len(matrix)))
    for rank in range(rank_bound + 1):
        pivot = int((left / scale).argmax())
        if left[pivot] <= tolerance * scale[pivot]:
            return np.ascontiguousarray(rows[: max(rank, 1)].T)
        if rank < rank_bound:
            rows[rank] = (matrix[pivot] - rows[:rank, pivot] @ rows[:rank]) / np.sqrt(left[pivot])
            left -= rows[rank] ** 2
    return None


def outline(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a thin factor and a diagonal whose sum is about `matrix` or more, in any units of its rows."""
    scale = np.sqrt(matrix.diagonal())[:, None]
    inverse_scale = 1 / np.where(scale > 0, scale, np.inf)
    image = np.random.default_rng(0).standard_normal((len(matrix), rank))
    for _ in range(2):
        basis = np.linalg.qr(image)[0]
        image = inverse_scale * (matrix @ (inverse_scale * basis))
    vectors, values, _ = np.linalg.svd(image, full_matrices=False)
    return scale * vectors * np.sqrt(values), values[-1] * matrix.diagonal()


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse W of the Cholesky factor, so that W'W inverts `matrix`.

    Halving turns nearly all the work into NumPy products. They keep float32, which `numpy.linalg`
    does not, and release the GIL, which SciPy's wrappers do not.
    """
    size = len(matrix)
    if size <= 64:
        factorise, invert = get_lapack_funcs(("potrf", "trtri"), (matrix,))
        factor, failed = factorise(matrix, lower=True)
        if failed:
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        return invert(factor, lower=True)[0]
    half = size // 2
    root = np.zeros_like(matrix)
    root[:half, :half] = top = inverse_root(matrix[:half, :half])
    below = matrix[half:, :half] @ top.T
    root[half:, half:] = bottom = inverse_root(matrix[half:, half:] - below @ below.T)
    root[half:, :half] = -(bottom @ (below @ top))
    return root


@dataclass(frozen=True)
class Inverse:
    """The inverse of a Gram matrix plus a positive diagonal.

    It is `array`, or by Woodbury's identity `diag(diagonal) - array @ array.T`.
    """

    array: np.ndarray
    diagonal: np.ndarray | None = None

    @classmethod
    def of(cls, gram: Gram, shift: np.ndarray) -> Inverse:
        shift = shift.astype(gram.array.dtype)
        if gram.thin and gram.array.shape[1] < THIN_RANK_SHARE * len(shift):
            scaled = gram.array / shift[:, None]
            small = gram.array.T @ scaled
            small[np.diag_indices_from(small)] += 1
            return cls(scaled @ inverse_root(small).T, 1 / shift[:, None])
        matrix = gram.dense() if gram.thin else gram.array.copy()
        matrix[np.diag_indices_from(matrix)] += shift
        root = inverse_root(matrix)
        del matrix
        return cls(root.T @ root)

    def times(self, other: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if self.diagonal is None:
            return np.matmul(self.array, other, out=out)
        out = np.matmul(self.array, self.array.T @ other, out=out)
        return np.subtract(self.diagonal * other, out, out=out)


def ridge_map(gram: np.ndarray, cross: np.ndarray, penalty: float, rank: int | None = None) -> np.ndarray:
    """Return (gram + penalty I)^-1 cross. `rank` bounds that of `gram`."""
    shift, pairs = np.full(len(gram), max(penalty, 1e-12 * gram.trace())), Gram.of(gram, rank)
    if pairs.thin:
        return Inverse.of(pairs, shift).times(cross)
    return np.linalg.solve(gram + np.diag(shift), cross)
