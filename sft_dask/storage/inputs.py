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
from sft_dask.storage.options import Input
from sft_dask.storage.origins import open_watched
from sft_dask.storage.readers import arrays, files, frames, zarr_stores
from sft_dask.storage.readers.base import MAX_BYTES, Opened, Request
from sft_dask.storage.rows import Column, Reader, Rows
from sft_dask.storage.versions import Version

__all__ = ["Input", "open_column", "open_rows"]


def open_rows(data: Any, name: str) -> Rows:
    """Open a matrix of features. `name` is the argument that gave it, for errors."""
    if isinstance(data, Input) and isinstance(data.data, Rows):
        data = data.data
    if isinstance(data, Rows):
        return replace(data, name=name)
    opened, versions = _open(data, name, want_labels=False)
    _check_matrix(opened.reader, name)
    ids = _own_column(opened.ids, f"the ids of {name}", opened.reader)
    labels = _own_column(opened.labels, f"the labels of {name}", opened.reader)
    labels = labels and replace(labels, ids=ids, versions=versions)
    return Rows(name, opened.reader, opened.feature_names, labels, ids, versions=versions)


def open_column(data: Any, name: str) -> Column:
    """Open labels: one value for each row. `name` is the argument that gave them, for errors."""
    if isinstance(data, Input) and isinstance(data.data, Column):
        data = data.data
    if isinstance(data, Column):
        return replace(data, name=name)
    opened, versions = _open(data, name, want_labels=True)
    _check_column(opened.reader, name)
    return Column(
        name, opened.reader, _own_column(opened.ids, f"the ids of {name}", opened.reader), versions=versions
    )


def _open(data: Any, name: str, want_labels: bool) -> tuple[Opened, tuple[Version, ...]]:
    options = data if isinstance(data, Input) else Input(data)
    request = Request(name, want_labels, options)
    try:
        return open_watched(options.data, partial(_dispatch, options.data, request))
    except (InputError, StorageError) as error:
        raise type(error)(f"{name}: {error}") from error.__cause__


def _dispatch(data: Any, request: Request) -> Opened:
    if isinstance(data, str | os.PathLike):
        return files.open_path(data, request)
    if isinstance(data, zarr.Array | zarr.Group):
        return zarr_stores.open_object(data, request)
    if isinstance(data, pd.DataFrame | pd.Series):
        return frames.open_frame(data, request)
    if frames.is_dask_frame(data):
        return frames.open_dask_frame(data, request)
    if hasattr(data, "dims") and isinstance(getattr(data, "data", None), da.Array):
        data = data.data  # a lazy xarray.DataArray stays lazy
    if isinstance(data, da.Array):
        return arrays.open_dask(data, request)
    if not sparse.issparse(data) and hasattr(data, "columns") and hasattr(data, "to_pandas"):
        return frames.open_frame(data.to_pandas(), request)
    return arrays.open_in_memory(data, request)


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


def _own_column(reader: Reader | None, name: str, owner: Reader) -> Column | None:
    if reader is None:
        return None
    _check_column(reader, name)
    if reader.shape[0] != owner.shape[0]:
        raise InputError(f"{name} number {reader.shape[0]}, but it has {owner.shape[0]} rows")
    return Column(name, reader)
