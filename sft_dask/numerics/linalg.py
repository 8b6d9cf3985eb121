"""Positive semi-definite matrices, held whole or as a thin factor, whichever multiplies faster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_lapack_funcs

from sft_dask.numerics.devices import Array, beside, into, namespace, to_numpy

THIN_RANK_SHARE = 0.4
"""A thin factor takes two products, so it pays below half the width."""


@dataclass(frozen=True)
class Gram:
    """The matrix `array`, or `array @ array.T` when `thin`."""

    array: Array
    thin: bool = False

    @classmethod
    def of(cls, matrix: np.ndarray, rank_bound: int | None) -> Gram:
        if rank_bound is not None and rank_bound < THIN_RANK_SHARE * len(matrix):
            factor = thin_factor(matrix, rank_bound)
            if factor is not None:
                return cls(factor, thin=True)
        return cls(matrix)

    def __matmul__(self, other: Array) -> Array:
        return self.array @ (self.array.T @ other) if self.thin else self.array @ other

    def converted(self, convert: Callable[[Array], Array]) -> Gram:
        return Gram(convert(self.array), self.thin)

    def scaled(self, factor: float) -> Gram:
        return self if factor == 1 else Gram(self.array * factor ** (0.5 if self.thin else 1), self.thin)

    def columns(self, span: slice) -> Array:
        return self.array @ self.array[span, :].T if self.thin else self.array[:, span]

    def dense(self) -> Array:
        return self.columns(slice(None))


def row_squares(matrix: Array) -> Array:
    return namespace(matrix).vecdot(matrix, matrix)


def total(values: Array) -> float:
    xp = namespace(values)
    return float(xp.sum(values, dtype=xp.float64))


def inner(left: Array, right: Array) -> float:
    """Sum the entrywise product, row by row, so that float32 rounding does not grow with the size."""
    return total(namespace(left).vecdot(left, right))


def add_to_diagonal(matrix: Array, values: Array | float) -> None:
    """Add to the diagonal of a square matrix, in place."""
    values = beside(values, matrix)
    if isinstance(matrix, np.ndarray):
        matrix[np.diag_indices_from(matrix)] += values
    else:  # the array API can assign neither to a list of entries nor through a view
        matrix += namespace(matrix).eye(matrix.shape[0], dtype=matrix.dtype, device=matrix.device) * values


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


def inverse_root(matrix: Array) -> Array:
    """Return the inverse W of the Cholesky factor, so that W'W inverts `matrix`.

    Halving turns nearly all the work into products. They run on any device and keep float32, which
    `numpy.linalg` does not, and they release the GIL, which SciPy's wrappers do not.
    """
    size = matrix.shape[0]
    if size <= 64:
        small = to_numpy(matrix)
        factorise, invert = get_lapack_funcs(("potrf", "trtri"), (small,))
        factor, failed = factorise(small, lower=True)
        if failed:
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        return beside(invert(factor, lower=True)[0], matrix)
    half = size // 2
    root = namespace(matrix).zeros_like(matrix)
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

    array: Array
    diagonal: Array | None = None

    @classmethod
    def of(cls, gram: Gram, shift: np.ndarray) -> Inverse:
        if gram.thin and gram.array.shape[1] < THIN_RANK_SHARE * len(shift):
            diagonal = 1 / beside(shift, gram.array)[:, None]
            scaled = gram.array * diagonal
            small = gram.array.T @ scaled
            add_to_diagonal(small, 1.0)
            return cls(scaled @ inverse_root(small).T, diagonal)
        matrix = gram.dense() if gram.thin else namespace(gram.array).asarray(gram.array, copy=True)
        add_to_diagonal(matrix, shift)
        root = inverse_root(matrix)
        del matrix
        return cls(root.T @ root)

    def times(self, other: Array) -> Array:
        if self.diagonal is None:
            return self.array @ other
        product = self.array @ (self.array.T @ other)
        return into(product, namespace(other).subtract, self.diagonal * other, product)


def ridge_map(gram: np.ndarray, cross: np.ndarray, penalty: float, rank: int | None = None) -> np.ndarray:
    """Return (gram + penalty I)^-1 cross. `rank` bounds that of `gram`."""
    shift, factored = np.full(len(gram), max(penalty, 1e-12 * gram.trace())), Gram.of(gram, rank)
    if factored.thin:
        return Inverse.of(factored, shift).times(cross)
    return np.linalg.solve(gram + np.diag(shift), cross)


def one_hot(codes: np.ndarray, count: int) -> np.ndarray:
    return (codes[:, None] == np.arange(count)).astype(np.float64)
