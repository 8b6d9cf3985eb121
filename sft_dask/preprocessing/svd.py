"""Truncated SVD and PCA of streamed rows, from products with X'X.

Narrow rows give X'X whole. For wide ones, block Lanczos iteration runs on a sample in memory, and then, if
the sample is not all of them, for one or two passes over the rows.

References
----------
Musco and Musco (2015), "Randomized block Krylov methods for stronger and faster approximate singular value
decomposition", NeurIPS 28.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import linalg, sparse

from sft_dask.errors import InputError
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.steps import Step
from sft_dask.preprocessing.sums import collected, column_sums, drawn, summed

EXACT_WIDTH = 2048
"""Up to this many columns, X'X is formed whole in one pass."""
SAMPLE_VALUES = 2**24
"""The stored values of the sample, which take 128 MiB."""
SAMPLE_ITERATIONS, PASSES = 8, 2
"""Cell types in shallow peaks stand a tenth above the noise, and six iterations do not yet find them."""
LARGE_SAMPLE = 1 / 8
"""A sample of over this share of the rows leaves so little to find that one pass follows it."""
OVERSAMPLING = 10
TILE_ROWS = 4096
"""The rows of a sparse product. Its dense factor on their side then stays in the cache."""


@dataclass(frozen=True, eq=False)
class Svd(Step):
    """Projects `columns`, those that are not all zero, on the leading right singular vectors."""

    name, usage = "svd", ":RANK"
    keeps_columns = False
    centres: ClassVar[bool] = False
    rank: int
    columns: Any = None
    vectors: Any = None
    error: float = 0.0
    """At least |X - X V V'| / |X| in the Frobenius norm, on the rows of the fit."""
    offset: Any = 0.0

    @classmethod
    def parse(cls, *settings: int) -> Step:
        if not any(settings):
            raise InputError(f"{cls.name} needs a positive number of features, as in {cls.name}:200")
        return cls(*settings)

    def __call__(self, block: Block) -> Block:
        return np.vstack([tile @ self.vectors for tile in tiles(block, self.columns)]) - self.offset

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        return self.decomposed(inputs)[0]

    def decomposed(self, inputs: Sequence[Rows]) -> tuple[Svd, np.ndarray]:
        """Return the fitted step, and the mean square along each of its axes."""
        n_rows, width = sum(rows.n_rows for rows in inputs), inputs[0].n_columns
        sums, squares = summed(inputs, sums_and_squares, f"{self.name}: columns in use")
        columns = np.flatnonzero(squares) if width > EXACT_WIDTH else np.arange(width)
        mean = sums[columns] / n_rows * self.centres
        if not 0 < (total := squares.sum() - n_rows * mean @ mean) < np.inf:
            alike = "alike" if self.centres else "zero"
            raise InputError(
                f"{inputs[0].name}: {self.name} needs values that are not all {alike}, nor beyond 1e150"
            )
        if (count := len(columns)) <= EXACT_WIDTH:
            gram = summed(inputs, partial(_gram, columns=columns), self.name, 8 * count**2)
            gram -= n_rows * np.outer(mean, mean)
            energies, vectors = _leading(gram, self.rank)
        else:
            energies, vectors = self._iterated(inputs, columns, mean, np.sqrt(squares.sum()))
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(energies))])
        # Directions beyond the data's rank are rounding noise, which scaling would blow up into features.
        energies = energies * (energies > 16 * np.finfo(vectors.dtype).eps * energies[0])
        vectors = np.pad(
            vectors * signs * np.sign(energies, dtype=float), ((0, 0), (0, self.rank - len(energies)))
        )
        error = float(np.sqrt(max(0.0, 1 - energies.sum() / total)))
        step = replace(self, columns=columns, vectors=vectors, error=error, offset=mean @ vectors)
        return step, energies / n_rows

    def _iterated(
        self, inputs: Sequence[Rows], columns: np.ndarray, mean: np.ndarray, size: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Work in float32, on rows over `size`, so that nothing overflows."""
        n_rows = sum(rows.n_rows for rows in inputs)
        share = SAMPLE_VALUES / sum(np.prod(r.reader.shape) * (r.reader.density or 1.0) for r in inputs)
        share, mean = max(share, 4 * self.rank / n_rows), (mean / size).astype(np.float32)
        narrowed = partial(_in_single, size=size)
        inputs = [rows.then(narrowed, rows.n_columns, None) for rows in inputs]
        sample = [
            tile
            for rows in inputs
            for block in collected(rows, f"{self.name}: a sample", drawn(rows.n_rows, share * rows.n_rows))
            for tile in tiles(block, columns)
        ]

        def on_sample(basis: np.ndarray) -> np.ndarray:
            image = -sum(tile.shape[0] for tile in sample) * np.outer(mean, mean @ basis)
            for tile in sample:
                image += tile.T @ (tile @ basis)
            return image

        def on_all(basis: np.ndarray) -> np.ndarray:
            term = partial(_gram_times, columns=columns, basis=basis)
            image = summed(inputs, term, f"{self.name}: a pass", basis.nbytes)
            return image - n_rows * np.outer(mean, mean @ basis)

        shape = len(columns), min(len(columns), self.rank + OVERSAMPLING)
        start = np.random.default_rng(0).standard_normal(shape, np.float32)
        energies, vectors = _lanczos(on_sample, start, SAMPLE_ITERATIONS)
        if share < 1:
            sample.clear()
            energies, vectors = _lanczos(on_all, vectors, 1 if share > LARGE_SAMPLE else PASSES)
        return energies[: self.rank] * size**2, vectors[:, : self.rank]

    def passes(self, width: int) -> int:
        return 2 if width <= EXACT_WIDTH else 2 + PASSES

    def output_width(self, width: int) -> int:
        if self.rank > width:
            raise InputError(f"{self.name}:{self.rank} asks for more features than the {width} there are")
        return self.rank

    def fit_bytes(self, width: int) -> int:
        if width <= EXACT_WIDTH:
            return 32 * width**2
        return 24 * width * (self.rank + OVERSAMPLING) + 4 * SAMPLE_VALUES

    def describe(self) -> str:
        return f"{self.name}:{self.rank}" + f" (relative error {self.error:.3f})" * (self.vectors is not None)


class Pca(Svd):
    """Principal components. The mean is subtracted after the product, so that sparse rows stay sparse."""

    name = "pca"
    centres = True

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        step, energies = self.decomposed(inputs)
        rank = int(np.count_nonzero(energies))
        return replace(step, rank=rank, vectors=step.vectors[:, :rank], offset=step.offset[:rank])

    def output_width(self, width: int) -> int:
        return min(self.rank, width)


def tiles(block: Block, columns: np.ndarray) -> list[Block]:
    """Cut the given columns of a block for products. By columns, sparse ones are five times as fast."""
    if not sparse.issparse(block) or block.nnz < block.shape[1]:
        parts = [block]
    elif block.shape[0] <= TILE_ROWS:
        parts = [block.tocsc()]
    else:
        parts = [block[start : start + TILE_ROWS].tocsc() for start in range(0, block.shape[0], TILE_ROWS)]
    return [part if len(columns) == block.shape[1] else part[:, columns] for part in parts]


def sums_and_squares(block: Block) -> np.ndarray:
    return np.stack([column_sums(block, np.positive), column_sums(block, partial(np.square, dtype=float))])


def _lanczos(times: Callable[[np.ndarray], np.ndarray], start: np.ndarray, depth: int) -> tuple[Any, Any]:
    """Return the leading eigenpairs of a symmetric operator, as many as `start` has columns."""
    height, width = start.shape
    depth = max(1, min(depth, height // width))
    bases, projected = np.empty((depth * width, height), np.float32), np.zeros((depth * width,) * 2)
    image = start
    for step in range(depth):
        done, end = bases[: step * width], (step + 1) * width
        # Twice, since the second round removes what rounding left of the earlier blocks.
        for _ in range(2):
            image = _orthonormal(image - done.T @ (done @ image))
        bases[step * width : end] = image.T
        image = times(image).astype(np.float32, copy=False)
        projected[step * width : end, :end] = (bases[:end] @ image).T
    energies, weights = _leading(projected, width)
    # The last image gives the operator times the Ritz vectors, which is one more power step for nothing.
    ahead = (image - bases.T @ (bases @ image)) @ weights[-width:].astype(np.float32)
    scales = np.divide(1, energies, out=np.zeros(width), where=energies > 1e-6 * energies[0])
    vectors = bases.T @ weights.astype(np.float32) + ahead * scales.astype(np.float32)
    return energies, _orthonormal(vectors)


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Orthonormalise the columns in order, by Cholesky QR. A dependent column comes out short."""
    double = vectors.astype(np.float64)
    gram = double.T @ double
    gram[np.diag_indices_from(gram)] += 1e-13 * gram.trace() + 1e-300
    return (double @ np.linalg.inv(np.linalg.cholesky(gram)).T).astype(np.float32)


def _leading(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = linalg.eigh(matrix, subset_by_index=(max(0, len(matrix) - count), len(matrix) - 1))
    return values[::-1], vectors[:, ::-1]


def _in_single(block: Block, size: float) -> Block:
    if not sparse.issparse(block):
        return (block / size).astype(np.float32)
    values = (block.data / size).astype(np.float32)
    return sparse.csr_array((values, block.indices, block.indptr), shape=block.shape)


def _gram(block: Block, columns: np.ndarray) -> Any:
    parts = (tile.astype(np.float64, copy=False) for tile in tiles(block, columns))
    return sum(dense(part.T @ part) for part in parts)


def _gram_times(block: Block, columns: np.ndarray, basis: np.ndarray) -> Any:
    first, *others = (tile.T @ (tile @ basis) for tile in tiles(block, columns))
    return sum(others, first)
