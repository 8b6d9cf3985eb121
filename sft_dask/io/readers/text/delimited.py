"""CSV and TSV. Arrow parses each stretch of the file, and Python those that Arrow will not take."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sft_dask.errors import InputError
from sft_dask.io.readers.base import BLOCK_BYTES, Opened, Request
from sft_dask.io.readers.encoded import NO_INTEGER, Integers
from sft_dask.io.readers.spool import Spool
from sft_dask.io.readers.tables.columns import assign_roles, not_numbers, open_table
from sft_dask.io.readers.tables.vectors import VectorSpool
from sft_dask.io.readers.tables.wavelengths import wavelengths
from sft_dask.io.readers.text.layout import Record, cells_of, find_body, find_header, records, vector_columns
from sft_dask.io.readers.text.lines import next_line, stretches
from sft_dask.io.readers.text.notes import without_notes
from sft_dask.io.readers.text.numbers import MISSING, TWO_WAYS, decimal_shown, is_text, parse_number
from sft_dask.io.rows import Reader, check_padding

_WIDEST_FOR_ARROW = 30_000  # it takes kilobytes for each column
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_INTEGER = r"0|-?[1-9]\d{0,17}"
_WHOLE_FLOAT = r"-?(0|[1-9]\d{0,14})[.,]0+|-?\d\.\d+e\+0\d"


def open_delimited(url: str, head: str, text: IO[str], request: Request) -> Opened:
    return _Table(url, head, request).read(text)


def _matches(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


class TextColumn:
    """Labels or ids. They are integers only if every one is written as an integer, so 007 stays text."""

    def __init__(self, url: str, name: str, exact: bool) -> None:
        """`exact` says that a program quoted the text, so that spaces around it are meant."""
        self.spool, self.name, self.exact = Spool(url), f"column {name!r}", exact
        self.integers, self.longest = True, 0

    def append(self, values: Any) -> None:
        self.longest = max(self.longest, pc.max(pc.utf8_length(values)).as_py() or 0)
        check_padding(self.longest, self.spool.shape[0] + len(values), self.name)
        if not self.exact:
            values = pc.utf8_trim_whitespace(values)
            values = pc.replace_substring_regex(values, r'^="(.*)"$', r"\1")  # how Excel keeps zeros
        if self.integers:
            distinct = pc.unique(values)
            odd = distinct.filter(pc.invert(pc.match_substring_regex(distinct, f"^({_INTEGER})$")))
            self.integers = all(self._is_whole_or_missing(value.as_py()) for value in odd)
        self.spool.append(np.array(values.to_pylist(), str))

    def _is_whole_or_missing(self, value: str) -> bool:
        if self.exact:
            return not value
        whole = re.fullmatch(_WHOLE_FLOAT, value) and float(value.replace(",", ".")).is_integer()
        return bool(whole) or value in NO_INTEGER

    def reader(self) -> Reader:
        return Integers(self.spool) if self.integers else self.spool


class _Table:
    def __init__(self, url: str, head: str, request: Request) -> None:
        self.body = body = find_body(head, request)
        names, self.header = find_header(body, request)
        self.roles = roles = assign_roles(names, request, vectors=vector_columns(body, names, request))
        self.names, self.request, self.decimal = names, request, request.options.decimal
        bands = wavelengths(names)
        self.axis = [bands[at] for at in roles.features] if bands.keys() >= {*roles.features} else []
        self.features = VectorSpool(url, names[roles.features[0]]) if roles.of_vectors else Spool(url)
        self.texts = {at: TextColumn(url, names[at], body.is_quoted) for at in roles.beside()}

    def read(self, text: IO[str]) -> Opened:
        body, request = self.body, self.request
        line = self.header.last_line + 1 if self.header else body.first.first_line
        for _ in range(line - 1):
            next_line(text)
        # Narrow tables have short lines, and each line costs far more as text in an array.
        pieces = stretches(text, min(BLOCK_BYTES, 2**17 * body.n_fields))
        for stretch in pieces if self.roles.of_vectors else without_notes(pieces, body, request):
            for column, cells in zip(self.texts.values(), self._add_features(stretch, line), strict=True):
                if body.is_quoted and '"NA"' not in stretch:  # R quotes all text but a missing value
                    cells = pc.if_else(pc.equal(cells, "NA"), "", cells)
                column.append(cells)
            line += stretch.count("\n") or stretch.count("\r")
        opened = open_table(self.roles, request, lambda at: self.texts[at].reader(), lambda: self.features)
        opened.reader.may_have_header = request.options.header is self.header is None and body.cells == ["0"]
        if not (n_rows := opened.reader.shape[0]):
            raise InputError("it has no rows below its header")
        ids = opened.ids or opened.held_ids
        for name in map(str, ids.read(max(0, n_rows - 4), n_rows) if ids else ()):
            if name.lower() in _SUMMARIES:
                raise InputError(f"its row {name!r} is a total or a mean, not data. Delete such rows")
        return opened

    def _add_features(self, stretch: str, line: int) -> list[Any]:
        """Stage the features of a stretch, and return the cells of the columns beside them."""
        parsed = None if self.roles.of_vectors else self._parse_quickly(stretch)
        if parsed is None and self.decimal is None and not self.roles.of_vectors:
            self._settle_decimal(stretch, line)
            parsed = self._parse_quickly(stretch)
        values, texts = parsed or self._parse_slowly(stretch, line)
        if isinstance(self.features, VectorSpool):
            self.features.add(values)
        elif self.roles.features and len(values):
            if self.axis:  # files joined end to end repeat it, and so do pairs of columns
                is_sample = ~np.isclose(values, self.axis, rtol=1e-6).all(axis=1)
                values, texts = np.asarray(values)[is_sample], [cells.filter(is_sample) for cells in texts]
            self.features.append(np.asarray(values))
        return texts

    def _parse_quickly(self, stretch: str) -> tuple[Any, list[Any]] | None:
        features, names = self.roles.features, [str(at) for at in range(self.body.n_fields)]
        if len(names) > _WIDEST_FOR_ARROW:
            return None
        # Until the decimal mark is known, only integers are beyond doubt.
        number = pa.int64() if self.decimal is None else pa.float64()
        types = {str(at): number for at in features} | dict.fromkeys(map(str, self.texts), pa.string())
        types |= dict.fromkeys(names[len(self.names) :], pa.null())
        raw = stretch.encode()
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(raw),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(raw) + 1),
                pa.csv.ParseOptions(delimiter=self.body.separator, newlines_in_values=True),
                pa.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=list(MISSING),
                    decimal_point=self.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        values = np.array([column.to_numpy() for column in table.columns[: len(features)]], float)
        texts = [table.column(str(at)) for at in self.texts]
        has_blank_row = np.isnan(values).all(axis=0).any() if features else _matches(texts[0], r"^\s*$")
        # Arrow misreads a quote after a space. Rows vanish behind an open one, even in a column left out.
        has_stray_quote = any(_matches(cells, r'^ +"|\n') for cells in texts)
        lacks_rows = '"' in stretch and len(table) < stretch.count("\n")
        return None if has_blank_row or has_stray_quote or lacks_rows else (values.T, texts)

    def _parse_slowly(self, stretch: str, line: int) -> tuple[Any, list[Any]]:
        values, beside = [], []
        for row in self._rows(stretch, line):
            values.append(row.cells[self.roles.features[0]] if self.roles.of_vectors else self._numbers(row))
            beside.append({at: row.cells[at] for at in self.texts})
        return values, [pa.array([cells[at] for cells in beside], pa.string()) for at in self.texts]

    def _numbers(self, row: Record) -> np.ndarray:
        numbers = [parse_number(row.cells[at], self.decimal or ".") for at in self.roles.features]
        if None in numbers:
            cell = row.cells[at := self.roles.features[numbers.index(None)]]
            raise not_numbers(self.names[at], f"line {row.first_line} has {cell[:60]!r}", cell)
        return np.array(numbers)

    def _settle_decimal(self, stretch: str, line: int) -> None:
        cells = (row.cells[at] for row in self._rows(stretch, line) for at in self.roles.features)
        self.decimal, doubtful = decimal_shown(cells)
        if doubtful and ("," in doubtful or self.body.separator == ";"):
            where = next(row.first_line for row in self._rows(stretch, line) if doubtful in row.cells)
            raise InputError(f"{doubtful!r} in line {where} {TWO_WAYS}")
        self.decimal = "." if doubtful else self.decimal

    def _rows(self, stretch: str, line: int) -> Iterator[Record]:
        body, width = self.body, len(self.names)
        lines = list(io.StringIO(stretch, newline="")) if '"' in stretch else []
        for row in records(stretch, body.separator, line):
            cells, at = row.cells, row.first_line - line
            # pandas writes "" for a missing value that is alone in its line.
            is_blank = not row.filled and not (width == 1 and at < len(lines) and lines[at].strip() == '""')
            is_rule = width > 1 and all(set(cell.strip()) <= set("-=") for cell in cells)
            is_comment = cells[0].startswith("#") and len(cells) != body.n_fields
            if not (is_blank or is_rule or is_comment or (self.header and self._is_header(cells))):
                cells_of(row, width, body.separator)
                if row.last_line > row.first_line:
                    self._check_quotes(lines[at : row.last_line - line + 1], row)
                yield row

    def _is_header(self, cells: list[str]) -> bool:
        """Files joined end to end repeat their header. In one column of text, it may be a label."""
        if len(self.names) == 1 or self.names[-1] not in cells[len(self.names) - 1 :]:
            return False
        names = ["" if name.startswith("Unnamed: ") else name for name in self.names]
        return cells[: len(names)] == names and not all(map(str.isdigit, filter(None, names)))

    def _check_quotes(self, lines: list[str], row: Record) -> None:
        """Refuse a quote left open, which would swallow the rows after it."""
        unquoted = records("".join(lines).replace('"', "'"), self.body.separator)
        whole = [alone.cells for alone in unquoted if len(alone.cells) == self.body.n_fields > 1]
        swallowed = sum(not any(is_text(cells[at]) for at in self.roles.features) for cells in whole)
        if swallowed > 1 or (sum(line.count('"') for line in lines) % 2 and row.cells[-1].endswith("\n")):
            raise InputError(
                f"line {row.first_line} opens a quote that it does not close. "
                'Write a quote mark within a cell twice, and quote the whole cell: "a""b"'
            )
