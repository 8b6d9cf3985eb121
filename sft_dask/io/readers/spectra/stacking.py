"""Stack the spectra of one file, or of a folder, into rows with ids."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import PurePosixPath

import numpy as np

from sft_dask.errors import InputError
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import Opened, Request, names_in, open_unpacked, reading, refuse_member
from sft_dask.io.readers.spectra import instruments
from sft_dask.io.readers.spool import Spool
from sft_dask.io.readers.tables.parquet import data_files

_FOLDERS = "A folder must be a Zarr store, a Lance table, a 10x folder, or hold only Parquet files or spectra"


def open_spectra(url: str, member: str, request: Request) -> Opened:
    refuse_member(url, member)
    return _stacked(url, [url], request)


def open_folder(url: str, member: str, request: Request) -> Opened:
    refuse_member(url, member)
    try:
        return _stacked(url, [f"{url}/{name}" for name in data_files(url)], request)
    except InputError as error:
        raise InputError(f"{error}. {_FOLDERS}") from error


def _stacked(url: str, files: Iterable[str], request: Request) -> Opened:
    """The id of a spectrum is its file's name or, among several in a file, its title or its number."""
    if request.want_labels:
        raise InputError(f"{url} holds no labels")
    rows, ids, axis, first = Spool(url), [], None, ""
    for file in files:
        with reading(file), open_unpacked(file) as opened:
            spectra = list(instruments.parser_for(opened.read(520))(file, request))
        if not spectra:
            raise InputError(f"{file} holds no spectrum: wavelengths with one value each")
        stem = PurePosixPath(file.partition("?")[0].removesuffix(".gz")).stem
        for number, (title, x, y) in enumerate(spectra, 1):
            axis, first = (x, file) if axis is None else (axis, first)
            if x.shape != axis.shape or not np.allclose(x, axis, rtol=1e-5):
                raise InputError(f"{file} has {_described(x)}, but {first} has {_described(axis)}")
            rows.append(np.asarray(y, np.float64)[None])
            ids.append((title or f"{stem}_{number}") if len(spectra) > 1 else stem)
    if axis is None:
        raise InputError(f"{url} is empty")
    names, column = names_in(ArrayReader(np.round(axis.astype(float), 6))), ArrayReader(np.array(ids, object))
    held = column if request.options.id_column is None else None
    return Opened(rows, names, ids=column, held_ids=held, held_name="name", oriented=True)


def _described(axis: np.ndarray) -> str:
    return f"{len(axis)} points from {axis[0]:.8g} to {axis[-1]:.8g}"
