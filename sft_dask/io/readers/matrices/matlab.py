"""MATLAB files. Before version 7.3, SciPy parses a variable whole, which the format limits to 2 GB."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import Opened, Request, open_file
from sft_dask.io.readers.choosing import open_tree
from sft_dask.io.readers.encoded import checked_sparse, whole_numbers
from sft_dask.io.readers.hdf5 import Hdf5Tree, hdf5_file
from sft_dask.io.readers.trees import Node, Tree
from sft_dask.io.rows import Reader

_PLAIN_VARIABLES = "Save numbers as a matrix, and text with cellstr, each as a variable of its own"


class _Variables(Tree):
    def __init__(self, url: str) -> None:
        from scipy.io import matlab

        self.name, self.nodes = url, {}
        with open_file(url) as file:
            try:
                listed = matlab.whosmat(file)
            except TypeError:  # SciPy cannot list an object, such as a string or a table
                self.remark = f". It also has objects, which only MATLAB can read. {_PLAIN_VARIABLES}"
                listed = []
                for _, variable in matlab.varmats_from_mat(file):
                    with suppress(TypeError):
                        listed += matlab.whosmat(variable)
        for name, shape, kind in (entry for entry in listed if entry[0] != "__function_workspace__"):
            is_numeric = kind in ("double", "single", "logical", "sparse") or "int" in kind
            self.nodes[name] = Node(_vector_shape(shape), np.dtype(float if is_numeric else object))

    def array(self, path: str) -> Reader:
        from scipy.io import loadmat

        with open_file(self.name) as file:
            array = loadmat(file, variable_names=[path], spmatrix=False)[path]
        if sparse.issparse(array):
            return ArrayReader(checked_sparse(sparse.csc_array, array, None, self.name), self.name)
        if array.dtype.kind == "U":
            array = np.char.rstrip(array)  # rows of a character matrix are padded
        elif array.dtype.kind in "OV":
            array = _from_cells(list(array.flat), self.address(path)).reshape(array.shape)
        return ArrayReader(array.reshape(_vector_shape(array.shape)), self.name)


class _Hdf5Variables(Hdf5Tree):
    """Version 7.3 stores arrays transposed, sparse ones as groups, and text as 16-bit codes."""

    def node(self, path: str) -> Node | None:
        node = super().node(path)
        if node is None or (node.shape is None and "MATLAB_sparse" not in node.attrs):
            return node
        if node.shape is None:
            return Node((int(node.attrs["MATLAB_sparse"]), len(self.file[path]["jc"]) - 1), np.dtype(float))
        if node.attrs.get("MATLAB_object_decode") or node.attrs.get("MATLAB_empty"):
            return Node((), np.dtype(object))
        if node.attrs.get("MATLAB_class") == "char":
            return Node(node.shape[-1:], np.dtype(str))
        return Node(_vector_shape(node.shape[::-1]), node.dtype)

    def array(self, path: str, transposed: bool = True) -> Reader:
        found, node = self.file[path], self.node(path)
        if node is None or node.dtype is None or not node.shape:
            raise InputError(f"{self.address(path)} is empty, or a MATLAB object. {_PLAIN_VARIABLES}")
        if "MATLAB_sparse" in found.attrs:
            data, rows, starts = (np.asarray(found.get(name, ())) for name in ("data", "ir", "jc"))
            arrays = data, rows.astype(np.int64), starts.astype(np.int64)
            return ArrayReader(checked_sparse(sparse.csc_array, arrays, node.shape, self.name), self.name)
        if node.dtype.names:
            raise InputError(f"{self.address(path)} holds complex numbers. Complex data not supported")
        if node.dtype.kind in "UO" or (len(node.shape) == 1 < found.ndim and found.shape[0] > 1):
            return ArrayReader(self._values(found).reshape(node.shape), self.name)
        return super().array(path, transposed)

    def _values(self, found: Any, is_cell: bool = False) -> np.ndarray:
        kind = found.attrs.get("MATLAB_class")
        if found.attrs.get("MATLAB_empty"):
            return np.empty(0)
        is_nested = not hasattr(found, "shape") or (is_cell and found.dtype == object)
        if is_nested or found.attrs.get("MATLAB_object_decode"):
            raise InputError(f"{self.name} has a cell that nests other arrays. {_PLAIN_VARIABLES}")
        values = found[...].T
        if kind in (b"char", "char"):
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le").rstrip(" \0") for row in values])
        if values.dtype == object:
            return _from_cells([self._values(self.file[cell], True) for cell in values.flat], self.name)
        return values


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


def _from_cells(cells: list[Any], name: str) -> np.ndarray:
    """Return the one value in each cell. An empty cell is a missing value."""
    are_plain = (isinstance(cell, np.ndarray) and cell.dtype.kind in "biufU" for cell in cells)
    if not all(are_plain) or any(cell.size > 1 for cell in cells):
        raise InputError(f"{name} nests other arrays. {_PLAIN_VARIABLES}")
    values = [cell.item() if cell.size else None for cell in cells]
    gap = "" if any(isinstance(value, str) for value in values) else np.nan
    return np.array([gap if value is None else value for value in values])
