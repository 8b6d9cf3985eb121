"""What every format's writer is given: blocks of results, with their names and ids."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa

from sft_dask.errors import InputError
from sft_dask.io.options import Input
from sft_dask.io.rows import Column
from sft_dask.numerics.row_blocks import dense

Batch = dict[str, Any]
"""Arrays of the same rows, by role or column."""


@dataclass(frozen=True)
class Results:
    """Consecutive blocks of labels (1-D), features (2-D) or named columns (structured), to be read once.

    In a table with a `guess`, a row whose `status` is not "ok" gets no `label`.

    Attributes
    ----------
    n_rows : int
        The rows in all the blocks. Any other number leaves no output.
    names : sequence of str, optional
        Column names. By default "label", or 0, 1, 2 and so on.
    ids : Column, optional
        Written first, as the column `id_name`, or with a number added if a result has that name.
    dtype : dtype, optional
        The type of every block, such as `classes.dtype`. By default that of the first.
    escape_formulas : bool
        In CSV and TSV, put an apostrophe before text that a spreadsheet would evaluate.
    source : Input, optional
        What the results were computed from, for a format that holds a copy of it.
    is_mapped : bool
        The blocks are the source's rows in another space.
    vector_column : str, optional
        In a table, features are one column of this name.
    kept : KeptColumns, optional
        In a table, these columns of the source come first. One with a result's name gets a number added.
    notes : mapping, optional
        Facts of the model, for a format that has room for them.
    """

    blocks: Iterable[Any]
    n_rows: int
    names: Sequence[str] | None = None
    ids: Column | None = None
    id_name: str = "id"
    dtype: Any = None
    escape_formulas: bool = True
    source: Input | None = None
    is_mapped: bool = False
    vector_column: str | None = None
    kept: Any = None
    notes: Mapping[str, Any] | None = None

    def batches(self) -> Iterator[Batch]:
        """Yield arrays by role or column. The first is made at once, so a bad input starts no output."""
        batches = self._batches()
        return chain([next(batches)], batches)

    def tables(self) -> Iterator[Any]:
        """Yield each block as an Arrow table."""
        return map(self.table, self.batches())

    def _batches(self) -> Iterator[Batch]:
        start = 0
        for block in self.blocks:
            stop = start + block.shape[0]
            if stop > start:
                block = block if self.dtype is None else block.astype(self.dtype, copy=False)
                block = np.array(block.tolist()) if block.dtype.kind in "OT" else block
                batch = {} if self.ids is None else {"ids": self.ids.read(start, stop)}
                columns = {name: np.ascontiguousarray(block[name]) for name in block.dtype.names or ()}
                yield batch | (columns or {"labels" if block.ndim == 1 else "features": block})
            start = stop
        if start != self.n_rows or not start:
            raise InputError(f"out: expected {self.n_rows} rows to write, but got {start}")

    def table(self, batch: Batch) -> Any:
        ids, names, columns = batch.pop("ids", None), [], []
        for name, values in batch.items():
            if name == "features" and self.vector_column:
                names.append(self.vector_column)
                columns.append(pa.FixedSizeListArray.from_arrays(dense(values).ravel(), values.shape[1]))
            elif name == "features" and values.ndim == 2:
                names += map(str, range(values.shape[1]) if self.names is None else self.names)
                columns += list(np.ascontiguousarray(dense(values).T))
            else:
                title = str((self.names or ["label"])[0]) if list(batch) == ["labels"] else name
                unsure = batch["status"] != "ok" if name == "label" and "guess" in batch else None
                names.append(unused_name(title, names))
                columns.append(pa.array(values, mask=unsure))
        if ids is not None:
            columns, names = [ids, *columns], [unused_name(self.id_name, names), *names]
        if self.kept is not None:
            kept = self.kept.take(len(columns[0]))
            columns = [*kept.columns, *columns]
            names = [*(unused_name(name, names) for name in kept.column_names), *names]
        return pa.table(columns, names=names)


def unused_name(name: str, taken: Container[str]) -> str:
    return name if name not in taken else next(key for n in count(2) if (key := f"{name}_{n}") not in taken)
