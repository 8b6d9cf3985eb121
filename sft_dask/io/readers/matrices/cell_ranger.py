"""Matrix Market files, and the counts of 10x Genomics: a folder of three files, or one HDF5 file."""

import csv
import io
import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import Opened, Request, names_in, open_unpacked, reading, some
from sft_dask.io.readers.encoded import Csr, canonical
from sft_dask.io.readers.taken import Chosen
from sft_dask.io.readers.trees import Tree
from sft_dask.io.rows import FeatureTable, Reader
from sft_dask.io.stores.locations import filesystem

BANNER = b"%%matrixmarket"
MAX_SIDE = 10**8
_MATRIX = re.compile(r"(.*)matrix\.mtx(\.gz)?")
_HDF5_ARRAYS = {"barcodes", "data", "indices", "indptr", "shape"}


def matrices_in(folder: str) -> list[str]:
    fs, path = filesystem(folder)
    names = sorted(name.rstrip("/").rpartition("/")[2] for name in fs.ls(path, detail=False))
    return [f"{folder}/{name}" for name in names if _MATRIX.fullmatch(name) and not name.startswith(".")]


def open_folder(url: str, member: str, request: Request) -> Opened:
    first, *others = matrices_in(url)
    if others and others != [f"{first}.gz"]:
        raise InputError(f"{url} holds the matrices of {len(others) + 1} samples. Name one, as in {first}")
    if not (_beside(first, "barcodes") and _beside(first, "features", "genes")):
        raise InputError(
            f"{url} lacks the barcodes.tsv or features.tsv of a 10x folder. For the bare matrix, name {first}"
        )
    return open_matrix_market(first, member, request)


def open_matrix_market(url: str, member: str, request: Request) -> Opened:
    barcodes, features = _beside(url, "barcodes"), _beside(url, "features", "genes")
    if barcodes is None or features is None:
        request.refuse_names("a Matrix Market file", member)
        return Opened(ArrayReader(_read_matrix(url), url))
    table = _read_table(features)
    # An id, a symbol and a type, of which old files lack the last.
    names = tuple(table[min(1, table.shape[1] - 1)])
    var = FeatureTable(tuple(table.get(2, ())) or None, tuple(table[0]) if table.shape[1] > 1 else None)
    ids = ArrayReader(_read_table(barcodes)[0].to_numpy(object), barcodes)
    return _cells(ArrayReader(_read_matrix(url).T, url), ids, names, var, member, request)


def hdf5_group(tree: Tree, member: str) -> str | None:
    """Return the group of counts to read, if this is a file of Cell Ranger."""
    groups = [name for name in tree.children("") if (node := tree.readable(name)) and not node.is_array]
    groups = [name for name in groups if set(tree.children(name)) >= _HDF5_ARRAYS]
    if member in groups or not groups or (member and tree.node(member)):
        return member if member in groups else None
    if len(groups) > 1:
        raise InputError(f"{tree.name} has several genomes. Name one, as in {tree.address(groups[0])}")
    return groups[0]


def open_hdf5(tree: Tree, group: str, member: str, request: Request) -> Opened:
    def text(*choices: str) -> tuple[str, ...]:
        paths = [f"{group}/{name}" for name in choices if tree.node(f"{group}/{name}")]
        return (names_in(tree.array(paths[0])) or ()) if paths else ()

    data, indices, indptr, shape, barcodes = (
        tree.array(f"{group}/{name}") for name in ("data", "indices", "indptr", "shape", "barcodes")
    )
    # Genes by cells, stored by column, is cells by genes, stored by row.
    counts = Csr(data, indices, indptr, tuple(shape.read(0, 2).tolist())[::-1], tree.name)
    var = FeatureTable(text("features/feature_type") or None, text("features/id", "genes") or None)
    names, kind = text("features/name", "gene_names"), "" if member == group else member
    return _cells(counts, barcodes, names, var, kind, request)


def _cells(
    counts: Reader, ids: Reader, names: tuple[str, ...], var: FeatureTable, kind: str, request: Request
) -> Opened:
    url, options = counts.origin, request.options
    if request.want_labels:
        raise InputError(f"{url} holds counts, and no labels")
    is_barcode = str(options.id_column).lower() in ("index", "barcode", "barcodes", "0")
    (request.with_options(id_column=None) if is_barcode else request).refuse_names("a 10x matrix")
    if counts.shape != (ids.shape[0], len(names)):
        raise InputError(
            f"{url} has {counts.shape[1]:,} features and {counts.shape[0]:,} cells, "
            f"but there are {len(names):,} names of features and {ids.shape[0]:,} barcodes"
        )
    # Symbols repeat, and are told apart as anndata does it.
    repeats = pd.Series(names).groupby(list(names)).cumcount()
    names = tuple(f"{name}-{count}" if count else name for name, count in zip(names, repeats, strict=True))
    known = list(dict.fromkeys(var.types or ()))
    if kind and kind not in known:
        raise InputError(f"{url} has no features of the type {kind!r}. It has {some(known) or 'no types'}")
    if kind:
        places = np.flatnonzero(np.array(var.types) == kind)
        counts, names = Chosen(counts, places), tuple(names[place] for place in places)
        var = var.at(places)
    return Opened(counts, names, None, ids, None if is_barcode else ids, "barcode", oriented=True, var=var)


def _beside(url: str, *tables: str) -> str | None:
    """Find a table of a 10x folder. GEO gives the three files of a sample one prefix."""
    if (match := _MATRIX.fullmatch(url)) is None:
        return None
    for name in (f"{match[1]}{table}.tsv{ending}" for table in tables for ending in (".gz", "")):
        fs, path = filesystem(name)
        if fs.exists(path):
            return name
    return None


def _read_table(url: str) -> pd.DataFrame:
    with reading(url), open_unpacked(url) as file:
        return pd.read_csv(file, sep="\t", header=None, dtype=str, na_filter=False, quoting=csv.QUOTE_NONE)


def _read_matrix(url: str) -> Any:
    from scipy.io import mminfo, mmread

    with open_unpacked(url) as file:
        content = file.read().removeprefix(b"\xef\xbb\xbf")
    # SciPy's parser can run past the end of a last line that has no line break, or past a NUL.
    content = content if content.endswith(b"\n") else content + b"\n"
    try:
        if b"\0" in content:
            raise ValueError("it is not text")
        n_rows, n_columns, n_entries, layout, _, symmetry = mminfo(io.BytesIO(content))
        if max(n_rows, n_columns) > MAX_SIDE:
            raise ValueError(f"it claims the shape {n_rows, n_columns}, and the limit is {MAX_SIDE:,} a side")
        if n_entries > 2 * len(content) or (layout == "array" and not n_entries):
            raise ValueError(f"it claims {n_entries:,} entries, but holds {len(content):,} bytes")
        if symmetry != "general" and n_rows != n_columns:
            raise ValueError(f"it is {symmetry}, but not square")
        matrix = mmread(io.BytesIO(content), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{url} is not a sound Matrix Market file: {error}") from error
    return canonical(sparse.csr_array(matrix)) if sparse.issparse(matrix) else matrix
