"""The one view of every file that holds several arrays: named arrays in nested groups."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from posixpath import join
from typing import Any

import numpy as np

from sft_dask.errors import InputError, StorageError
from sft_dask.io.rows import Reader

SPARSE = ("csr_matrix", "csc_matrix")
_ENCODED_COLUMNS = ("categorical", "nullable-")


@dataclass(frozen=True)
class Node:
    """An array, or a group if `shape` is None."""

    shape: tuple[int, ...] | None = None
    dtype: np.dtype[Any] | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    dimensions: tuple[str | None, ...] = ()
    """The names of the axes, in xarray's and netCDF's files."""
    is_netcdf: bool = False

    @property
    def encoding(self) -> str:
        """What AnnData says that the node is."""
        return str(self.attrs.get("encoding-type", ""))

    @property
    def is_array(self) -> bool:
        return self.shape is not None or self.encoding.startswith((*SPARSE, *_ENCODED_COLUMNS))

    def suits(self, want_labels: bool) -> bool:
        if self.shape is None or self.dtype is None:
            return (self.encoding in SPARSE) != want_labels
        if want_labels:
            return len(self.shape) in (1, 2) and self.shape[1:] in ((), (1,)) and self.shape[0] > 1
        return len(self.shape) == 2 and self.dtype.kind in "biuf"


class Tree(ABC):
    """The root's path is "". A tree with no groups need only list its `nodes`."""

    name: str
    nodes: dict[str, Node]
    remark = ""
    """Why an array that the user expects may not be among those listed."""

    def node(self, path: str) -> Node | None:
        return self.nodes.get(path) if path else Node()

    def children(self, path: str) -> list[str]:
        return list(self.nodes)

    @abstractmethod
    def array(self, path: str) -> Reader:
        """Return the values as they are stored, after checking that they are safe to read."""

    def element(self, path: str) -> Any:
        """Return what anndata makes of a node."""
        raise InputError(f"{self.name} is not a file of AnnData")

    def address(self, path: str) -> str:
        """Spell a path as the user would have to."""
        return f"{self.name}:{path}"

    def readable(self, path: str) -> Node | None:
        """Return a node that nobody asked for, and whose faults must therefore block nothing."""
        try:
            return self.node(path)
        except (InputError, StorageError):
            return None

    def walk(self, path: str, depth: int = 0) -> Iterator[tuple[str, Node]]:
        for child in self.children(path):
            name = join(path, child)
            node = self.readable(name)
            if node is not None and node.is_array:
                yield name, node
            elif node is not None and depth < 8:  # HDF5 links can form a cycle
                yield from self.walk(name, depth + 1)

    def stored_arrays(self, path: str, depth: int = 0) -> list[Reader]:
        """Check all that lies under a node, before another library reads it."""
        node = self.node(path)
        if node is None or depth > 8:
            raise InputError(f"{self.address(path)} is absent, or nested too deeply")
        if node.shape is not None:
            return [self.array(path)]
        names = sorted(self.children(path), reverse=True)
        return [array for name in names for array in self.stored_arrays(join(path, name), depth + 1)]
