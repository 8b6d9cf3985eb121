"""An index during a backfill: each document has an old vector, and the finished ones have a new vector."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.io.ids import comparable_ids
from sft_dask.io.inputs import open_rows
from sft_dask.io.readers.base import Derived, some
from sft_dask.io.readers.taken import take_rows
from sft_dask.io.rows import Reader, Rows
from sft_dask.mapping.recall import unit_rows
from sft_dask.numerics.linalg import row_squares
from sft_dask.numerics.row_blocks import Block, dense


class _Masked(Derived):
    """Reads as NaN where `mask` is false."""

    def __init__(self, source: Reader, mask: np.ndarray) -> None:
        super().__init__(source, settings=np.packbits(mask))
        self.dtype, self.density = np.result_type(source.dtype, np.float32), None

    def read(self, start: int, stop: int) -> Any:
        bits = np.unpackbits(np.asarray(self.settings)[start // 8 : stop // 8 + 1])
        block = dense(self.parts[0].read(start, stop)).astype(self.dtype)
        block[bits[start % 8 :][: len(block)] == 0] = np.nan
        return block


@dataclass(frozen=True)
class Backfill:
    """Row i of `old` and of `new` is the same text. A row of `new` is NaN until it is made."""

    old: Rows
    new: Rows

    @classmethod
    def open(cls, old: Any, new: Any, names: tuple[str, str] = ("old", "new")) -> Backfill:
        """Line `new` up with `old`. If both have ids, `new` needs only the rows that are finished."""
        old, new = open_rows(old, names[0]), replace(open_rows(new, names[1]), allow_missing=True)
        ids = comparable_ids(old, new)
        if ids is None and old.n_rows != new.n_rows:
            raise InputError(
                f"{old.name} has {old.n_rows:,} rows, but {new.name} has {new.n_rows:,}. Give both the same "
                "rows, with null or NaN for a vector that is not yet made, or name an id column in both"
            )
        if ids is None or ids[0].equals(ids[1]):
            return cls(old, new)
        if len(strays := ids[1][ids[1].duplicated() | ~ids[1].isin(ids[0])]):
            raise InputError(f"{new.name} has ids that repeat, or that {old.name} lacks: {some(strays[:3])}")
        places = ids[1].get_indexer(ids[0])
        return cls(old, take_rows(new.bare(), places.clip(0), new.name)).keeping(places >= 0)

    def keeping(self, mask: np.ndarray) -> Backfill:
        """Return the backfill as it would be if only the rows of `mask` could be finished."""
        return replace(self, new=replace(self.new, reader=_Masked(self.new.reader, mask)))


def ids_of(rows: Rows) -> pd.Index:
    """Return the ids that the table has, or else the positions."""
    column = rows.ids or rows.held_ids
    return pd.Index(column.read(0, rows.n_rows)) if column else pd.RangeIndex(rows.n_rows)


def as_searched(block: Block, metric: str) -> np.ndarray:
    """Return float32 rows whose dot products are the scores of `metric`."""
    rows = np.asarray(dense(block), np.float32)
    return unit_rows(rows) if metric == "cosine" else rows


def are_made(new: np.ndarray, start: int = 0) -> np.ndarray:
    """Say which vectors exist. Stores that allow no null hold zeros in their place."""
    made = row_squares(new) > 0
    gaps = np.isnan(new[~made])
    if (broken := gaps.any(axis=1) & ~gaps.all(axis=1)).any():
        row = start + np.flatnonzero(~made)[broken][0]
        raise InputError(f"the new vector in row {row} (counting from 0) is NaN in some columns only")
    return made
