"""Numeric labels: one column or several, read like any labels and checked as numbers."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import DataWarning, InputError
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers.base import Derived, ranges, some
from sft_dask.io.readers.text.numbers import decimal_shown, is_text, parse_number
from sft_dask.io.rows import Column, Reader, is_missing
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.numerics.row_blocks import dense

LARGEST = 1e140
"""Sums of squares of larger values would overflow."""
PROBE_ROWS = 2000
MAX_WORDS = 0.1
"""Text labels are meant as numbers if no more than this share are not, as in a few "<0.1"."""


@dataclass(frozen=True)
class Values(Column):
    """Labels whose blocks are finite float64 of shape (rows, k). `names` are those of the columns."""

    names: tuple[str, ...] | None = None
    is_vector: bool = True  # whether they were given with shape (n,), not (n, k)
    order: tuple[int, ...] | None = None  # of the reader's columns, if not their own

    @property
    def width(self) -> int:
        return self.reader.shape[1] if len(self.reader.shape) > 1 else 1

    def finish(self, raw: Any, start: int) -> np.ndarray:
        given = np.asarray(dense(raw))
        values = given.reshape(len(given), -1)[:, self.order or slice(None)]
        values = np.where(pd.isna(values), np.nan, values).astype(np.float64)
        self._refuse(np.isnan(values), start, "is missing. Leave the row out, or fit each column apart")
        self._refuse(np.isinf(values), start, "is infinite")
        self._refuse(np.abs(values) > LARGEST, start, "is too large to square")
        return values

    def matched(self, names: tuple[str, ...] | None, width: int, against: str) -> Values:
        """Return these values with the columns of `against`: by name if both have the same names."""
        if self.width != width:
            raise InputError(f"{self.name} has {self.width} column(s) of values, but {against} has {width}")
        if names and self.names and names != self.names and sorted(names) == sorted(self.names):
            return replace(self, names=names, order=tuple(map(self.names.index, names)))
        # A model calls values that came without names y, or y0, y1 and so on.
        if names and self.names and names != self.names and names[0] not in ("y", "y0"):
            text = f"{self.name} holds {some(self.names)}, which is taken for {some(names)} of {against}"
            warnings.warn(text, DataWarning, stacklevel=2)
        return self

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), "values", self.order)

    def _refuse(self, bad: np.ndarray, start: int, fault: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0].tolist()
            label = repr(self.names[column]) if self.names else column
            place = f"row {start + row}" + f", column {label}" * (bad.shape[1] > 1)
            raise InputError(f"{self.name}: the value in {place} (counting from 0) {fault}")


class _Parsed(Derived):
    """The numbers in a column of text, which is how text tables keep labels. A missing one is NaN."""

    def __init__(self, text: Reader, name: str, decimal: str | None) -> None:
        shown, doubtful = decimal_shown(_cells(text, 0, PROBE_ROWS))
        self.name, self.decimal = name, decimal or shown or "."
        self.doubtful = doubtful if doubtful and "," in doubtful and not decimal else None
        super().__init__(text, settings=self.decimal)
        self.dtype = np.dtype(np.float64)

    def read(self, start: int, stop: int) -> np.ndarray:
        if self.doubtful:
            raise InputError(
                f"{self.name}: {self.doubtful!r} could have a decimal mark or a thousands mark. Pass "
                "--decimal . or --decimal , (in Python, Input(data, decimal=...))"
            )
        cells = _cells(self.parts[0], start, stop)
        numbers = [parse_number(cell, self.decimal) for cell in cells]
        if None in numbers:
            row = numbers.index(None)
            place = f"in row {start + row} (counting from 0)"
            raise InputError(f"{self.name}: the value {cells[row]!r} {place} is not a number")
        return np.array(numbers, np.float64)


def open_values(data: Any, name: str) -> Values:
    """Open a column of numbers, or a table of them. `name` is the argument that gave it, for errors."""
    options = data if isinstance(data, Input) else Input(data)
    if isinstance(given := options.data, Values):
        return given
    try:
        column = open_column(data, name)
    except InputError as as_column:
        try:
            rows = open_rows(data, name)
        except InputError:
            raise as_column from None
        if rows.labels:
            raise
        shared = {field.name: getattr(rows, field.name) for field in fields(Column)}
        return Values(**shared, names=rows.feature_names, is_vector=False)
    if column.reader.dtype.kind not in "biuf":
        column = replace(column, reader=_Parsed(column.reader, name, options.decimal))
    is_matrix = getattr(given, "ndim", None) == 2 and options.label_column is None
    own = options.label_column
    if isinstance(given, pd.Series) or (is_matrix and isinstance(given, pd.DataFrame)):
        own = given.name if isinstance(given, pd.Series) else given.columns[-1]
    named = isinstance(own, str) and not own.lstrip("-").isdecimal()
    return Values(**vars(column), names=(str(own),) if named else None, is_vector=not is_matrix)


def holds_fractions(values: Values) -> bool:
    """Say whether labels are numbers of which some are not whole. Reading stops at the first such."""
    reader = values.reader
    if isinstance(reader, _Parsed):
        cells = _cells(reader.parts[0], 0, PROBE_ROWS)
        if sum(map(is_text, cells)) > MAX_WORDS * len(cells):
            return False
        mark = "," if reader.doubtful else reader.decimal
        every = (cell for span in ranges(reader) for cell in _cells(reader.parts[0], *span))
        return any((parse_number(cell, mark) or 0) % 1 > 0 for cell in every)
    if reader.dtype.kind != "f":
        return False
    blocks = (np.asarray(dense(reader.read(*span))) for span in ranges(reader))
    return any((block[np.isfinite(block)] % 1).any() for block in blocks)


def _cells(text: Reader, start: int, stop: int) -> list[str]:
    cells = np.asarray(text.read(start, min(stop, text.shape[0]))).ravel().astype(object)
    cells[is_missing(cells)] = ""
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]
