"""Latent semantic features: a truncated SVD of the uncentred rows, from streamed products with X'X."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.steps import Step
from sft_dask.preprocessing.sums import column_sums, summed

EXACT_WIDTH = 2048
"""Up to this many columns, X'X is formed whole in one pass. Beyond it, a subspace is iterated."""
ITERATIONS = 6


@dataclass(frozen=True, eq=False)
class Svd(Step):
    """Projects `columns`, those that are not all zero, on the leading right singular vectors."""

    name, usage = "svd", ":RANK"
    keeps_columns = False
    rank: int
    columns: Any = None
    vectors: Any = None
    error: float = 0.0
    """|X - X V V'| / |X| in the Frobenius norm, on the rows of the fit."""

    @classmethod
    def parse(cls, *settings: int) -> Step:
        if not any(settings):
            raise InputError(f"{cls.name} needs a positive number of features, as in {cls.name}:200")
        return cls(*settings)

    def __call__(self, block: Block) -> Block:
        return _chosen(block, self.columns) @ self.vectors

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        width = inputs[0].n_columns
        columns = np.arange(width)
        if width > EXACT_WIDTH:
            squares = summed(inputs, partial(column_sums, of=_squared), "SVD: columns in use")
            columns = np.flatnonzero(squares)
        if len(columns) <= EXACT_WIDTH:
            gram = summed(inputs, partial(_gram, columns=columns), "SVD", 8 * len(columns) ** 2)
            basis, total = None, np.trace(gram)
        else:
            (basis, gram), total = self._iterate(inputs, columns), squares.sum()
        if not 0 < total < np.inf:
            raise InputError(f"{inputs[0].name}: svd needs values that are not all zero, nor beyond 1e150")
        energies, vectors = (part[..., ::-1][..., : self.rank] for part in np.linalg.eigh(gram))
        vectors = vectors if basis is None else basis @ vectors
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(energies))])
        # Directions beyond the data's rank are rounding noise, which scaling would blow up into features.
        vectors = vectors * signs * (energies > 16 * np.finfo(float).eps * energies[0])
        vectors = np.pad(vectors, ((0, 0), (0, self.rank - len(energies))))
        return Svd(self.rank, columns, vectors, float(np.sqrt(max(0.0, 1 - energies.sum() / total))))

    def _iterate(self, inputs: Sequence[Rows], columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an orthonormal basis Q near the leading subspace, and Q'X'XQ (Halko et al. 2011)."""
        image = np.random.default_rng(0).standard_normal((len(columns), self._searched(len(columns))))
        for iteration in range(1, ITERATIONS + 1):
            basis = np.ascontiguousarray(np.linalg.qr(image)[0])
            term = partial(_gram_times, columns=columns, basis=basis)
            image = summed(inputs, term, f"SVD: pass {iteration} of {ITERATIONS}", basis.nbytes)
        return basis, basis.T @ image

    def _searched(self, width: int) -> int:
        return min(width, self.rank + max(20, self.rank // 4))

    def passes(self, width: int) -> int:
        return 1 if width <= EXACT_WIDTH else 1 + ITERATIONS

    def output_width(self, width: int) -> int:
        if self.rank > width:
            raise InputError(f"svd:{self.rank} asks for more features than the {width} that it is given")
        return self.rank

    def fit_bytes(self, width: int) -> int:
        return 24 * max(min(width, EXACT_WIDTH) ** 2, width * self._searched(width))

    def describe(self) -> str:
        kept = f"keeps {1 - self.error**2:.1%} of the sum of squares"
        return f"svd:{self.rank} (relative error {self.error:.3f}, {kept})"


def _squared(values: np.ndarray) -> np.ndarray:
    return np.square(values, dtype=np.float64)


def _chosen(block: Block, columns: np.ndarray) -> Block:
    return (block if len(columns) == block.shape[1] else block[:, columns]).astype(np.float64, copy=False)


def _gram(block: Block, columns: np.ndarray) -> np.ndarray:
    block = _chosen(block, columns)
    return dense(block.T @ block)


def _gram_times(block: Block, columns: np.ndarray, basis: np.ndarray) -> Any:
    block = _chosen(block, columns)
    # A sparse block has many rows, and their images are dense.
    step = max(8192, len(basis)) if sparse.issparse(block) else block.shape[0]
    parts = (block[start : start + step] for start in range(0, block.shape[0], step))
    return sum(part.T @ (part @ basis) for part in parts)
