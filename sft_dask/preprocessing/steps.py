"""The built-in steps. Each works in float64, keeps sparse blocks sparse, and leaves its argument alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block
from sft_dask.preprocessing.sums import column_sums, summed


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """A row-wise transform. Its fields are plain arrays and numbers, which are all that a model stores.

    A subclass that is listed in `spec.STEPS` can be named by users, fitted and stored.
    """

    name: ClassVar[str]
    usage: ClassVar[str] = ""
    """How its settings are written after the name, as in ":RANK". They fill its first fields."""
    keeps_columns: ClassVar[bool] = True

    @classmethod
    def parse(cls, *settings: int) -> Step:
        """Return the step with the whole numbers that the user wrote, or refuse them."""
        return cls(*settings)

    @abstractmethod
    def __call__(self, block: Block) -> Block: ...

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        return self

    def passes(self, width: int) -> int:
        return 0

    def output_width(self, width: int) -> int:
        return width

    def fit_bytes(self, width: int) -> int:
        """About the most that fitting holds in one task, beside its block of rows."""
        return 32 * width

    def describe(self) -> str:
        return self.name

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Impute(Step):
    name = "impute"
    mean: Any = None
    n_missing: int = 0

    def __call__(self, block: Block) -> Block:
        return mapped(block, lambda values, _, at: np.where(np.isnan(values), self.mean[at], values))

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        totals, missing = summed(inputs, _totals_and_missing, "Column means")
        known = sum(rows.n_rows for rows in inputs) - missing
        return Impute(totals / np.maximum(known, 1), int(missing.sum()))

    def passes(self, width: int) -> int:
        return 1

    def describe(self) -> str:
        return f"impute (missing values: {self.n_missing:,})"


class Log1p(Step):
    name = "log1p"

    def __call__(self, block: Block) -> Block:
        refuse(block, lambda values: values <= -1, "log1p needs values above -1")
        return mapped(block, lambda values, *_: np.log1p(values))


class Sqrt(Step):
    name = "sqrt"

    def __call__(self, block: Block) -> Block:
        refuse(block, lambda values: values < 0, "sqrt needs values of 0 or more")
        return mapped(block, lambda values, *_: np.sqrt(values))


class Normalize(Step):
    name = "normalize"

    def __call__(self, block: Block) -> Block:
        lengths = np.sqrt(mapped(block, lambda values, *_: values * values).sum(axis=1))
        lengths[lengths == 0] = 1
        return mapped(block, lambda values, row, _: values / lengths[row])


@dataclass(frozen=True, eq=False)
class Tfidf(Step):
    """As scikit-learn's `TfidfTransformer` by default: smoothed weights, then rows of unit length."""

    name = "tfidf"
    weights: Any = None

    def __call__(self, block: Block) -> Block:
        refuse(block, lambda values: values < 0, "tfidf needs counts of 0 or more")
        return Normalize()(mapped(block, lambda values, _, at: values * self.weights[at]))

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        documents = summed(inputs, _documents_with_term, "Document frequencies")
        return Tfidf(1 + np.log((1 + sum(rows.n_rows for rows in inputs)) / (1 + documents)))

    def passes(self, width: int) -> int:
        return 1


def _totals_and_missing(block: Block) -> np.ndarray:
    return np.stack([column_sums(block, np.nan_to_num), column_sums(block, np.isnan)])


def _documents_with_term(block: Block) -> np.ndarray:
    return column_sums(block, lambda values: values != 0)


def mapped(block: Block, function: Callable[[np.ndarray, Any, Any], np.ndarray]) -> Block:
    """Apply `function(values, rows, columns)`, where the last two index per-row and per-column arrays."""
    if not sparse.issparse(block):
        return function(block.astype(np.float64, copy=False), np.s_[:, None], np.s_[:])
    rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
    values = function(block.data.astype(np.float64, copy=False), rows, block.indices)
    # SciPy sorts indices in place when it likes, so they are not shared with the argument.
    return sparse.csr_array((values, block.indices.copy(), block.indptr), shape=block.shape)


def refuse(block: Block, is_bad: Callable[[np.ndarray], np.ndarray], rule: str) -> None:
    values = block.data if sparse.issparse(block) else block
    if (bad := is_bad(values)).any():
        first = int(bad.argmax())
        column = block.indices[first] if sparse.issparse(block) else first % block.shape[1]
        raise InputError(f"{rule}, but column {column} (counting from 0) has {values.flat[first]:g}")
