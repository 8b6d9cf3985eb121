"""HDF5, and with it netCDF 4, AnnData's .h5ad and MATLAB 7.3."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError, import_extra
from sft_dask.storage.locations import is_local
from sft_dask.storage.readers.base import MAX_BYTES, FileReader, Opened, Request, open_file, reading
from sft_dask.storage.readers.encoded import checked_sparse
from sft_dask.storage.readers.matlab import as_vector, with_whole_labels
from sft_dask.storage.readers.spool import held
from sft_dask.storage.readers.trees import Node, Tree, open_tree
from sft_dask.storage.rows import Reader


@contextmanager
def _opened(url: str) -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5")
    with (
        reading(url),
        nullcontext(url) if is_local(url) else open_file(url) as source,
        h5py.File(source) as file,
    ):
        yield file


class Hdf5Reader(FileReader):
    def __init__(self, url: str, dataset: Any, transposed: bool) -> None:
        super().__init__(url, dataset.name)
        self.path, self.transposed = dataset.name, transposed
        self.shape, self.dtype = dataset.shape[:: -1 if transposed else 1], dataset.dtype
        if dataset.chunks:
            self.chunk_rows = max(1, min(self.shape[0], dataset.chunks[-1 if transposed else 0]))

    def read(self, start: int, stop: int) -> Any:
        with _opened(self.origin) as file:
            dataset = file[self.path]
            dataset = dataset.asstr("utf-8") if self.dtype.kind == "O" else dataset
            return dataset[..., start:stop].T if self.transposed else dataset[start:stop]


class _Hdf5Tree(Tree):
    def __init__(self, url: str, file: Any, request: Request) -> None:
        self.name, self.file, self.request = url, file, request

    def node(self, path: str) -> Node | None:
        found = self.file.get(path or "/")
        if found is None:
            return None
        attrs = {}
        for key in found.attrs:
            with suppress(OSError, TypeError):  # an attribute of a type that NumPy lacks is not one we need
                attrs[key] = _plain(found.attrs[key])
        if hasattr(found, "shape"):
            return Node(found.shape or (), found.dtype, attrs)
        if "pandas_type" in attrs:
            raise InputError(f"{self.name} is a pandas HDFStore, which holds pickles. Save it as Parquet")
        return Node(None, None, attrs)

    def children(self, path: str) -> list[str]:
        return [name for name in self.file[path or "/"] if not name.startswith("#")]

    def array(self, path: str, transposed: bool = False) -> Reader:
        dataset, name = self.file[path], f"{self.name}:{path}"
        if dataset.shape is None or math.prod(dataset.shape) > MAX_BYTES:
            raise InputError(f"{name} claims the shape {dataset.shape}, which cannot be true")
        if dataset.external or dataset.is_virtual:
            # HDF5 reads an absent source as fill values, and a source may be any file of the user's.
            raise InputError(f"{name} keeps its values in other files. Copy it into one file with h5repack")
        if dataset.chunks:
            n_chunks = math.prod(
                -(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True)
            )
            n_absent = n_chunks - dataset.id.get_num_chunks()
        else:
            n_chunks, n_absent = 1, int(dataset.size > 0 and dataset.id.get_storage_size() == 0)
        if n_absent > 0:
            problem = f"{n_absent} of the {n_chunks} chunks of {name} are absent"
            self.request.absent_chunks(problem, n_absent / n_chunks, dataset.shape, dataset.fillvalue)
        return Hdf5Reader(self.name, dataset, transposed)


class _MatlabTree(_Hdf5Tree):
    """MATLAB stores arrays transposed, sparse ones as groups, and text as 16-bit codes."""

    def node(self, path: str) -> Node | None:
        node = super().node(path)
        if node is None or (node.shape is None and "MATLAB_sparse" not in node.attrs):
            return node
        if node.shape is None:
            return Node(
                (int(node.attrs["MATLAB_sparse"]), len(self.file[path]["jc"]) - 1), np.dtype(float), {}
            )
        if node.attrs.get("MATLAB_class") == "char":
            return Node(node.shape[-1:], np.dtype(str), {})
        if node.attrs.get("MATLAB_object_decode"):
            return Node((), np.dtype(object), {})
        shape = node.shape[::-1]
        return Node((math.prod(shape),) if len(shape) == 2 and shape[0] == 1 else shape, node.dtype, {})

    def array(self, path: str, transposed: bool = True) -> Reader:
        found, node = self.file[path], self.node(path)
        if node is None or node.dtype is None or not node.shape:
            raise InputError(f"{self.name}:{path} is a MATLAB object. Save it as a matrix or with cellstr")
        if "MATLAB_sparse" in found.attrs:
            arrays = found["data"][:], found["ir"][:].astype(np.int64), found["jc"][:].astype(np.int64)
            return held(self.name, checked_sparse(sparse.csc_array, arrays, node.shape, self.name))
        if node.dtype.kind == "U":
            return held(self.name, np.array([_text(codes) for codes in found[:].T]))
        if node.dtype.kind == "O":
            return held(self.name, np.array([_text(self.file[cell][:]) for cell in found[:].ravel()]))
        if len(node.shape) == 1:
            return held(self.name, as_vector(found[:].T))
        return super().array(path, transposed)


def open_hdf5(url: str, member: str, request: Request, matlab: bool) -> Opened:
    with _opened(url) as file:
        opened = open_tree((_MatlabTree if matlab else _Hdf5Tree)(url, file, request), member, request)
    return with_whole_labels(opened, request) if matlab else opened


def _text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip(" \0")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind == "S":
        return np.char.decode(value, "utf-8")
    return value.decode(errors="replace") if isinstance(value, bytes) else value
