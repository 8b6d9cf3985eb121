"""Choose an array in a file that holds several, and follow the conventions of xarray and AnnData."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError, PathError
from sft_dask.storage.memory import ArrayReader
from sft_dask.storage.options import IfPresent
from sft_dask.storage.readers.base import Opened, Request, some
from sft_dask.storage.readers.encoded import Categorical, Csr, Nullable, checked_sparse, unpacked
from sft_dask.storage.rows import Column, Reader

_SPARSE = ("csr_matrix", "csc_matrix")
_NULLABLE = ("nullable-integer", "nullable-boolean", "nullable-string-array")


@dataclass(frozen=True)
class Node:
    """An array, or a group if `shape` is None."""

    shape: tuple[int, ...] | None
    dtype: np.dtype[Any] | None
    attrs: dict[str, Any]

    @property
    def encoding(self) -> str:
        return str(self.attrs.get("encoding-type", ""))

    @property
    def is_array(self) -> bool:
        return self.shape is not None or self.encoding in (*_SPARSE, *_NULLABLE, "categorical")

    def suits(self, want_labels: bool) -> bool:
        if self.shape is None or self.dtype is None:
            return (self.encoding in _SPARSE) != want_labels
        if want_labels:
            return len(self.shape) in (1, 2) and self.shape[1:] in ((), (1,)) and self.shape[0] > 1
        return len(self.shape) == 2 and self.dtype.kind in "biuf"


class Tree(ABC):
    """Named arrays in nested groups. The root's path is ""."""

    name: str

    @abstractmethod
    def node(self, path: str) -> Node | None: ...

    @abstractmethod
    def children(self, path: str) -> list[str]: ...

    @abstractmethod
    def array(self, path: str) -> Reader: ...


def open_tree(tree: Tree, path: str, request: Request) -> Opened:
    node = tree.node(path)
    if node is None:
        known = [name for name, _ in _walk(tree, "")] if tree.node("") else []
        raise PathError(f"{tree.name} has no array {path!r}" + (f". It has {some(known)}" if known else ""))
    request.with_options(label_column=None, id_column=None).refuse_columns("an array")
    group = posixpath.dirname(path) if node.is_array else path
    parent = tree.node(group)
    # A table that this package wrote says which array is which.
    roles = {} if parent is None else parent.attrs.get("sft_dask_table", {})
    labels = _beside(tree, group, request, "label_column", roles.get("labels"))
    ids = _beside(tree, group, request, "id_column", roles.get("ids"))
    if not node.is_array:
        if request.want_labels:
            path = labels or _choose(tree, path, request, ids)
        else:
            main = "X" if node.encoding == "anndata" else roles.get("features")
            path = posixpath.join(path, main) if main and tree.node(posixpath.join(path, main)) else ""
            path = path or _choose(tree, group, request, ids)
    reader = decode(tree, path)

    def beside(found: str | None, option: str) -> Reader | None:
        other = decode(tree, found) if found else None
        # A group may hold inputs of several lengths, and a shared flag applies only where it fits.
        optional = isinstance(getattr(request.options, option), IfPresent)
        return None if other and optional and other.shape[:1] != reader.shape[:1] else other

    id_reader = beside(ids, "id_column")
    if request.want_labels:
        return Opened(reader, ids=id_reader)
    names = _feature_names(tree, path) if len(reader.shape) == 2 else None
    if names is not None and len(names) != reader.shape[1]:
        raise InputError(f"{tree.name} has {len(names)} feature names for {reader.shape[1]} columns")
    return Opened(reader, names, beside(labels, "label_column"), id_reader)


def decode(tree: Tree, path: str) -> Reader:
    """Return the values that an array, or a group that encodes one, stands for."""
    node = tree.node(path)
    if node is None or not node.is_array:
        raise InputError(f"{tree.name} has no array {path!r}")
    if node.shape is not None:
        return unpacked(tree.array(path), node.attrs)

    def part(name: str) -> Reader:
        return decode(tree, posixpath.join(path, name))

    if node.encoding == "categorical":
        return Categorical(part("codes"), part("categories"))
    if node.encoding in _NULLABLE:
        return Nullable(part("values"), part("mask"))
    shape = tuple(int(size) for size in node.attrs["shape"])
    parts = part("data"), part("indices"), part("indptr")
    if node.encoding == "csr_matrix":
        return Csr(*parts, shape=shape, name=tree.name)
    whole = tuple(reader.read(0, reader.shape[0]) for reader in parts)
    return ArrayReader(checked_sparse(sparse.csc_array, whole, shape, tree.name), tree.name)


def _walk(tree: Tree, path: str, depth: int = 0) -> Iterator[tuple[str, Node]]:
    for child in tree.children(path):
        name = posixpath.join(path, child)
        node = tree.node(name)
        if node is not None and node.is_array:
            yield name, node
        elif node is not None and depth < 8:  # HDF5 links can form a cycle
            yield from _walk(tree, name, depth + 1)


def _choose(tree: Tree, path: str, request: Request, ids: str | None) -> str:
    arrays = {name: node for name, node in _walk(tree, path) if name != ids}
    suitable = [name for name, node in arrays.items() if node.suits(request.want_labels)]
    if request.want_labels:
        suitable = [name for name in suitable if not _names_an_axis(name, arrays[name])]
    else:
        suitable = [name for name in suitable if 1 not in (arrays[name].shape or ())] or suitable
    if len(suitable) == 1 or len(arrays) == 1:
        return (suitable or list(arrays))[0]
    what = "labels" if request.want_labels else "features"
    if suitable:
        raise InputError(
            f"{tree.name} has several arrays that could be the {what}: {some(suitable, 20)}. "
            f"Name one, as in {tree.name}:{suitable[0]}"
        )
    found = some(f"{name} {node.shape or ''}".strip() for name, node in arrays.items())
    raise InputError(f"{tree.name} has no array that could be the {what}. It holds {found or 'none'}")


def _names_an_axis(path: str, node: Node) -> bool:
    name = posixpath.basename(path)
    return name == "_index" or list(node.attrs.get("_ARRAY_DIMENSIONS", ())) == [name]


def _beside(tree: Tree, group: str, request: Request, option: str, default: str | None) -> str | None:
    """Find the array that a label or id column names: in the same group, or in AnnData's `obs`."""
    wanted = getattr(request.options, option)
    if wanted is not None:
        obs = posixpath.join(group, "obs")
        candidates = [posixpath.join(group, str(wanted)), f"{obs}/{wanted}", f"obs/{wanted}"]
        if wanted == "index" and (frame := tree.node(obs)):
            candidates.append(f"{obs}/{frame.attrs.get('_index')}")
        root = tree.node(group)
        for candidate in candidates if root and not root.is_array else ():
            if (node := tree.node(candidate)) and node.is_array:
                return candidate
        if default is None and not isinstance(wanted, IfPresent):
            raise InputError(f"{option} is {wanted!r}, but {tree.name} has no array of that name")
    return None if default is None else posixpath.join(group, default)


def _feature_names(tree: Tree, path: str) -> tuple[str, ...] | None:
    node, group = tree.node(path), posixpath.dirname(path)
    attrs = node.attrs if node else {}
    if attrs.get("feature_names") is not None:
        return tuple(map(str, attrs["feature_names"]))
    dimensions = attrs.get("_ARRAY_DIMENSIONS", ())
    if path and len(dimensions) == 2 and dimensions[1]:
        source = posixpath.join(group, dimensions[1])
    elif posixpath.basename(path) == "X" and (var := tree.node(posixpath.join(group, "var"))):
        source = posixpath.join(group, "var", str(var.attrs.get("_index")))
    else:
        return None
    axis = tree.node(source)
    if axis is None or not axis.is_array or (axis.dtype is not None and axis.dtype.kind not in "OUST"):
        return None
    reader = decode(tree, source)
    return given_names(Column("the feature names", reader).read(0, reader.shape[0]).tolist())


def given_names(names: list[Any]) -> tuple[str, ...] | None:
    """Return column names, unless they only count the columns, as pandas and AnnData do by default."""
    text = tuple(map(str, names))
    return None if text == tuple(map(str, range(len(text)))) else text
