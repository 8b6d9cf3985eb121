"""MATLAB files before version 7.3. SciPy parses a variable whole, which the format limits to 2 GB."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.storage.readers.base import Opened, Request, open_file
from sft_dask.storage.readers.encoded import checked_sparse, whole_numbers
from sft_dask.storage.readers.spool import held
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

        with open_file(self.name) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*spmatrix", DeprecationWarning)  # either sparse type will do
            array = loadmat(file, variable_names=[path])[path]
        if sparse.issparse(array):
            return held(self.name, checked_sparse(sparse.csc_array, array, None, self.name))
        if array.dtype.kind == "U":
            array = np.char.rstrip(array)  # rows of a character matrix are padded
        elif array.dtype.kind in "OV":
            if array.dtype.kind == "V" or any(np.size(cell) > 1 for cell in array.flat):
                raise InputError(f"{self.name}:{path} nests other arrays. Save each as a variable of its own")
            array = np.array([cell.item() if cell.size else "" for cell in array.flat]).reshape(array.shape)
        return held(self.name, as_vector(array))


def open_matlab(url: str, member: str, request: Request) -> Opened:
    return with_whole_labels(open_tree(_Variables(url), member, request), request)


def as_vector(array: Any) -> Any:
    """MATLAB has no 1-D arrays, so a single row is taken as one."""
    return array[0] if array.ndim == 2 and len(array) == 1 else array


def with_whole_labels(opened: Opened, request: Request) -> Opened:
    if request.want_labels:
        return replace(opened, reader=whole_numbers(opened.reader))
    return replace(opened, labels=opened.labels and whole_numbers(opened.labels))


def _node(shape: tuple[int, ...], kind: str) -> Node:
    is_numeric = kind in ("double", "single", "logical", "sparse") or "int" in kind
    shape = (math.prod(shape),) if len(shape) == 2 and shape[0] == 1 else shape
    return Node(shape, np.dtype(float if is_numeric else object), {})
