"""The files that instruments save, alone or in a folder, as rows with ids.

They are JCAMP-DX and SPC, each read by its own library, and text files of two columns.
"""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import groupby
from pathlib import Path
from typing import TypeAlias

import numpy as np

from sft_dask.errors import InputError, import_extra
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import Opened, Request, names_in, open_file, open_unpacked, reading
from sft_dask.io.readers.spool import Spool
from sft_dask.io.readers.tables.parquet import data_files
from sft_dask.io.readers.tables.wavelengths import MIN_BANDS, runs_one_way
from sft_dask.io.readers.text.layout import find_body, records
from sft_dask.io.readers.text.lines import MAX_LINE, opened_text
from sft_dask.io.readers.text.numbers import decimal_shown, is_number, parse_number

Spectrum: TypeAlias = tuple[str, np.ndarray, np.ndarray]
"""A title, which may be empty, the axis and the values."""
_FOLDERS = "A folder must be a Zarr store, a Lance table, a 10x folder, or hold only Parquet files or spectra"


def is_jcamp(head: bytes) -> bool:
    return bool(re.match(rb"(?i)(\xef\xbb\xbf)?\s*(\$\$[^\n]*\s+)?##\s*(TITLE|JCAMP-?DX)\s*=", head))


def is_spc(head: bytes) -> bool:
    """The second byte is the version. Text, even in UTF-16, has no run of zeros."""
    return head[1:2] in (b"K", b"L", b"M") and bytes(8) in head and not head.startswith(b"PK")


def open_spectra(url: str, member: str, request: Request) -> Opened:
    return _stacked(url, member, [url], request)


def open_folder(url: str, member: str, request: Request) -> Opened:
    try:
        return _stacked(url, member, [f"{url}/{name}" for name in data_files(url)], request)
    except InputError as error:
        raise InputError(f"{error}. {_FOLDERS}") from error


def _stacked(url: str, member: str, files: list[str], request: Request) -> Opened:
    """The id of a spectrum is its file's name or, among several in a file, its title or its number."""
    request.with_options(id_column=None).refuse_names(url, member)
    if request.want_labels:
        raise InputError(f"{url} holds no labels")
    rows, ids, axis, first = Spool(url), [], None, ""
    for file in files:
        with reading(file), open_unpacked(file) as opened:
            head = opened.read(520)
            parse = read_jcamp if is_jcamp(head) else read_spc if is_spc(head) else read_two_columns
            spectra = list(parse(file, request))
        if not spectra:
            raise InputError(f"{file} holds no spectrum: wavelengths with one value each")
        stem = Path(file.partition("?")[0].removesuffix(".gz")).stem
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


def read_jcamp(url: str, request: Request) -> Iterator[Spectrum]:
    jcamp = import_extra("jcamp", "spectra")
    with open_unpacked(url) as file:
        lines = file.read().replace(b"\xef\xbb\xbf", b"").splitlines()
    # The library keeps only the last of several blocks, unless a link block holds them.
    starts = [at for at, line in enumerate(lines) if re.match(rb"(?i)\W*##\s*TITLE", line)] or [0]
    for block in map(lines.__getitem__, map(slice, starts, [*starts[1:], None])):
        if not any(re.match(rb"(?i)\s*##XY(DATA|POINTS)", line) for line in block):
            continue
        # It prints the checks that fail, and does not know comments at the end of a line.
        with redirect_stdout(io.StringIO()) as printed:
            found = jcamp.read(line.partition(b"$$")[0].strip() for line in block)
        if len(found["y"]) != found.get("npoints", len(found["x"])) or "Y-Check" in printed.getvalue():
            raise InputError(f"{url} is a damaged JCAMP-DX file: its values fail their count or their check")
        yield str(found.get("title", "")), found["x"], found["y"]


def read_spc(url: str, request: Request) -> Iterator[Spectrum]:
    spcfile = import_extra("spcfile", "spectra")
    with tempfile.TemporaryDirectory() as folder, open_file(url) as file:
        with Path(folder, "copy").open("wb") as copy:  # the library opens only local paths
            shutil.copyfileobj(file, copy)
        try:
            spectra = spcfile.SPCFile(copy.name)
        except (ValueError, EOFError) as error:
            raise InputError(f"{url} is an SPC file that is damaged or too old ({error})") from error
    return (("", spectrum.x, spectrum.y) for spectrum in spectra)


def read_two_columns(url: str, request: Request) -> Iterator[Spectrum]:
    """Take the one long run of lines with two numbers, whatever settings stand above and below it."""
    with opened_text(url, request) as (head, text):
        separator = find_body(head, request).separator
        rows = [row.filled for row in records(text.read(MAX_LINE), separator) if row.filled]
    runs = groupby(rows, lambda cells: len(cells) == 2 and all(map(is_number, cells)))
    long = [run for are_points, group in runs if are_points and len(run := list(group)) >= MIN_BANDS]
    if len(long) == 1:
        decimal = request.options.decimal or decimal_shown(cell for row in long[0] for cell in row)[0]
        decimal = decimal or ("," if any("," in cell for cell in long[0][0]) else ".")
        points = np.array([[parse_number(cell, decimal) for cell in row] for row in long[0]], float)
        if runs_one_way(points[:, 0]):
            yield "", points[:, 0], points[:, 1]
