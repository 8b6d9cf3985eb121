"""MATLAB files. Before version 7.3, SciPy parses a variable whole, which the format limits to 2 GB."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.storage.memory import ArrayReader
from sft_dask.storage.readers.base import Opened, Request, open_file
from sft_dask.storage.readers.encoded import checked_sparse, whole_numbers
from sft_dask.storage.readers.hdf5 import Hdf5Tree, hdf5_file
from sft_dask.storage.readers.trees import Node, Tree, open_tree
from sft_dask.storage.rows import Reader


class _Variables(Tree):
    def __init__(self, url: str) -> None:
        from scipy.io import whosmat

        self.name = url
        with open_file(url) as file:
            self.nodes = {name: _node(shape, kind) for name, shape, kind in whosmat(file)}

    def node(self, path: str) -> Node | None:
        return self.nodes.get(path) if path else Node(None, None, {})

    def children(self, path: str) -> list[str]:
        return list(self.nodes)

    def array(self, path: str) -> Reader:
        from scipy.io import loadmat

        with open_file(self.name) as file:
            array = loadmat(file, variable_names=[path], spmatrix=False)[path]
        if sparse.issparse(array):
            return ArrayReader(checked_sparse(sparse.csc_array, array, None, self.name), self.name)
        if array.dtype.kind == "U":
            array = np.char.rstrip(array)  # rows of a character matrix are padded
        elif array.dtype.kind in "OV":
            if array.dtype.kind == "V" or any(np.size(cell) > 1 for cell in array.flat):
                raise InputError(f"{self.name}:{path} nests other arrays. Save each as a variable of its own")
            array = np.array([cell.item() if cell.size else "" for cell in array.flat]).reshape(array.shape)
        return ArrayReader(array.reshape(_vector_shape(array.shape)), self.name)


class _Hdf5Variables(Hdf5Tree):
    """Version 7.3 stores arrays transposed, sparse ones as groups, and text as 16-bit codes."""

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
        return Node(_vector_shape(node.shape[::-1]), node.dtype, {})

    def array(self, path: str, transposed: bool = True) -> Reader:
        found, node = self.file[path], self.node(path)
        if node is None or node.dtype is None or not node.shape:
            raise InputError(f"{self.name}:{path} is a MATLAB object. Save it as a matrix or with cellstr")
        if "MATLAB_sparse" in found.attrs:
            arrays = found["data"][:], found["ir"][:].astype(np.int64), found["jc"][:].astype(np.int64)
            return ArrayReader(checked_sparse(sparse.csc_array, arrays, node.shape, self.name), self.name)
        if node.dtype.kind == "U":
            return ArrayReader(np.array([_text(codes) for codes in found[:].T]), self.name)
        if node.dtype.kind == "O":
            return ArrayReader(np.array([_text(self.file[cell][:]) for cell in found[:].ravel()]), self.name)
        if len(node.shape) == 1:
            return ArrayReader(found[:].T.reshape(node.shape), self.name)
        return super().array(path, transposed)


def open_matlab(url: str, member: str, request: Request) -> Opened:
    return _open(_Variables(url), member, request)


def open_matlab_hdf5(url: str, member: str, request: Request) -> Opened:
    with hdf5_file(url) as file:
        return _open(_Hdf5Variables(url, file, request), member, request)


def _open(tree: Tree, member: str, request: Request) -> Opened:
    opened = open_tree(tree, member, request)
    if request.want_labels:
        return replace(opened, reader=whole_numbers(opened.reader))
    return replace(opened, labels=opened.labels and whole_numbers(opened.labels))


def _vector_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """MATLAB has no 1-D arrays, so a single row is taken as one."""
    return shape[1:] if len(shape) == 2 and shape[0] == 1 else shape


def _node(shape: tuple[int, ...], kind: str) -> Node:
    is_numeric = kind in ("double", "single", "logical", "sparse") or "int" in kind
    return Node(_vector_shape(shape), np.dtype(float if is_numeric else object), {})


def _text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip(" \0")
