"""AnnData and MuData. Matrices are streamed, and anndata says what everything else means."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from posixpath import dirname, join

import numpy as np
import pandas as pd
from scipy import sparse

from sft_dask.errors import DataWarning, InputError, StorageError
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import names_in, read_whole
from sft_dask.io.readers.encoded import Csr, checked_sparse
from sft_dask.io.readers.frames import series_values
from sft_dask.io.readers.trees import SPARSE, Node, Tree
from sft_dask.io.rows import FeatureTable, Reader
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.silencing import ignoring

_ROWS_ARE_CELLS = ("X", "layers", "obs", "obsm", "obsp", "raw")
_TYPES = ("feature_types", "feature_type", "modality")
_ALIASES = (
    *("gene_ids", "gene_id", "ensembl_id", "ensembl_ids", "feature_name"),
    *("gene_symbols", "gene_symbol", "gene_name", "symbol", "feature_id"),
)


@dataclass(frozen=True)
class Annotations:
    """The tables `obs` and `var` of the AnnData or MuData in `group`."""

    tree: Tree
    group: str

    @classmethod
    def around(cls, tree: Tree, path: str) -> Annotations | None:
        """Return those of the nearest group at or above `path`."""
        node = tree.readable(path)
        if node and not node.is_array:
            is_declared = node.encoding in ("anndata", "MuData")
            if is_declared or all(tree.readable(join(path, name)) for name in ("obs", "var")):
                return cls(tree, path)
        return cls.around(tree, dirname(path)) if path else None

    @property
    def is_before_07(self) -> bool:
        """anndata 0.6 kept each table as one array of records."""
        node = self.tree.readable(join(self.group, "obs"))
        return bool(node and node.dtype and node.dtype.names)

    def part(self, path: str) -> str:
        return path.removeprefix(self.group).strip("/")

    def row_names(self, path: str) -> str | None:
        part = self.part(path)
        of_cells = part.split("/")[0] in ("", *_ROWS_ARE_CELLS) and not part.startswith("raw/var")
        return self._index("obs") if of_cells else None

    def column_names(self, path: str) -> str | None:
        part = self.part(path)
        if part == "X" or part.startswith("layers/"):
            return self._index("var")
        return self._index("raw/var") if part == "raw/X" else None

    def described(self, path: str, decode: Callable[[Tree, str, bool], Reader]) -> FeatureTable | None:
        """Return what `var` says of the columns of the matrix at `path`, if they are its features."""
        if (index := self.column_names(path)) is None:
            return None
        stored = {name.lower(): join(dirname(index), name) for name in self.tree.children(dirname(index))}

        def first(choices: Iterable[str]) -> tuple[str, ...] | None:
            for place in filter(None, map(stored.get, choices)):
                with suppress(InputError, StorageError), ignoring(DataWarning):
                    found, own = (names_in(decode(self.tree, column, True)) for column in (place, index))
                    if found != own:
                        return found
            return None

        return FeatureTable(first(_TYPES), first(_ALIASES))

    def _index(self, table: str) -> str | None:
        node = self.tree.node(join(self.group, table))
        if node and node.encoding == "dataframe" and not {"_index", "df:shape"} & set(node.attrs):
            raise InputError(
                f"{self.tree.address(join(self.group, table))} is a table of an unknown version. "
                "Read the file with anndata, and pass the object"
            )
        return join(self.group, table, str(node.attrs["_index"])) if node and "_index" in node.attrs else None


class _Column(ArrayReader):
    """A column that anndata decoded, which changes when the arrays that it is stored in do."""

    def __init__(self, values: np.ndarray, kind: str, stored: list[Reader]) -> None:
        super().__init__(values, stored[0].origin)
        self.kind, self.stored = kind, stored

    def fingerprint(self) -> str:
        return fingerprint(self.kind, None, [part.fingerprint() for part in self.stored])


def decoded(tree: Tree, path: str, node: Node) -> Reader | None:
    """Return the values of a node that AnnData encoded, or None if it is a plain array."""
    if node.encoding in SPARSE:
        return _sparse(tree, path, node)
    if node.shape is None:
        stored, kind = tree.stored_arrays(path), node.encoding.partition("-")[0].title()
        return _Column(series_values(pd.Series(tree.element(path))), kind, stored)
    table = tree.readable(dirname(path)) if "categories" in node.attrs else None
    if table and table.encoding == "dataframe":  # anndata 0.7 decodes categories only with their table
        stored = tree.stored_arrays(dirname(path))
        return _Column(series_values(tree.element(dirname(path))[path.rpartition("/")[2]]), "Table", stored)
    return None


def reordered(values: Reader, their_names: Reader, our_names: Reader) -> Reader:
    """Return a column of a MuData's own `obs` for the cells of one of its modalities."""
    column, theirs, ours = map(read_whole, (values, their_names, our_names))
    if np.array_equal(theirs, ours):
        return values
    return ArrayReader(series_values(pd.Series(column, theirs, object).reindex(ours)), values.origin)


def _sparse(tree: Tree, path: str, node: Node) -> Reader:
    shape = tuple(int(size) for size in node.attrs["shape"])
    data, indices, indptr = (tree.array(join(path, name)) for name in ("data", "indices", "indptr"))
    if node.encoding == "csr_matrix":
        return Csr(data, indices, indptr, shape, tree.name)
    whole = tuple(map(read_whole, (data, indices, indptr)))
    return ArrayReader(checked_sparse(sparse.csc_array, whole, shape, tree.name), tree.name)
