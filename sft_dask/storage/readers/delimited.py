"""CSV and TSV. Arrow parses each stretch of the file, and Python those that Arrow will not take."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterator
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.utils import infer_compression

from sft_dask.errors import InputError
from sft_dask.storage.readers import svmlight
from sft_dask.storage.readers.base import BLOCK_BYTES, Opened, Request, open_file, refuse_member
from sft_dask.storage.readers.columns import assign_roles, not_numbers, open_table
from sft_dask.storage.readers.encoded import Integers
from sft_dask.storage.readers.layout import Layout, Record, find_layout, records
from sft_dask.storage.readers.numbers import MISSING, decimal_shown, parse_number
from sft_dask.storage.readers.spool import Spool
from sft_dask.storage.rows import Reader

HEAD_BYTES = 2**20
_LEGACY = "Windows-1252"
# A table has too few words to tell one legacy code page from another.
_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
    _LEGACY,
)
_NOT_TEXT = "it is not text, nor a Zarr, NumPy, MATLAB, HDF5 or Parquet file"
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_INTEGER = r"0|-?[1-9]\d{0,17}"
_WHOLE_FLOAT = r"-?(0|[1-9]\d{0,14})[.,]0+|-?\d\.\d+e\+0\d"


def open_text(url: str, member: str, request: Request) -> Opened:
    if member and request.want_labels:
        request = request.with_options(label_column=member)
    else:
        refuse_member(url, member)
    with open_file(url, compression=infer_compression(url)) as file:
        encoding = request.options.encoding or _detected_encoding(file.read(HEAD_BYTES))
    try:
        with _decoded(url, encoding) as text:
            head = next(_stretches(text, HEAD_BYTES), "")
        if "\0" in head:
            raise InputError(_NOT_TEXT)
        if encoding == _LEGACY and not request.options.encoding:
            request.warn(f"{url} is not UTF-8, and is read as {_LEGACY}. If that is wrong, pass --encoding")
        with _decoded(url, encoding) as text:
            if svmlight.is_svmlight(head):
                return svmlight.open_svmlight(url, text, request)
            return _Table(url, find_layout(head, request), request).read(text)
    except InputError as error:
        raise InputError(f"{url}: {error}") from error
    except UnicodeError as error:
        raise InputError(
            f"{url}: {_NOT_TEXT}. If it is text, but not {encoding} ({error}), "
            "name its encoding with --encoding (in Python, Input(data, encoding=...))"
        ) from error


def _detected_encoding(head: bytes) -> str:
    # chardet names none for what it takes for another format, as it does a header that starts with ID3.
    return chardet.detect(head, max_bytes=HEAD_BYTES, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def _decoded(url: str, encoding: str) -> io.TextIOWrapper:
    encoding = "utf-8-sig" if codecs.lookup(encoding).name in ("ascii", "utf-8") else encoding
    return io.TextIOWrapper(open_file(url, compression=infer_compression(url)), encoding, newline="")


def _stretches(text: Any, size: int) -> Iterator[str]:
    """Cut text at line ends, and not within a quoted field unless it seems never to close."""
    while stretch := text.read(size):
        lines = [stretch, text.readline()]
        quotes = sum(line.count('"') for line in lines if '"' in line)
        while quotes % 2 and len(lines) < 1000:
            lines.append(text.readline())
            quotes += lines[-1].count('"')
        yield "".join(lines).rstrip("\x1a")


class _TextColumn:
    """Labels or ids. They are integers only if every one is written as an integer, so 007 stays text."""

    def __init__(self, url: str, layout: Layout) -> None:
        self.spool, self.layout = Spool(url), layout
        self.integers = True

    def append(self, values: Any) -> None:
        if not self.layout.exact_text:
            values = pc.utf8_trim_whitespace(values)
            values = pc.replace_substring_regex(values, r'^="(.*)"$', r"\1")  # how Excel keeps zeros
        if self.integers:
            distinct = pc.unique(values)
            odd = distinct.filter(pc.invert(pc.match_substring_regex(distinct, f"^({_INTEGER})$")))
            self.integers = all(self._is_whole_or_missing(value.as_py()) for value in odd)
        self.spool.append(np.array(values.to_pylist(), str))

    def _is_whole_or_missing(self, value: str) -> bool:
        if self.layout.exact_text:
            return False
        whole = re.fullmatch(_WHOLE_FLOAT, value) and float(value.replace(",", ".")).is_integer()
        return bool(whole) or value in ("", "NA", "NaN", "nan", "#N/A")

    def reader(self) -> Reader:
        reader = Integers(self.spool) if self.integers else self.spool
        reader.may_have_header = self.layout.may_have_header
        return reader


class _Table:
    def __init__(self, url: str, layout: Layout, request: Request) -> None:
        self.url, self.layout, self.request = url, layout, request
        self.roles = assign_roles(layout.names, request)
        self.decimal = request.options.decimal
        self.features = Spool(url)
        self.texts = {
            at: _TextColumn(url, layout) for at in (self.roles.label, self.roles.id) if at is not None
        }

    def read(self, text: Any) -> Opened:
        for _ in range(self.layout.skipped_lines):
            text.readline()
        line = self.layout.skipped_lines + 1
        # Narrow tables have short lines, and each line costs far more as text in an array.
        for stretch in _stretches(text, min(BLOCK_BYTES, 2**17 * self.layout.n_fields)):
            values, texts = self._parse_quickly(stretch) or self._parse_slowly(stretch, line)
            if self.roles.features:
                self.features.append(values)
            for column, cells in zip(self.texts.values(), texts, strict=True):
                column.append(cells)
            line += stretch.count("\n") or stretch.count("\r")
        opened = open_table(
            self.roles, self.request, lambda at: self.texts[at].reader(), lambda: self.features
        )
        if not (n_rows := opened.reader.shape[0]):
            raise InputError("it has no rows below its header")
        if opened.ids and str(opened.ids.read(n_rows - 1, n_rows)[0]).lower() in _SUMMARIES:
            raise InputError("its last row is a total or a mean, not a row of data. Delete that row")
        return opened

    def _parse_quickly(self, stretch: str) -> tuple[np.ndarray, list[Any]] | None:
        layout, features = self.layout, self.roles.features
        if self.decimal is None:
            head = stretch[: stretch.find("\n", 2**14) + 1 or None]
            rows = [row for row in records(head, layout.separator) if len(row.cells) == layout.n_fields]
            self.decimal, _ = decimal_shown(row.cells[at] for row in rows for at in features)
        names = [str(at) for at in range(layout.n_fields)]
        # Until the decimal mark is known, only integers are beyond doubt.
        number = pa.int64() if self.decimal is None else pa.float64()
        types = {str(at): number for at in features} | dict.fromkeys(map(str, self.texts), pa.string())
        types |= dict.fromkeys(names[len(layout.names) :], pa.null())
        raw = stretch.encode()
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(raw),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(raw) + 1),
                pa.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
                pa.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=list(MISSING),
                    decimal_point=self.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        values = np.empty((len(features), len(table)))
        for place in range(len(features)):
            values[place] = table.column(place).to_numpy()
        texts = [table.column(str(at)) for at in self.texts]
        if features:
            irregular = bool(np.isnan(values).all(axis=0).any())
        else:
            irregular = pc.any(pc.match_substring_regex(texts[0], r"^\s*$")).as_py()
        # A quote after a space, or one left open, is read differently by Arrow.
        irregular = irregular or any(
            pc.any(pc.match_substring_regex(cells, r'^ +"|\n')).as_py() for cells in texts
        )
        return None if irregular else (values.T, texts)

    def _parse_slowly(self, stretch: str, line: int) -> tuple[np.ndarray, list[Any]]:
        features = self.roles.features
        if self.decimal is None:
            self._settle_decimal(stretch, line)
        values, texts = [], [[] for _ in self.texts]  # type: ignore[var-annotated]
        for row in self._rows(stretch, line):
            numbers = [parse_number(row.cells[at], self.decimal or ".") for at in features]
            if None in numbers:
                at = features[numbers.index(None)]
                raise not_numbers(self.layout.names[at], f"line {row.first_line} has {row.cells[at][:60]!r}")
            if features:
                values.append(np.array(numbers))
            for cells, at in zip(texts, self.texts, strict=True):
                cells.append(row.cells[at])
        return np.array(values), [pa.array(cells, pa.string()) for cells in texts]

    def _settle_decimal(self, stretch: str, line: int) -> None:
        features = self.roles.features
        self.decimal, doubtful = decimal_shown(
            row.cells[at] for row in self._rows(stretch, line) for at in features
        )
        if doubtful is None:
            return
        if "," not in doubtful and self.layout.separator != ";":
            self.decimal = "."
            return
        where = next(row.first_line for row in self._rows(stretch, line) if doubtful in row.cells)
        raise InputError(
            f"{doubtful!r} in line {where} could have a decimal mark or a thousands mark. "
            "Pass --decimal . or --decimal , (in Python, Input(data, decimal=...))"
        )

    def _rows(self, stretch: str, line: int) -> Iterator[Record]:
        layout, width = self.layout, len(self.layout.names)
        lines = stretch.split("\n") if '"' in stretch else []
        for row in records(stretch, layout.separator, line):
            cells, at = row.cells, row.first_line - line
            # pandas writes "" for a missing value that is alone in its line.
            if not row.filled and not (width == 1 and at < len(lines) and lines[at].strip() == '""'):
                continue
            if width > 1 and all(set(cell.strip()) <= set("-=") for cell in cells):
                continue  # a rule under the header
            if cells[0].startswith("#") and len(cells) != layout.n_fields:
                continue
            if (
                layout.has_header
                and cells[width - 1 : width] == [layout.names[-1]]
                and self._is_header(cells)
            ):
                continue
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"line {row.first_line} has {len(cells)} fields, but the table has {width}: "
                    f"{layout.separator.join(cells)[:60]!r}"
                )
            if row.last_line > row.first_line:
                self._check_quotes(stretch, row)
            yield row

    def _is_header(self, cells: list[str]) -> bool:
        """Files joined end to end repeat their header. In one column of text, it may be a label."""
        names = [name if not name.startswith("Unnamed: ") else "" for name in self.layout.names]
        return (
            len(names) > 1 and cells[: len(names)] == names and not all(map(str.isdigit, filter(None, names)))
        )

    def _check_quotes(self, stretch: str, row: Record) -> None:
        """Refuse a quote left open, which would swallow the rows after it."""
        swallowed = any(
            len(next(csv.reader([part], delimiter=self.layout.separator), [])) >= self.layout.n_fields > 2
            for cell in row.cells
            for part in cell.splitlines()[1:]
        )
        if swallowed or (stretch.count('"') % 2 and row.cells[-1].endswith("\n")):
            raise InputError(f"line {row.first_line} opens a quote that is not closed")
