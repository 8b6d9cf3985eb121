"""The built-in steps. Each works in float64, keeps sparse blocks sparse, and leaves its argument alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.sums import collected, column_sums, row_sums, summed


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """A row-wise transform. Its fields are plain arrays and numbers, which are all that a model stores.

    A subclass that is listed in `spec.STEPS` can be named by users, fitted and stored.
    """

    name: ClassVar[str]
    usage: ClassVar[str] = ""
    """How its settings are written after the name, as in ":RANK". They fill its first fields."""
    keeps_columns: ClassVar[bool] = True
    sets_pairs_apart: ClassVar[bool] = False
    """`fitted_with_pairs` gives other rows than the fitted step would."""

    @classmethod
    def parse(cls, *settings: int) -> Step:
        """Return the step with the whole numbers that the user wrote, or refuse them."""
        return cls(*settings)

    @abstractmethod
    def __call__(self, block: Block) -> Block: ...

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        return self

    def fitted_with_pairs(self, own: Sequence[Rows], pairs: Rows, guide: Any) -> tuple[Step, Rows]:
        """Fit on a domain's own rows and its side of the pairs, and return the pairs after this step.

        `guide` is the other side of the pairs as a prepared array, or None.
        """
        step = self.fitted([*own, pairs])
        return step, step.applied(pairs)

    def applied(self, rows: Rows) -> Rows:
        names = rows.feature_names and self.output_names(rows.feature_names)
        return rows.then(Blamed(self, rows.name), self.output_width(rows.n_columns), names)

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...] | None:
        return names if self.keeps_columns else None

    def passes(self, width: int) -> int:
        """A step that learns anything reads the rows once, unless it says otherwise."""
        return int(type(self).fitted is not Step.fitted)

    def output_width(self, width: int) -> int:
        return width

    def fit_bytes(self, width: int) -> int:
        """About the most that fitting holds in one task, beside its block of rows."""
        return 32 * width

    def describe(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Blamed:
    """A step whose errors name the input."""

    step: Step
    name: str

    def __call__(self, block: Any) -> Block:
        try:
            return self.step(block)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error.__cause__


@dataclass(frozen=True, eq=False)
class Impute(Step):
    name = "impute"
    mean: Any = None
    n_missing: int = 0

    def __call__(self, block: Block) -> Block:
        return mapped(block, lambda values, at: np.where(np.isnan(values), self.mean[at], values))

    def applied(self, rows: Rows) -> Rows:
        # Only impute and transformers pass NaN through the checks, and neither lets any out.
        return super().applied(replace(rows, allow_missing=True))

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        inputs = [replace(rows, allow_missing=True) for rows in inputs]
        totals, missing = summed(inputs, _totals_and_missing, "Column means")
        known = sum(rows.n_rows for rows in inputs) - missing
        return Impute(totals / np.maximum(known, 1), int(missing.sum()))

    def describe(self) -> str:
        return f"impute (missing values: {self.n_missing:,})"


class Log1p(Step):
    name = "log1p"

    def __call__(self, block: Block) -> Block:
        refuse(block, lambda values: values <= -1, "log1p needs values above -1")
        return mapped(block, lambda values, _: np.log1p(values))


class Sqrt(Step):
    name = "sqrt"

    def __call__(self, block: Block) -> Block:
        refuse(block, lambda values: values < 0, "sqrt needs values of 0 or more")
        return mapped(block, lambda values, _: np.sqrt(values))


class Normalize(Step):
    name = "normalize"

    def __call__(self, block: Block) -> Block:
        return divided(block, np.sqrt(row_sums(block, np.square)))


@dataclass(frozen=True, eq=False)
class Tfidf(Step):
    """As scikit-learn's `TfidfTransformer` by default: smoothed weights, then rows of unit length."""

    name = "tfidf"
    weights: Any = None

    def __call__(self, block: Block) -> Block:
        refuse(block, lambda values: values < 0, "tfidf needs counts of 0 or more")
        return Normalize()(mapped(block, lambda values, at: values * self.weights[at]))

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        documents = summed(inputs, partial(column_sums, of=partial(np.not_equal, 0)), "Document frequencies")
        return Tfidf(1 + np.log((1 + sum(rows.n_rows for rows in inputs)) / (1 + documents)))


def _totals_and_missing(block: Block) -> np.ndarray:
    return np.stack([column_sums(block, np.nan_to_num), column_sums(block, np.isnan)])


def held(rows: Rows, stage: str, kept: np.ndarray | None = None) -> np.ndarray:
    """Return the rows, or those where the mask `kept` is true, as one array."""
    blocks = map(dense, collected(rows, stage, kept))
    return np.vstack([np.empty((0, rows.n_columns)), *blocks])


def mapped(block: Block, function: Callable[[np.ndarray, Any], np.ndarray]) -> Block:
    """Apply `function(values, columns)`, where `columns` indexes arrays with an entry for each column."""
    if not sparse.issparse(block):
        return function(block.astype(np.float64, copy=False), np.s_[:])
    values = function(block.data.astype(np.float64, copy=False), block.indices)
    # SciPy sorts indices in place when it likes, so they are not shared with the argument.
    return sparse.csr_array((values, block.indices.copy(), block.indptr), shape=block.shape)


def divided(block: Block, sizes: np.ndarray) -> Block:
    """Divide each row by its size, unless that is 0."""
    sizes = np.where(sizes == 0, 1, sizes)
    sizes = np.repeat(sizes, np.diff(block.indptr)) if sparse.issparse(block) else sizes[:, None]
    return mapped(block, lambda values, _: values / sizes)


def refuse(block: Block, is_bad: Callable[[np.ndarray], np.ndarray], rule: str) -> None:
    values = block.data if sparse.issparse(block) else block
    if (bad := is_bad(values)).any():
        first = int(bad.argmax())
        column = block.indices[first] if sparse.issparse(block) else first % block.shape[1]
        raise InputError(f"{rule}, but column {column} (counting from 0) has {values.flat[first]:g}")
