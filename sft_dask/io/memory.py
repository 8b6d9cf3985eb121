"""Readers of arrays that the caller holds: NumPy, SciPy sparse and Dask."""

from typing import Any

from scipy import sparse

from sft_dask.io.rows import Reader
from sft_dask.io.stores.fingerprints import fingerprint, graph_fingerprint


class ArrayReader(Reader):
    """A NumPy or SciPy sparse array in this process."""

    def __init__(self, array: Any, origin: str | None = None) -> None:
        if sparse.issparse(array):
            array = sparse.csr_array(array)
            self.density = array.nnz / max(1, array.shape[0] * array.shape[1])
        self.array, self.origin = array, origin
        self.shape, self.dtype = array.shape, array.dtype

    def read(self, start: int, stop: int) -> Any:
        return self.array[start:stop]

    def fingerprint(self) -> str:
        return fingerprint(self.array)


class DaskReader(Reader):
    """A Dask array with known chunk sizes. Passes extend its graph and do not call `read`.

    `stores` are the Zarr arrays that it is computed from, which Dask itself neither checks nor fingerprints.
    """

    def __init__(self, array: Any, *stores: Reader) -> None:
        self.array, self.parts = array, stores
        self.shape, self.dtype = array.shape, array.dtype
        self.chunk_rows = max(1, *array.chunks[0])

    def read(self, start: int, stop: int) -> Any:
        return self.array[start:stop].compute()

    def fingerprint(self) -> str:
        graph, stores = graph_fingerprint(self.array), sorted(store.fingerprint() for store in self.parts)
        return fingerprint(graph, stores) if stores else graph
