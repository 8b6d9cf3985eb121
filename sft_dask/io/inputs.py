"""Open whatever the user gave as `Rows` of features or a `Column` of labels."""

import math
import os
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import zarr

from sft_dask.errors import InputError, StorageError
from sft_dask.io.options import IfPresent, Input
from sft_dask.io.origins import open_watched
from sft_dask.io.readers import arrays, files, frames, zarr_stores
from sft_dask.io.readers.base import MAX_BYTES, Opened, Request
from sft_dask.io.readers.choosing import open_tree
from sft_dask.io.readers.internals import plain_source
from sft_dask.io.readers.objects import AnnDataTree, XarrayTree, is_instance
from sft_dask.io.readers.tables.columns import kept_columns, with_member
from sft_dask.io.readers.tables.vectors import PACKED, are_packed_bits
from sft_dask.io.readers.taken import Chosen, transposed
from sft_dask.io.rows import Column, Reader, Rows


def open_rows(data: Any, name: str) -> Rows:
    """Open a matrix of features. `name` is the argument that gave it, for errors."""
    options = data if isinstance(data, Input) else Input(data)
    if isinstance(options.data, Rows):
        return replace(options.data, name=name)
    opened, beside = _open(Request(name, False, options))
    labels = _own_column(opened.labels, f"the labels of {name}", opened.reader)
    batches = _own_column(opened.batches, f"the batches of {name}", opened.reader)
    return Rows(
        name,
        opened.reader,
        opened.feature_names,
        labels and replace(labels, **beside, title=opened.label_name, missing_marks=_marks(options)),
        **beside,
        var=opened.var,
        batches=batches and replace(batches, title=str(options.batch_column)),
        reopen=partial(_reopen, options, name, opened.left_out) if opened.left_out else None,
    )


def _reopen(options: Input, name: str, left_out: tuple[str, ...], columns: tuple[str, ...]) -> Rows | None:
    """A model that was fitted with a column that is left out by default needs it again."""
    return None if set(left_out).isdisjoint(columns) else open_rows(replace(options, columns=columns), name)


def open_column(data: Any, name: str) -> Column:
    """Open labels: one value for each row. `name` is the argument that gave them, for errors."""
    options = data if isinstance(data, Input) else Input(data)
    if isinstance(options.data, Column):
        return replace(options.data, name=name)
    opened, beside = _open(Request(name, True, options))
    return Column(name, opened.reader, **beside, title=opened.label_name, missing_marks=_marks(options))


def _marks(options: Input) -> tuple[str, ...] | None:
    return None if options.missing_labels is None else tuple(map(str, options.missing_labels))


def _open(request: Request) -> tuple[Opened, dict[str, Any]]:
    """Open and check an input. The dict has the fields that `Rows` and `Column` have in common."""
    try:
        opened, versions = open_watched(request.options.data, partial(_oriented, request))
    except (InputError, StorageError) as error:
        raise type(error)(f"{request.name}: {error}") from error.__cause__
    (_check_column if request.want_labels else _check_matrix)(opened.reader, request.name)
    ids, held = _own_column(opened.ids, f"the ids of {request.name}", opened.reader), opened.held_ids
    held_ids = Column(opened.held_name, held) if held and held.shape == opened.reader.shape[:1] else None
    return opened, {"ids": ids, "held_ids": held_ids, "versions": versions}


def _oriented(request: Request) -> Opened:
    opened = _dispatch(request.options.data, request)
    if request.options.transpose and not (request.want_labels or opened.oriented):
        request = request.with_options(ignore_columns=()) if opened.is_table else request
        opened = transposed(opened)
    return opened if opened.is_table or request.want_labels else _with_chosen_columns(opened, request)


def _with_chosen_columns(opened: Opened, request: Request) -> Opened:
    options = request.options
    if not opened.feature_names:
        for wanted in (options.columns, *options.ignore_columns):
            if wanted is not None and not isinstance(wanted, IfPresent):
                raise InputError(f"the columns {wanted!r} are named, but an array has no named columns")
        return opened
    if options.columns is None and not options.ignore_columns:
        return opened
    if len(kept := kept_columns(opened.feature_names, request)) == len(opened.feature_names):
        return opened
    reader, names = Chosen(opened.reader, np.array(kept, int)), tuple(opened.feature_names[at] for at in kept)
    return replace(opened, reader=reader, feature_names=names, var=opened.var and opened.var.at(kept))


def _dispatch(data: Any, request: Request) -> Opened:
    member = request.options.array or ""
    if isinstance(data, str | os.PathLike):
        return files.open_path(data, request)
    if isinstance(data, zarr.Array | zarr.Group):
        tree, path = zarr_stores.of_object(data, request)
        return open_tree(tree, f"{path}/{member}".strip("/"), request)
    if is_instance(data, "h5py", "Group"):
        return files.open_path(f"{data.file.filename}:{data.name}", request)
    if is_instance(data, "anndata", "Raw"):
        data = data.to_adata()
    if is_instance(data, "anndata", "AnnData") or is_instance(data, "mudata", "MuData"):
        return open_tree(AnnDataTree(data, request), member, request)
    if is_instance(data, "xarray", "Dataset"):
        return open_tree(XarrayTree(data, request), member, request)
    if is_instance(data, "xarray", "DataArray"):
        return open_tree(XarrayTree(data.to_dataset(name="<values>"), request), member or "<values>", request)
    if frames.is_dask_frame(data):
        return frames.open_dask_frame(data, with_member(request, member))
    is_arrow_column = isinstance(data, pa.Array | pa.ChunkedArray) and not request.want_labels
    if is_arrow_column or (hasattr(data, "columns") and hasattr(data, "to_pandas")):
        data = data.to_pandas()
    if isinstance(data, pd.DataFrame | pd.Series):
        return frames.open_frame(data, with_member(request, member))
    if isinstance(data, da.Array) and not member and (source := plain_source(data)) is not None:
        # Workers read the store itself, but the numbers are those that the array computes to.
        return open_tree(*zarr_stores.of_object(source, request, unpack=False), request)
    request.refuse_names("an array", member)
    if isinstance(data, da.Array):
        return Opened(arrays.dask_reader(data, request, request.want_labels))
    return Opened(arrays.array_reader(data, request.want_labels))


def _check_matrix(reader: Reader, name: str) -> None:
    # scikit-learn's estimator checks, and its users, know some of these phrases.
    shape = tuple(reader.shape)
    if reader.dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers. Complex data not supported")
    if len(shape) != 2:
        raise InputError(
            f"{name} must be 2-D, rows by features, but its shape is {shape}. Reshape your data"
            + (", or check that labels were not given in place of features" if len(shape) == 1 else "")
        )
    if 0 in shape:
        what = "0 sample(s)" if shape[0] == 0 else "0 feature(s)"
        raise InputError(f"{name} is empty: it has {what} (shape={shape}) while a minimum of 1 is required.")
    if reader.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, but its type is {reader.dtype}")
    if shape[1] >= 2**31 or math.prod(shape) * (1 if reader.density is None else reader.density) > MAX_BYTES:
        raise InputError(f"{name} claims the shape {shape}, which is too large to be true")
    may_be_bits = reader.of_vectors or (reader.dtype in (np.uint8, np.int8) and reader.density is None)
    if may_be_bits and are_packed_bits(np.asarray(reader.read(0, min(shape[0], 500, 2**20 // shape[1])))):
        raise InputError(
            f"{name} holds packed bits, eight to a byte, which a linear map cannot use as numbers. {PACKED}. "
            "If the bytes are numbers after all, give them as a matrix of floats"
        )


def _check_column(reader: Reader, name: str) -> None:
    shape = tuple(reader.shape)
    if not shape or shape[1:] not in ((), (1,)) or reader.density is not None:
        raise InputError(f"{name} must hold one value for each row, but its shape is {shape}")
    if shape[0] == 0:
        raise InputError(f"{name} is empty")
    if np.dtype(reader.dtype).kind not in "biufOUST":
        raise InputError(f"{name} must hold integers or text, but its type is {reader.dtype}")


def _own_column(reader: Reader | None, name: str, owner: Reader) -> Column | None:
    if reader is None:
        return None
    _check_column(reader, name)
    if reader.shape[0] != owner.shape[0]:
        raise InputError(f"{name} number {reader.shape[0]}, but it has {owner.shape[0]} rows")
    return Column(name, reader)
