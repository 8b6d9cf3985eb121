"""Write results into a new .h5ad, beside the cells that they belong to."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Container, Iterable, Sequence
from itertools import count
from posixpath import join
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sft_dask.errors import InputError, import_extra
from sft_dask.io.inputs import open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers.annotated import Annotations
from sft_dask.io.readers.base import Request, ranges
from sft_dask.io.readers.choosing import decode
from sft_dask.io.readers.files import tree_at
from sft_dask.io.readers.hdf5 import Hdf5Tree
from sft_dask.io.readers.trees import Tree
from sft_dask.io.rows import Reader, flat_values
from sft_dask.io.stores.destinations import check_output, whole_file
from sft_dask.io.stores.guard import guarding
from sft_dask.numerics.row_blocks import dense
from sft_dask.silencing import ignoring

COLUMN_PREFIX, MAPPED_KEY = "sft_", "X_sft"
_GROUPS = ("", "anndata", "raw", "dict")
_PARTS = ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "raw", "uns")


def write_h5ad(
    url: str | os.PathLike[str],
    data: Input,
    blocks: Iterable[Any],
    names: Sequence[str] | None = None,
    *,
    is_mapped: bool = False,
    overwrite: bool = False,
) -> str:
    """Write a copy of `data` with results added, and return the absolute URL. No result replaces a column.

    Parameters
    ----------
    data : Input
        The path that the results were computed from. AnnData is copied whole, and anything else becomes `X`.
    blocks : iterable
        Consecutive results: labels (1-D), values (2-D), or a table as a mapping of columns.
    names : sequence of str, optional
        The names of the values' columns.
    is_mapped : bool
        The blocks are mapped rows, which go into `obsm`. Other results become columns of `obs`.
    """
    h5py, anndata = import_extra("h5py", "hdf5"), import_extra("anndata", "hdf5")
    with guarding(url):
        url = check_output(url, overwrite)
        # HDF5 reads back what it wrote, which an upload does not allow.
        with whole_file(url) as out, tempfile.TemporaryFile() as draft, ignoring(anndata.OldFormatWarning):
            with h5py.File(draft, "w") as file:
                n_rows = _copy_input(file, data)
                if is_mapped:
                    _add_mapped(file, blocks, n_rows, names)
                else:
                    _add_columns(file["obs"], pd.concat(_table(block, names) for block in blocks), n_rows)
            draft.seek(0)
            shutil.copyfileobj(draft, out)
    return url


def _copy_input(file: Any, data: Input) -> int:
    file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    # Absent chunks were reported when the rows were opened.
    request = Request("DATA", False, data).with_options(missing_chunks="fill")
    with tree_at(data.data, request) as (tree, path):
        cells = tree and not data.transpose and Annotations.around(tree, path)
        if not cells:
            _write_rows(file, data)
        elif cells.is_before_07:
            cells.tree.stored_arrays(cells.group)
            _write(file, "/", cells.tree.element(cells.group))
        else:
            for part in _PARTS:
                _copy(cells.tree, join(cells.group, part), file, part)
    index = file["obs"][file["obs"].attrs["_index"]]
    return len(index if hasattr(index, "shape") else index.get("values", index.get("codes")))


def _copy(tree: Tree, path: str, parent: Any, name: str) -> None:
    if (node := tree.node(path)) is None:
        return
    if node.shape is None and node.encoding in _GROUPS:
        _write(parent, name, {})
        parent[name].attrs.update({key: value for key, value in node.attrs.items() if "encoding" in key})
        for child in tree.children(path):
            _copy(tree, join(path, child), parent[name], child)
    elif isinstance(tree, Hdf5Tree) and (node.encoding, node.attrs.get("encoding-version")) != (
        "dataframe",
        "0.1.0",
    ):
        tree.file.copy(path, parent, name)  # as stored, and so still compressed
    elif node.encoding == "csr_matrix" or (node.encoding in ("", "array") and node.suits(want_labels=False)):
        _write_matrix(parent, name, decode(tree, path, False))
    elif node.encoding != "null":
        tree.stored_arrays(path)
        _write(parent, name, tree.element(path))


def _write_rows(file: Any, data: Input) -> None:
    with ignoring():  # the same warnings were given when the rows were first opened
        rows = open_rows(data, "DATA")
    ids = rows.ids or rows.held_ids
    index: Any = flat_values(ids.reader.read(0, rows.n_rows)) if ids else np.arange(rows.n_rows)
    index = np.char.decode(index, "utf-8") if index.dtype.kind == "S" else index
    _write(file, "obs", pd.DataFrame(index=pd.Index(index).astype(str)))
    _write(file, "var", pd.DataFrame(index=pd.Index(rows.feature_names or range(rows.n_columns)).astype(str)))
    _write_matrix(file, "X", rows.reader)


def _write_matrix(parent: Any, name: str, reader: Reader) -> None:
    blocks = (reader.read(*span) for span in ranges(reader))
    if reader.density is None:
        _write_dense(parent, name, blocks, reader.shape[0])
        return
    from anndata.io import sparse_dataset

    first = sparse.csr_matrix(next(blocks))
    first.indptr = first.indptr.astype(np.int64)  # so that it can count the entries of all blocks
    _write(parent, name, first)
    for block in blocks:
        sparse_dataset(parent[name]).append(sparse.csr_matrix(block))


def _write_dense(parent: Any, name: str, blocks: Iterable[Any], n_rows: int) -> None:
    start = 0
    for block in map(dense, blocks):
        if name not in parent:
            created = parent.create_dataset(name, (n_rows, *block.shape[1:]), block.dtype.newbyteorder("="))
            created.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        parent[name][start : start + len(block)] = block
        start += len(block)
    _check_length(start, n_rows)


def _add_mapped(file: Any, blocks: Iterable[Any], n_rows: int, names: Sequence[str] | None) -> None:
    for group in {"obsm", "uns"} - set(file):
        _write(file, group, {})
    key = _unused(MAPPED_KEY, file["obsm"])
    _write_dense(file["obsm"], key, blocks, n_rows)
    if names is not None:
        _write(file["uns"], f"{key}_features", np.array(names, object))


def _table(block: Any, names: Sequence[str] | None) -> pd.DataFrame:
    if isinstance(block, np.ndarray) and not block.dtype.names:
        return pd.DataFrame(block, columns=names or (["label"] if block.ndim == 1 else None))
    return pd.DataFrame(block)


def _add_columns(obs: Any, table: pd.DataFrame, n_rows: int) -> None:
    _check_length(len(table), n_rows)
    order = list(obs.attrs["column-order"])
    for name, column in table.items():
        key = _unused(f"{COLUMN_PREFIX}{name}".replace("/", "_"), obs)  # HDF5 takes a slash for a group
        _write(obs, key, column.to_numpy() if column.dtype.kind in "biuf" else _categories(column))
        order.append(key)
    obs.attrs["column-order"] = np.array(order, import_extra("h5py", "hdf5").string_dtype())


def _write(parent: Any, name: str, value: Any) -> None:
    from anndata.io import write_elem

    if isinstance(value, pd.DataFrame):
        # anndata writes pandas' own type of text only under a setting of the whole process.
        texts = {key: _categories(column) for key, column in value.items() if column.dtype.kind == "O"}
        value = value.assign(**texts).set_axis(value.index.astype(object))
    write_elem(parent, name, value)


def _categories(column: pd.Series) -> pd.Categorical:
    values = pd.Categorical(column)
    if values.categories.dtype.kind != "O":
        return values
    return pd.Categorical.from_codes(values.codes, values.categories.astype(object), values.ordered)


def _unused(name: str, taken: Container[str]) -> str:
    return name if name not in taken else next(key for n in count(2) if (key := f"{name}_{n}") not in taken)


def _check_length(n_results: int, n_rows: int) -> None:
    if n_results != n_rows:
        raise InputError(f"out: there are {n_results} results for the {n_rows} cells of DATA")
