"""Text tables that keep one sample in each column. They are turned round as text, and then read as usual."""

import csv
import io
import re
import tempfile
from dataclasses import replace
from typing import IO

from sft_dask.errors import InputError
from sft_dask.io.options import IfPresent
from sft_dask.io.readers.base import BLOCK_BYTES, Opened, Request
from sft_dask.io.readers.spool import MEMORY_BYTES
from sft_dask.io.readers.tables.columns import NAMES_AN_AXIS
from sft_dask.io.readers.tables.wavelengths import SPECTRAL_AXIS, wavelengths
from sft_dask.io.readers.text.delimited import open_delimited
from sft_dask.io.readers.text.layout import Body, cells_of, find_body, records
from sft_dask.io.readers.text.lines import head_of, next_line, stretches
from sft_dask.io.readers.text.notes import without_notes
from sft_dask.io.readers.text.numbers import is_text


def open_turned(url: str, head: str, text: IO[str], request: Request) -> Opened | None:
    options = request.options
    if request.want_labels and options.label_column is None:
        return None
    if not options.transpose and not _has_axis_column(head, request):
        return None
    body = find_body(head, request)
    for _ in range(body.first.first_line - 1):
        next_line(text)
    separator = "\t" if body.separator == " " else body.separator  # spaces cannot hold an empty cell
    top = body.cells[: body.width]
    if len(top) % 2 == 0 and all(top[::2]) and not any(top[1::2]):  # one name above an axis and its values
        body = replace(body, cells=(top := ["", *(top[at - at % 2] for at in range(1, len(top)))]))
    # Text among the samples' names or in the corner shows that the first line names the samples.
    corner = top[0].strip()
    names_axis = not corner or bool(NAMES_AN_AXIS.fullmatch(corner))
    has_ids = names_axis or 2 * sum(map(is_text, top[1:])) > len(top) - 1
    is_labels = str(options.label_column).casefold() in ("0", corner.casefold())
    is_unasked = not is_labels and isinstance(options.id_column, IfPresent | None)
    adds_ids = has_ids and (is_unasked or options.id_column == "index")
    request = request.with_options(
        transpose=False,
        separator=separator,
        header=names_axis or None if options.header is None else options.header,
        id_column=0 if adds_ids else options.id_column,
    )
    with tempfile.SpooledTemporaryFile(MEMORY_BYTES, "w+", encoding="utf-8", newline="") as turned:
        for pieces in _columns(text, body, separator, request):
            turned.write(separator.join(pieces) + "\n")
        try:
            opened = replace(open_delimited(url, head_of(turned), turned, request), oriented=True)
        except InputError as error:
            raise InputError(f"with its lines and columns swapped, {error}") from error
    return replace(opened, held_ids=opened.ids, held_name="0") if adds_ids else opened


def _has_axis_column(head: str, request: Request) -> bool:
    """A column of wavelengths, first or after row numbers, plainly shows that the others are the samples."""
    if not re.search(rf"(?im)^[^a-z\n]*(unnamed: 0\W+)?({SPECTRAL_AXIS})", head[: 2**14]):
        return False
    body, options = find_body(head, request), request.options
    named = [options.id_column, options.label_column, *options.ignore_columns]
    for top, rest in ((body.first.cells, body.rest), *((row.cells, body.rest[1:]) for row in body.rest[:1])):
        for at, name in enumerate(map(str.strip, top[:2])):
            if re.fullmatch(SPECTRAL_AXIS, name.removeprefix("# "), re.I) and name not in named:
                axis = wavelengths([row.cells[at].strip() for row in rest])
                return bool(axis) and name not in str(options.columns)
    return False


def _columns(text: IO[str], body: Body, separator: str, request: Request) -> list[list[str]]:
    """Return each column as pieces of a line, which take about as much memory as the file's text."""
    top, line = body.cells[: body.width], (first := body.first.first_line)
    columns: list[list[str]] = [[] for _ in top]
    for stretch in without_notes(stretches(text, BLOCK_BYTES), body, request):
        rows = [
            top if row.first_line == first else cells_of(row, len(top), body.separator)
            for row in records(stretch, body.separator, line)
            if row.first_line == first
            or (row.filled and (len(row.cells) == len(top) or row.cells[0][:1] != "#"))
        ]
        for column, values in zip(columns, zip(*rows, strict=False), strict=False):
            csv.writer(piece := io.StringIO(), delimiter=separator).writerow(values)
            column.append(piece.getvalue().removesuffix("\r\n"))
        line += stretch.count("\n") or stretch.count("\r")
    return columns
