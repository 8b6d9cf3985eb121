"""Numeric labels: one column or several, read like any labels and checked as numbers."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.core.row_blocks import dense
from sft_dask.errors import InputError
from sft_dask.storage.fingerprints import fingerprint
from sft_dask.storage.inputs import open_column, open_rows
from sft_dask.storage.options import Input
from sft_dask.storage.readers.base import ranges
from sft_dask.storage.rows import Column

LARGEST = 1e140
"""Sums of squares of larger values would overflow."""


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
        given = given.reshape(len(given), -1)[:, self.order or slice(None)]
        if given.dtype.kind not in "biuf":
            given = given.astype(object)
            numbers = pd.to_numeric(given.ravel(), errors="coerce").reshape(given.shape)
            self._refuse(
                pd.isna(numbers) & ~pd.isna(given) & (given.astype(str) != ""),
                given,
                start,
                "is not a number",
            )
            given = numbers
        values = given.astype(np.float64)
        self._refuse(np.isnan(values), None, start, "is missing. Leave the row out, or fit each column apart")
        self._refuse(np.isinf(values), None, start, "is infinite")
        self._refuse(np.abs(values) > LARGEST, values, start, "is too large to square")
        return values

    def matched(self, names: tuple[str, ...] | None, width: int, against: str) -> Values:
        """Return these values with the columns of `against`: by name if both have the same names."""
        if self.width != width:
            raise InputError(f"{self.name} has {self.width} column(s) of values, but {against} has {width}")
        if names and self.names and names != self.names and sorted(names) == sorted(self.names):
            return replace(self, names=names, order=tuple(map(self.names.index, names)))
        return self

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), "values", self.order)

    def _refuse(self, bad: np.ndarray, shown: np.ndarray | None, start: int, fault: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0].tolist()
            value = "" if shown is None else f" {str(shown[row, column])!r}"
            label = repr(self.names[column]) if self.names else column
            place = f"row {start + row}" + f", column {label}" * (bad.shape[1] > 1)
            raise InputError(f"{self.name}: the value{value} in {place} (counting from 0) {fault}")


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
    is_matrix = getattr(given, "ndim", None) == 2 and options.label_column is None
    own = options.label_column
    if isinstance(given, pd.Series) or (is_matrix and isinstance(given, pd.DataFrame)):
        own = given.name if isinstance(given, pd.Series) else given.columns[-1]
    named = isinstance(own, str) and not own.isdecimal()
    return Values(**vars(column), names=(str(own),) if named else None, is_vector=not is_matrix)


def holds_fractions(values: Values) -> bool:
    """Say whether labels are numbers of which some are not whole. Reading stops at the first such."""
    if values.reader.dtype.kind != "f":
        return False
    blocks = (np.asarray(dense(values.reader.read(*span))) for span in ranges(values.reader))
    return any((block[np.isfinite(block)] % 1).any() for block in blocks)
