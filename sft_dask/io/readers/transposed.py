"""Arrays that keep one sample in each column."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.io.memory import ArrayReader, DaskReader
from sft_dask.io.readers.base import Derived, Opened, names_in, ranges
from sft_dask.io.readers.spool import Spool
from sft_dask.io.rows import Reader

_STAGING = threading.RLock()


class Transposed(Derived):
    """Stages each block of the source turned round, so that a range of rows is one run from each."""

    def __init__(self, source: Reader) -> None:
        super().__init__(source)
        self.shape, self.chunk_rows, self.url = source.shape[::-1], 1, None
        self._spool: Spool | None = None

    def read(self, start: int, stop: int) -> Any:
        with _STAGING:
            spool = self._spool = self._spool or self._stage()
        n_rows, blocks = self.shape[0], []
        for number, (low, high) in enumerate(ranges(self.parts[0])):
            block = spool.read(number * n_rows + start, number * n_rows + min(stop, n_rows))
            blocks.append(block[:, : high - low])
        return np.hstack(blocks) if self.density is None else sparse.hstack(blocks, format="csr")

    def _stage(self) -> Spool:
        spool = Spool(self.origin or "the columns")
        for span in ranges(self.parts[0]):
            block = self.parts[0].read(*span).T
            spool.append(sparse.csr_array(block) if sparse.issparse(block) else np.asarray(block))
        return spool

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_spool": None}


def transposed(opened: Opened) -> Opened:
    """Swap rows with columns, and so the ids that the data holds with its feature names."""
    source = opened.reader
    if len(source.shape) != 2:
        return opened
    reader: Reader = Transposed(source)
    if isinstance(source, ArrayReader):
        reader = ArrayReader(source.array.T, source.origin)
    elif type(source) is DaskReader and source.density is None:
        reader = DaskReader(source.array.T)
    names = None if opened.held_ids is None else names_in(opened.held_ids)
    if opened.ids or opened.feature_names is None:
        return Opened(reader, names, opened.labels, opened.ids, batches=opened.batches)
    ids = ArrayReader(np.array(opened.feature_names, object))
    return Opened(reader, names, opened.labels, ids, held_ids=ids, batches=opened.batches)
