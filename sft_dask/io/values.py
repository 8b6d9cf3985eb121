"""Numeric labels: one column or several, read like any labels and checked as numbers."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.options import IfPresent, Input
from sft_dask.io.readers.base import Derived, blocks_of, ranges, some
from sft_dask.io.readers.tables.columns import CENSORED, is_censored
from sft_dask.io.readers.taken import Chosen
from sft_dask.io.readers.text.numbers import TWO_WAYS, decimal_shown, is_text, parse_number
from sft_dask.io.rows import Column, Reader, is_missing
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.numerics.row_blocks import dense

LARGEST = 1e140
"""Sums of squares of larger values would overflow."""
PROBE_ROWS = 2000
MAX_WORDS = 0.1
"""Text labels are meant as numbers if no more than this share are words."""
_UNNAMED = re.compile(r"(y|values?|labels?|targets?|ref|reference|true|truth|measured|lab|x|v)\d*")
"""Names that say nothing of the analyte. A model calls values that came with none y, or y0, y1 and so on."""


@dataclass(frozen=True)
class Values(Column):
    """Labels whose blocks are float64 of shape (rows, k). `names` are those of the columns.

    Each column may have gaps of its own, which are NaN. A row with no value at all is an error to read.
    """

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
        self._refuse(np.isnan(values) & np.isnan(values).all(axis=1, keepdims=True), start, "is missing")
        self._refuse(np.isinf(values), start, "is infinite")
        self._refuse(np.abs(values) > LARGEST, start, "is too large to square")
        return values

    def matched(self, names: tuple[str, ...] | None, width: int, against: str) -> Values:
        """Return these values with the columns of `against`: by name, unless either has no real names."""
        ours, theirs = (
            [re.sub(r"\W|_", "", name.casefold()) for name in given or ()] for given in (self.names, names)
        )
        if ours and theirs and ours != theirs and {*theirs} <= {*ours} and self.order is None:
            order = tuple(map(ours.index, theirs))
            if width == self.width:
                return replace(self, names=names, order=order)
            return replace(self, names=names, reader=Chosen(self.reader, np.array(order)))
        if self.width != width:
            raise InputError(f"{self.name} has {self.width} column(s) of values, but {against} has {width}")
        for one, other in zip(ours, theirs, strict=False):
            if not (one in other or other in one or _UNNAMED.fullmatch(one) or _UNNAMED.fullmatch(other)):
                raise InputError(
                    f"{self.name} holds {some(self.names or ())}, but {against} has {some(names or ())}. "
                    "If they are the same, give the columns the same names"
                )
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
            raise InputError(f"{self.name}: {self.doubtful!r} {TWO_WAYS}")
        cells = _cells(self.parts[0], start, stop)
        numbers = [parse_number(cell, self.decimal) for cell in cells]
        if None in numbers:
            row = numbers.index(None)
            place = f"in row {start + row} (counting from 0)"
            fault = CENSORED if is_censored(cells[row]) else "is not a number"
            raise InputError(f"{self.name}: the value {cells[row]!r} {place} {fault}")
        return np.array(numbers, np.float64)


def open_values(data: Any, name: str) -> Values:
    """Open a column of numbers, or a table of them. `name` is the argument that gave it, for errors."""
    options = data if isinstance(data, Input) else Input(data)
    if isinstance(given := options.data, Values):
        return given
    if isinstance(options.columns, IfPresent):  # a flag that is meant for the features
        options = replace(options, columns=None)
    try:
        column = open_column(options, name)
    except InputError as as_column:
        try:
            rows = open_rows(options, name)
        except InputError as as_rows:
            raise (as_rows if CENSORED in str(as_rows) else as_column) from None
        if rows.labels:
            raise
        beside = rows.ids, rows.held_ids, rows.versions
        return Values(name, rows.reader, *beside, missing_marks=(), names=rows.feature_names, is_vector=False)
    if column.reader.dtype.kind not in "biuf":
        column = replace(column, reader=_Parsed(column.reader, name, options.decimal))
    is_matrix = getattr(given, "ndim", None) == 2 and options.label_column is None
    own = column.title or (None if isinstance(options.label_column, IfPresent) else options.label_column)
    named = isinstance(own, str) and not own.lstrip("-").isdecimal()
    column = replace(column, missing_marks=column.missing_marks or ())  # -1 is a value like any other
    return Values(**vars(column), names=(str(own),) if named else None, is_vector=not is_matrix)


def holds_fractions(values: Values) -> bool:
    """Say whether labels are numbers of which some are not whole. Reading stops at the first such."""
    reader = values.reader
    if isinstance(reader, _Parsed):
        cells = _cells(reader.parts[0], 0, PROBE_ROWS)
        if sum(is_text(cell) and not is_censored(cell) for cell in cells) > MAX_WORDS * len(cells):
            return False
        mark = "," if reader.doubtful else reader.decimal
        every = (cell for span in ranges(reader) for cell in _cells(reader.parts[0], *span))
        return any((parse_number(cell, mark) or 0) % 1 > 0 for cell in every)
    if reader.dtype.kind != "f":
        return False
    return any((block[np.isfinite(block)] % 1).any() for block in map(dense, blocks_of(reader)))


def _cells(text: Reader, start: int, stop: int) -> list[str]:
    cells = np.asarray(text.read(start, min(stop, text.shape[0]))).ravel().astype(object)
    cells[is_missing(cells)] = ""
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]
