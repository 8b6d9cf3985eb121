"""Open whatever the user gave as `Rows` of features or a `Column` of labels."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

from sft_dask.errors import InputError, StorageError
from sft_dask.io.options import Input
from sft_dask.io.origins import open_watched
from sft_dask.io.readers import arrays, files, frames, zarr_stores
from sft_dask.io.readers.base import MAX_BYTES, Opened, Request, refuse_member
from sft_dask.io.readers.choosing import open_tree
from sft_dask.io.readers.internals import plain_source
from sft_dask.io.readers.objects import AnnDataTree, XarrayTree, is_instance
from sft_dask.io.readers.transposed import transposed
from sft_dask.io.rows import Column, Reader, Rows
from sft_dask.io.stores.versions import Version

__all__ = ["Input", "open_column", "open_rows"]


def open_rows(data: Any, name: str) -> Rows:
    """Open a matrix of features. `name` is the argument that gave it, for errors."""
    if isinstance(data, Input) and isinstance(data.data, Rows):
        data = data.data
    if isinstance(data, Rows):
        return replace(data, name=name)
    opened, versions = _open(data, name, want_labels=False)
    _check_matrix(opened.reader, name)
    beside: dict[str, Any] = _ids(opened, name) | {"versions": versions}
    labels = _own_column(opened.labels, f"the labels of {name}", opened.reader)
    return Rows(name, opened.reader, opened.feature_names, labels and replace(labels, **beside), **beside)


def open_column(data: Any, name: str) -> Column:
    """Open labels: one value for each row. `name` is the argument that gave them, for errors."""
    if isinstance(data, Input) and isinstance(data.data, Column):
        data = data.data
    if isinstance(data, Column):
        return replace(data, name=name)
    opened, versions = _open(data, name, want_labels=True)
    _check_column(opened.reader, name)
    return Column(name, opened.reader, **_ids(opened, name), versions=versions)


def _open(data: Any, name: str, want_labels: bool) -> tuple[Opened, tuple[Version, ...]]:
    options = data if isinstance(data, Input) else Input(data)
    request = Request(name, want_labels, options)
    try:
        return open_watched(options.data, partial(_oriented, request))
    except (InputError, StorageError) as error:
        raise type(error)(f"{name}: {error}") from error.__cause__


def _oriented(request: Request) -> Opened:
    opened = _dispatch(request.options.data, request)
    is_turned = request.options.transpose and not (request.want_labels or opened.oriented)
    return transposed(opened) if is_turned else opened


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
    refuse_member(f"the {type(data).__name__}", member)
    if is_instance(data, "xarray", "DataArray"):
        return open_tree(XarrayTree(data.to_dataset(name="<values>"), request), "<values>", request)
    if isinstance(data, pd.DataFrame | pd.Series):
        return frames.open_frame(data, request)
    if frames.is_dask_frame(data):
        return frames.open_dask_frame(data, request)
    if not sparse.issparse(data) and hasattr(data, "columns") and hasattr(data, "to_pandas"):
        return frames.open_frame(data.to_pandas(), request)
    if isinstance(data, da.Array) and (source := plain_source(data)) is not None:
        # Workers read the store itself, but the numbers are those that the array computes to.
        return open_tree(*zarr_stores.of_object(source, request, unpack=False), request)
    request.refuse_columns("an array")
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
        what = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise InputError(
            f"{name} is empty: it has 0 {what} (shape={shape}) while a minimum of 1 is required."
        )
    if reader.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, but its type is {reader.dtype}")
    if shape[1] >= 2**31 or math.prod(shape) * (1 if reader.density is None else reader.density) > MAX_BYTES:
        raise InputError(f"{name} claims the shape {shape}, which is too large to be true")


def _check_column(reader: Reader, name: str) -> None:
    shape = tuple(reader.shape)
    if not shape or shape[1:] not in ((), (1,)) or reader.density is not None:
        raise InputError(f"{name} must hold one value for each row, but its shape is {shape}")
    if shape[0] == 0:
        raise InputError(f"{name} is empty")
    if np.dtype(reader.dtype).kind not in "biufOUST":
        raise InputError(f"{name} must hold integers or text, but its type is {reader.dtype}")


def _ids(opened: Opened, name: str) -> dict[str, Any]:
    held = opened.held_ids
    fits = held is not None and held.shape == opened.reader.shape[:1]
    return {
        "ids": _own_column(opened.ids, f"the ids of {name}", opened.reader),
        "held_ids": Column(opened.held_name, held) if held and fits else None,
    }


def _own_column(reader: Reader | None, name: str, owner: Reader) -> Column | None:
    if reader is None:
        return None
    _check_column(reader, name)
    if reader.shape[0] != owner.shape[0]:
        raise InputError(f"{name} number {reader.shape[0]}, but it has {owner.shape[0]} rows")
    return Column(name, reader)
