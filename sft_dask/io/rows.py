"""The one shape that every input takes: rows that any process can read by range."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.io.stores.versions import Version
from sft_dask.numerics.row_blocks import Block

Step: TypeAlias = Callable[[Block], Block]
"""A row-wise transform. It must not change its argument."""

LONG_TEXT = 1000


class Reader(ABC):
    """A 1-D or 2-D array that is read by row range.

    A reader of stored data pickles small, as an absolute URL with no handle and no credential,
    and raises `StorageError` in a process that cannot see the store.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int = 1
    """Reads that start and stop at multiples of this decode nothing twice."""
    density: float | None = None
    """The share of stored entries if blocks are sparse, else None."""
    url: str | None = None
    """Where workers find the data. None for data held by this process."""
    origin: str | None = None
    """The file or store that the data came from, even if this process now holds it."""
    parts: tuple[Reader, ...] = ()
    """The readers that this one takes its values from."""
    nullable = False
    """Values may be missing although `dtype` has no way to say so. Such blocks hold objects and None."""
    may_have_header = False
    """The first value is a 0, which may be the name that pandas gives a Series."""
    of_vectors = False
    """The rows are the cells of one column of vectors."""
    has_null_rows = False
    """Some of those vectors may be null, as in a column that is half filled. They read as rows of NaN."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Any:
        """Return rows `start` to `stop`, as a NumPy or CSR array that the caller must not change."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest that changes when the data does, without a pass over stored data."""

    def check_visible(self) -> None:
        """Raise `StorageError` unless this process can read the data."""
        for part in self.parts:
            part.check_visible()


@dataclass(frozen=True)
class Column:
    """One value for each row: numbers, booleans or text. Reading a missing one is an error.

    `title` is the column's name in its table. `missing_marks` are `Input.missing_labels`.
    """

    name: str
    reader: Reader
    ids: Column | None = None
    held_ids: Column | None = None
    versions: tuple[Version, ...] = ()
    title: str | None = None
    missing_marks: tuple[str, ...] | None = None

    @property
    def n_rows(self) -> int:
        return self.reader.shape[0]

    def bare(self) -> Column:
        """Return the values without what lies beside them, which a worker does not need."""
        return replace(self, ids=None, held_ids=None)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.finish(self.reader.read(start, stop), start)

    def finish(self, raw: Any, start: int) -> np.ndarray:
        """Check values that the reader gave from row `start`. Text comes back with dtype `U`."""
        values = flat_values(raw)
        if (missing := is_missing(values)).any():
            raise InputError(f"{self.name}: the value in row {start + int(missing.argmax())} is missing")
        if values.dtype.kind == "f" and (endless := np.isinf(values)).any():
            raise InputError(f"{self.name}: the value in row {start + int(endless.argmax())} is infinite")
        if values.dtype.kind == "O":
            kinds = {"text" if isinstance(value, str | bytes) else type(value) for value in values}
            if kinds == {"text"}:
                check_padding(max(map(len, values)), self.n_rows, self.name)
            elif not all(isinstance(kind, type) and issubclass(kind, Real | np.bool_) for kind in kinds):
                found = " and ".join(sorted(getattr(kind, "__name__", "text") for kind in kinds))
                raise InputError(
                    f"{self.name} must hold integers or text, not {found}. Convert it with astype(str)"
                )
            values = from_objects(values)
        try:
            return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
        except UnicodeError as error:
            raise InputError(f"{self.name} holds bytes that are not UTF-8 text ({error})") from error

    def fingerprint(self) -> str:
        return self.reader.fingerprint()


@dataclass(frozen=True)
class FeatureTable:
    """What a single-cell container says of each feature: its type, and another name such as an id."""

    types: tuple[str, ...] | None = None
    aliases: tuple[str, ...] | None = None

    def at(self, places: Iterable[int]) -> FeatureTable:
        return FeatureTable(*(part and tuple(part[at] for at in places) for part in vars(self).values()))


@dataclass(frozen=True)
class Rows:
    """A matrix of features under the name of the argument that gave it.

    `steps` run on each block as it is read, and `width` is then the number of columns they give.
    `labels` and `ids` are the table's own columns, where the user named them. Outputs carry `ids`.
    `held_ids` are those that the data holds unasked, such as barcodes or an index, under the name that
    would ask for them. They line rows up where that is beyond doubt.
    `versions` say what its files were when it was opened, so that a pass notices a change.
    `var` is set for the matrices of AnnData and 10x Genomics, and describes the columns before `steps`.
    `reopen` reads the table again with the columns that it is given. It is set if some were left out unasked.
    """

    name: str
    reader: Reader
    feature_names: tuple[str, ...] | None = None
    labels: Column | None = None
    ids: Column | None = None
    steps: tuple[Step, ...] = ()
    width: int | None = None
    allow_missing: bool = False
    held_ids: Column | None = None
    versions: tuple[Version, ...] = ()
    batches: Column | None = None
    var: FeatureTable | None = None
    reopen: Callable[[tuple[str, ...]], Rows | None] | None = None

    @property
    def n_rows(self) -> int:
        return self.reader.shape[0]

    @property
    def batch_column(self) -> str | None:
        return self.batches.title if self.batches else None

    def bare(self) -> Rows:
        """Return the features without what lies beside them, which a worker does not need."""
        return replace(self, labels=None, ids=None, held_ids=None, batches=None, var=None, reopen=None)

    @property
    def n_columns(self) -> int:
        return self.reader.shape[1] if self.width is None else self.width

    def then(self, step: Step, width: int, feature_names: tuple[str, ...] | None) -> Rows:
        """Return these rows with one more step, which gives `width` columns."""
        return replace(self, steps=(*self.steps, step), width=width, feature_names=feature_names)

    def read(self, start: int, stop: int) -> Block:
        return self.finish(self.reader.read(start, stop), start)

    def finish(self, raw: Any, start: int) -> Block:
        """Check a block that the reader gave from row `start`, and run the steps on it."""
        block = _as_float(raw)
        self._check_finite(block, start, self.allow_missing, "")
        for step in self.steps:
            block = _as_float(step(block))
        if self.steps:
            self._check_finite(block, start, self.allow_missing, " after preparation")
        return block

    def fingerprint(self) -> str:
        batches = [self.batches.fingerprint()] if self.batches else []
        return fingerprint(self.reader.fingerprint(), self.feature_names, self.steps, *batches)

    def _check_finite(self, block: Block, start: int, allow_nan: bool, when: str) -> None:
        values = block.data if sparse.issparse(block) else block
        with np.errstate(all="ignore"):
            # One product is far cheaper than a mask, and is finite only if every entry is.
            if np.isfinite(np.ones(len(values), values.dtype) @ values).all():
                return
        bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
        if not bad.any():
            return
        first = int(bad.argmax())
        if sparse.issparse(block):
            row, column = int(np.searchsorted(block.indptr, first, "right")) - 1, int(block.indices[first])
        else:
            row, column = divmod(first, block.shape[1])
        named = self.feature_names and (when or not self.steps)
        label = f" ({self.feature_names[column]!r})" if named and self.feature_names else ""
        is_nan = np.isnan(block[row, column])
        remedy = "; to fill missing values with the column mean, prepare with 'impute'" if is_nan else ""
        if self.reader.of_vectors and not when and np.isnan(block[row]).all():
            raise InputError(
                f"{self.name} has no vector in row {start + row} (counting from 0): it is null or all NaN. "
                "Leave such rows out, or use the column that is complete"
            )
        raise InputError(
            f"{self.name} contains {'NaN' if is_nan else 'infinity'} at row {start + row}, "
            f"column {column}{label}{when} (counting from 0){remedy}"
        )


def flat_values(raw: Any) -> np.ndarray:
    """Return a column in a form that pandas and Arrow take: they refuse the other byte order."""
    values = np.asarray(raw).reshape(-1)
    return values.astype(object if values.dtype.kind == "T" else values.dtype.newbyteorder("="), copy=False)


def is_missing(values: np.ndarray) -> np.ndarray:
    missing = pd.isna(values)
    if values.dtype.kind in "OUS":
        missing[~missing] = values[~missing] == (b"" if values.dtype.kind == "S" else "")
    return missing


def from_objects(values: np.ndarray) -> np.ndarray:
    """Give Python objects their NumPy type. NumPy would round integers on both sides of 2**63 to floats."""
    typed = np.array(values.tolist())
    if typed.dtype.kind == "f" and len(values) and all(isinstance(value, Integral) for value in values):
        return values.astype(np.uint64 if typed.min() >= 0 else str)
    return typed


def check_padding(longest: int, n_rows: int, name: str) -> None:
    """NumPy pads all text to the length of the longest, at 4 bytes a character."""
    if longest > LONG_TEXT and 4 * longest * n_rows > 2**28:
        raise InputError(
            f"{name} has a value of {longest:,} characters. Among {n_rows:,} rows, "
            f"the limit for a label or an id is {max(LONG_TEXT, 2**26 // n_rows):,}"
        )


def _as_float(raw: Any) -> Block:
    """Keep float32, widen what fits it exactly to float32, and the rest to float64."""
    block = sparse.csr_array(raw) if sparse.issparse(raw) else np.asarray(raw)
    exact_in_single = block.dtype.itemsize <= 2 or (block.dtype.kind == "f" and block.dtype.itemsize == 4)
    return block.astype(np.float32 if exact_in_single else np.float64, copy=False)
