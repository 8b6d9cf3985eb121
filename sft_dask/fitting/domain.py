"""A fitted feature space, and how new rows of it are opened and mapped."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_dask.core.moments import Moments
from sft_dask.errors import InputError
from sft_dask.fitting.preparation import Preparation, open_for
from sft_dask.parallel.passes import lazy_parts, stream
from sft_dask.storage.matching import match_features
from sft_dask.storage.memory import DaskReader
from sft_dask.storage.readers.zarr_arrays import ZarrReader
from sft_dask.storage.rows import Block, Rows


@dataclass(frozen=True)
class Domain:
    width: int
    feature_names: tuple[str, ...] | None
    preparation: Preparation
    prepared_names: tuple[str, ...] | None

    def open(self, data: Any, name: str, owner: str, other: Domain, side: str) -> Rows:
        """Open new rows of this domain, in the fitted order of features, prepared."""
        if isinstance(data, Moments):
            raise InputError(f"{name} must be rows, not moments")
        rows = open_for(self.preparation, data, name)
        try:
            return self.preparation.apply(match_features(rows, self.feature_names, self.width, owner))
        except InputError as error:
            names = rows.feature_names and other.feature_names
            if rows.n_columns == other.width != self.width and (not names or rows.feature_names == names):
                raise InputError(f"{error}. That is the other domain's width: give {side} rows") from error
            raise


@dataclass(frozen=True)
class RowMap:
    """A function of blocks, with the shape and type of one row of its result."""

    function: Callable[[Block], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stage: str
    work_bytes: int = 0  # what a row takes on the way, if more than its result

    @property
    def row_bytes(self) -> int:
        return max(self.dtype.itemsize * int(np.prod(self.shape)), self.work_bytes, 1)

    def blocks(self, rows: Rows) -> Any:
        return stream(rows, self.function, self.stage, self.row_bytes)

    def __call__(self, rows: Rows) -> Any:
        """Return a lazy Dask array for Dask or Zarr input, and otherwise a NumPy array."""
        if not _is_lazy(rows.reader):
            return np.concatenate(list(self.blocks(rows)))
        import dask.array as da

        parts, edges = lazy_parts(rows, self.function, self.row_bytes)
        sizes = np.diff(edges).tolist()
        pieces = zip(parts, sizes, strict=True)
        return da.concatenate(
            [da.from_delayed(part, (size, *self.shape), self.dtype) for part, size in pieces]
        )


def _is_lazy(reader: Any) -> bool:
    return isinstance(reader, DaskReader | ZarrReader) or any(map(_is_lazy, getattr(reader, "parts", ())))
