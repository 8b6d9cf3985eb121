"""Columns with a vector in each cell: a list, an array, or the text that pgvector or pandas writes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.io.readers.spool import Spool

# [1,2] or {1,2} or [1. 2.], perhaps within array(...), or PostgreSQL's string of bits.
_TEXT = re.compile(
    r"\s*((array\(|tensor\()?[\[{]\s*(np\.\w+\()?[-+]?(\.?\d|nan).*[\]}][^\]}]*|[01]{64,})", re.S
)
_WRAPPING = re.compile(r"(array|tensor|np\.\w+)\(|dtype=[\w.]+")
_BLANKS = str.maketrans("[]{}(),", " " * 7)
_NULL = ("", "null", "\\n", "none", "nan", "na", "<na>", "[]", "{}")
PACKED = (
    "Unpack them into one number for each bit, as numpy.unpackbits(rows.view('u1'), axis=1) * 2.0 - 1 does"
)


def is_vector(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_TEXT.fullmatch(cell))
    is_list = isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1)
    return is_list and np.asarray(cell[:1]).dtype.kind in "biuf" and len(cell) > 0


def is_null(cell: Any) -> bool:
    if isinstance(cell, str):
        return len(cell) < 10 and cell.strip().lower() in _NULL
    return not len(cell) if hasattr(cell, "__len__") else bool(pd.isna(cell))


def vector_of(cell: Any) -> np.ndarray | None:
    """Return the numbers in a cell, or None if it is null or empty."""
    if is_null(cell):
        return None
    if isinstance(cell, bytes):
        raise ValueError(f"it holds bytes, which may be packed bits. {PACKED}")
    if isinstance(cell, str):
        if "..." in (text := cell.strip()):
            raise ValueError("NumPy shortened it with '...' when it was saved. Save the vectors as Parquet")
        if text[:1] in "01" and is_vector(text):
            return np.array(list(text), float) * 2 - 1  # so that inner products rank as Hamming distance does
        if not text.endswith(("]", "}", ")")):
            raise ValueError(f"it is cut short, or is no list of numbers: {text[:40]!r}")
        cell = (_WRAPPING.sub("", text) if "(" in text else text).translate(_BLANKS).split()
    single = getattr(cell, "dtype", None) in (np.float32, np.float16)
    return np.asarray(cell, np.float32 if single else np.float64)


def stacked(cells: Iterable[Any], name: str, width: int | None = None, first: int = 0) -> np.ndarray:
    """Return the vectors as rows, with NaN for a null one. With no `width` and no vector, there is no column.

    `first` is the number of the first row, for errors.
    """
    vectors = []
    for row, cell in enumerate(cells, first):
        try:
            vectors.append(vector := vector_of(cell))
            if vector is not None and vector.shape != (width := width or len(vector),):
                raise ValueError(f"it has {vector.size} numbers, and others have {width}")
        except (TypeError, ValueError) as error:
            raise InputError(f"row {row} of {name!r} is not a vector like the others: {error}") from error
    dtype = np.result_type(np.float32, *{vector.dtype for vector in vectors if vector is not None})
    null = np.full(width or 0, np.nan, dtype)
    return np.array([null if vector is None else vector for vector in vectors], dtype)


class VectorSpool(Spool):
    """Stages a column of vectors, whose width shows only at the first that is not null."""

    def __init__(self, origin: str, name: str) -> None:
        super().__init__(origin)
        self.name, self.n_rows = name, 0

    def add(self, cells: Sequence[Any]) -> None:
        block = stacked(cells, self.name, (*self.shape, None)[1], self.n_rows)
        if block.size:
            for start in range(self.shape[0], self.n_rows, 1000):
                self.append(np.full((min(1000, self.n_rows - start), block.shape[1]), np.nan))
            self.append(block.astype(np.float64))
        self.has_null_rows |= not block.size or bool(np.isnan(block[:, 0]).any())
        self.n_rows += len(cells)


def are_packed_bits(rows: np.ndarray) -> bool:
    """Tell bytes that hold eight signs each from bytes that are numbers, such as pixels or quantised vectors.

    Both use most of the 256 values. The lowest bit of a number is noise, while that of packed bits is
    as biased, and as correlated with the other columns, as the highest.
    """
    if len(rows) < 50 or np.any(rows % 1 != 0) or np.ptp(rows.astype(float)) > 255:
        return False
    values = np.unique(rows[:, :256].astype(np.int64) % 256, axis=0)  # a repeated row correlates every bit
    counts = np.bincount(values.ravel())
    if np.count_nonzero(counts) < 160 or counts.max() > 0.1 * values.size:
        return False

    def structure(*bits: int) -> float:
        """The mean square of the signs' means and products, beyond that of fair coins, in units of that."""
        signs = np.hstack([np.ones((len(values), 1)), *((values >> bit & 1) * 2.0 - 1 for bit in bits)])
        products = (signs.T @ signs)[np.triu_indices(signs.shape[1], 1)]
        return float(np.mean(products**2)) / len(values) - 1

    # For fair coins, its standard error is about 1 / columns.
    return structure(0, 1) > max(5 / values.shape[1], 0.4 * structure(6, 7))
