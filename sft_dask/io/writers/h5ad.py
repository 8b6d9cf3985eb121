"""Write results into a new .h5ad, beside the cells that they belong to."""

import math
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from posixpath import join
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sft_dask.errors import InputError, import_extra
from sft_dask.io.inputs import open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers.annotated import Annotations
from sft_dask.io.readers.base import Request, ranges
from sft_dask.io.readers.choosing import decode
from sft_dask.io.readers.files import tree_at
from sft_dask.io.readers.hdf5 import Hdf5Tree
from sft_dask.io.readers.numbered import ByName
from sft_dask.io.readers.trees import Node
from sft_dask.io.rows import Reader, flat_values
from sft_dask.io.stores.destinations import whole_file
from sft_dask.io.writers.results import Results, unused_name
from sft_dask.numerics.row_blocks import dense
from sft_dask.silencing import ignoring

COLUMN_PREFIX, MAPPED_KEY = "sft_", "X_sft"
MAX_HELD_VALUES = 2**20
_GROUPS = ("", "anndata", "raw", "dict")
_NUMBERED_GROUP = ("dict", "0.2.0")
_REWRITTEN_TABLES = (("dataframe", "0.1.0"), ("dataframe", "0.3.0"))
"""The first has HDF5 references, which do not survive a copy. The second numbers its columns."""
_PARTS = ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "raw", "uns")


def write_h5ad(url: str, results: Results) -> None:
    """Write a copy of the results' source, with matrices in `obsm` and other results in `obs`.

    AnnData is copied whole, and anything else becomes `X`. No result replaces a column.
    """
    if results.source is None:
        raise InputError("out: only predict and transform write .h5ad. Use .csv, .parquet or .zarr")
    h5py, anndata = import_extra("h5py", "hdf5"), import_extra("anndata", "hdf5")
    # HDF5 reads back what it wrote, which an upload does not allow.
    with whole_file(url) as out, tempfile.TemporaryFile() as draft, ignoring(anndata.OldFormatWarning):
        with h5py.File(draft, "w") as file, anndata.settings.override(allow_write_nullable_strings=True):
            _copy_input(file, results.source)
            _add_results(file, results)
        draft.seek(0)
        shutil.copyfileobj(draft, out)


def _copy_input(file: Any, data: Input) -> None:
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
                _copy(ByName(cells.tree), join(cells.group, part), file, part)


def _copy(tree: ByName, path: str, parent: Any, name: str) -> None:
    if (node := tree.node(path)) is None:
        return
    version = node.encoding, node.attrs.get("encoding-version")
    held = tree.stored.file[tree._place(path)] if isinstance(tree.stored, Hdf5Tree) else None
    if node.shape is None and node.encoding in _GROUPS:
        _write(parent, name, {})
        if node.encoding != "dict":
            parent[name].attrs.update({key: value for key, value in node.attrs.items() if "encoding" in key})
        # A tree of HDF5 hides the names that begin with #, as MATLAB's own do.
        for child in tree.children(path) if held is None or version == _NUMBERED_GROUP else held:
            _copy(tree, join(path, child), parent[name], child)
    elif held is not None and version not in _REWRITTEN_TABLES:
        parent.copy(held, name)  # as stored, and so still compressed
    elif _is_large(node):
        _write_matrix(parent, name, decode(tree, path, False))
    else:
        tree.stored_arrays(path)
        _write(parent, name, tree.element(path))


def _is_large(node: Node) -> bool:
    """Say whether a node is a matrix to stream by rows. anndata reads and writes all else."""
    is_matrix = node.encoding == "csr_matrix" or (node.encoding in ("", "array") and node.suits(False))
    return is_matrix and math.prod(node.shape or node.attrs["shape"]) > MAX_HELD_VALUES


def _write_rows(file: Any, data: Input) -> None:
    with ignoring():  # the same warnings were given when the rows were first opened
        rows = open_rows(data, "DATA")
    ids = rows.ids or rows.held_ids
    index: Any = flat_values(ids.reader.read(0, rows.n_rows)) if ids else np.arange(rows.n_rows)
    index = np.char.decode(index, "utf-8") if index.dtype.kind == "S" else index
    _write(file, "obs", pd.DataFrame(index=_text_index(index)))
    _write(file, "var", pd.DataFrame(index=_text_index(rows.feature_names or range(rows.n_columns))))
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


def _write_dense(parent: Any, name: str, blocks: Iterable[Any], n_rows: int, start: int = 0) -> None:
    for block in map(dense, blocks):
        if name not in parent:
            created = parent.create_dataset(name, (n_rows, *block.shape[1:]), block.dtype.newbyteorder("="))
            created.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        parent[name][start : start + len(block)] = block
        start += len(block)


def _add_results(file: Any, results: Results) -> None:
    """A matrix goes into `obsm` as it comes. The columns for `obs` are small, and are gathered."""
    for group in {"obsm", "uns"} - set(file):
        _write(file, group, {})
    keys = {"features": MAPPED_KEY} if results.is_mapped else {}
    keys |= {"embedding": MAPPED_KEY, "probabilities": f"{COLUMN_PREFIX}probabilities"}
    keys = {name: unused_name(key, file["obsm"]) for name, key in keys.items()}
    start, tables = 0, []
    for batch in replace(results, ids=None).batches():
        count = next(iter(batch.values())).shape[0]
        for name in [name for name in keys if name in batch and batch[name].ndim == 2]:
            _write_dense(file["obsm"], keys[name], [batch.pop(name)], results.n_rows, start)
        tables += [results.table(batch)] if batch else []
        start += count
    if tables:
        _add_columns(file, pa.concat_tables(tables))
    if results.is_mapped and results.names is not None:
        key = unused_name(f"{keys['features']}_features", file["uns"])
        _write(file["uns"], key, np.array(results.names, object))
    if results.notes:
        _write(file["uns"], unused_name("sft", file["uns"]), dict(results.notes))


def _add_columns(file: Any, table: Any) -> None:
    obs = file["obs"]
    order = list(obs.attrs["column-order"])
    for name, column in zip(table.column_names, table.columns, strict=True):
        key = unused_name(f"{COLUMN_PREFIX}{name}".replace("/", "_"), obs)  # HDF5 takes a slash for a group
        values = column.to_numpy()
        if column.null_count and values.dtype.kind == "f":  # whole numbers, some of them missing
            values = pd.Categorical(column.to_pylist())
        elif values.dtype.kind not in "biuf":
            codes, labels = pd.factorize(values, sort=True)
            values = pd.Categorical.from_codes(codes, _text_index(labels))
        _write(obs, key, values)
        order.append(key)
    obs.attrs["column-order"] = np.array(order, import_extra("h5py", "hdf5").string_dtype())


def _write(parent: Any, name: str, value: Any) -> None:
    import_extra("anndata.io", "hdf5").write_elem(parent, name, value)


def _text_index(values: Any) -> pd.Index:
    """Plain objects are stored as every version of anndata reads them, and pandas' own text is not."""
    return pd.Index(values).astype(str).astype(object)
