"""HDF5, and with it netCDF 4 and AnnData's .h5ad."""

import gc
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from sft_dask.errors import InputError, import_extra
from sft_dask.io.readers.base import MAX_BYTES, FileReader, Request, open_file, reading
from sft_dask.io.readers.trees import Node, Tree
from sft_dask.io.rows import Reader
from sft_dask.io.stores.locations import is_local
from sft_dask.silencing import ignoring

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_ONE_AT_A_TIME = threading.RLock()  # which costs nothing, as h5py's own lock lets in one thread


@contextmanager
def _remote(url: str) -> Iterator[Any]:
    """h5py holds its lock while fsspec's thread fetches. Collecting garbage there would wait for ever."""
    with _ONE_AT_A_TIME, open_file(url) as file:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield file
        finally:
            if was_enabled:
                gc.enable()


@contextmanager
def hdf5_file(url: str) -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5")
    with nullcontext(url) if is_local(url) else _remote(url) as source, h5py.File(source) as file:
        yield file


class Hdf5Reader(FileReader):
    def __init__(self, url: str, dataset: Any, transposed: bool) -> None:
        super().__init__(url, dataset.name)
        self.path, self.transposed = dataset.name, transposed
        self.shape, self.dtype = dataset.shape[:: -1 if transposed else 1], dataset.dtype
        if dataset.chunks:
            self.chunk_rows = max(1, min(self.shape[0], dataset.chunks[-1 if transposed else 0]))

    def read(self, start: int, stop: int) -> Any:
        with reading(self.origin), hdf5_file(self.origin) as file:
            dataset = file[self.path]
            dataset = dataset.asstr("utf-8") if self.dtype.kind == "O" else dataset
            return dataset[..., start:stop].T if self.transposed else dataset[start:stop]


class Hdf5Tree(Tree):
    def __init__(self, url: str, file: Any, request: Request) -> None:
        self.name, self.file, self.request = url, file, request

    def node(self, path: str) -> Node | None:
        with reading(self.address(path)):
            found = self.file.get(path or "/")
            if found is None or not (hasattr(found, "shape") or hasattr(found, "keys")):  # a named type
                return None
            if found.id.fileno != self.file.id.fileno:
                raise InputError(
                    f"{self.address(path)} is a link into another file. Name that one: "
                    f"{found.file.filename}:{found.name}"
                )
            attrs = {}
            for key in found.attrs:
                with suppress(OSError, TypeError):  # of a type that NumPy lacks, so not one that we need
                    attrs[key] = _plain(found.attrs[key])
            if hasattr(found, "shape"):
                return self._dataset_node(found, attrs)
        if "pandas_type" in attrs:
            raise InputError(f"{self.name} is a pandas HDFStore, which holds pickles. Save it as Parquet")
        return Node(attrs=attrs)

    def _dataset_node(self, dataset: Any, attrs: dict[str, Any]) -> Node | None:
        if str(attrs.get("NAME")).startswith(_BARE_DIMENSION):
            return None
        scales = [dataset] if dataset.is_scale else [axis[0] if len(axis) else None for axis in dataset.dims]
        names = tuple(None if scale is None else scale.name.rpartition("/")[2] for scale in scales)
        is_netcdf = "_NCProperties" in self.file.attrs or any("_Netcdf4Dimid" in s.attrs for s in scales if s)
        return Node(dataset.shape or (), dataset.dtype, attrs, names if any(names) else (), is_netcdf)

    def element(self, path: str) -> Any:
        anndata, found = import_extra("anndata", "anndata"), self.file[path or "/"]
        with reading(self.address(path)), ignoring(anndata.OldFormatWarning):
            if path:
                return anndata.io.read_elem(found)
            with open_file(self.name) as file:
                return anndata.read_h5ad(file)

    def children(self, path: str) -> list[str]:
        return [name for name in self.file[path or "/"] if not name.startswith("#")]

    def array(self, path: str, transposed: bool = False) -> Reader:
        self.node(path)  # which refuses a link into another file
        dataset, name = self.file[path], self.address(path)
        if dataset.shape is None or math.prod(dataset.shape) > MAX_BYTES:
            raise InputError(f"{name} claims the shape {dataset.shape}, which cannot be true")
        if dataset.external or dataset.is_virtual:
            # HDF5 reads an absent source as fill values, and a source may be any file of the user's.
            raise InputError(f"{name} keeps its values in other files. Copy it into one file with h5repack")
        if dataset.chunks:
            n_chunks = math.prod(map(math.ceil, np.divide(dataset.shape, dataset.chunks)))
            n_absent = n_chunks - dataset.id.get_num_chunks()
        else:
            n_chunks, n_absent = 1, int(dataset.size > 0 and dataset.id.get_storage_size() == 0)
        if n_absent > 0:
            problem = f"{n_absent} of the {n_chunks} chunks of {name} are absent"
            stored = (dataset.id.get_chunk_info(at).chunk_offset for at in range(min(3, n_chunks - n_absent)))
            present = (dataset[tuple(map(slice, at, np.add(at, dataset.chunks)))] for at in stored)
            self.request.absent_chunks(problem, n_absent / n_chunks, dataset, dataset.fillvalue, present)
        return Hdf5Reader(self.name, dataset, transposed)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind == "S":
        return np.char.decode(value, "utf-8")
    return value.decode(errors="replace") if isinstance(value, bytes) else value
