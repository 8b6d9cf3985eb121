"""CSV and TSV. Arrow parses each stretch of the file, and Python those that Arrow will not take."""

from __future__ import annotations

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
from sft_dask.io.readers.text.layout import Layout, Record, cells_of, find_layout, records
from sft_dask.io.readers.text.lines import next_line, stretches
from sft_dask.io.readers.text.notes import without_notes
from sft_dask.io.readers.text.numbers import MISSING, TWO_WAYS, decimal_shown, is_text, parse_number
from sft_dask.io.rows import Reader, check_padding

_WIDEST_FOR_ARROW = 30_000  # it takes kilobytes for each column
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_INTEGER = r"0|-?[1-9]\d{0,17}"
_WHOLE_FLOAT = r"-?(0|[1-9]\d{0,14})[.,]0+|-?\d\.\d+e\+0\d"


def open_delimited(url: str, head: str, text: IO[str], request: Request) -> Opened:
    return _Table(url, find_layout(head, request), request).read(text)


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
    def __init__(self, url: str, layout: Layout, request: Request) -> None:
        self.url, self.layout, self.request = url, layout, request
        self.roles = roles = assign_roles(layout.names, request, vectors=layout.vectors)
        self.decimal = request.options.decimal
        bands = wavelengths(layout.names)
        self.axis = [bands[at] for at in roles.features] if bands.keys() >= {*roles.features} else []
        self.features = VectorSpool(url, layout.names[roles.features[0]]) if roles.of_vectors else Spool(url)
        self.texts = {at: TextColumn(url, layout.names[at], layout.exact_text) for at in roles.beside()}

    def read(self, text: IO[str]) -> Opened:
        for _ in range(self.layout.skipped_lines):
            next_line(text)
        line = self.layout.skipped_lines + 1
        # Narrow tables have short lines, and each line costs far more as text in an array.
        pieces = stretches(text, min(BLOCK_BYTES, 2**17 * self.layout.n_fields))
        for stretch in (
            pieces if self.roles.of_vectors else without_notes(pieces, self.layout.body, self.request)
        ):
            for column, cells in zip(self.texts.values(), self._add_features(stretch, line), strict=True):
                if self.layout.exact_text and '"NA"' not in stretch:  # R quotes all text but a missing value
                    cells = pc.if_else(pc.equal(cells, "NA"), "", cells)
                column.append(cells)
            line += stretch.count("\n") or stretch.count("\r")
        opened = open_table(
            self.roles, self.request, lambda at: self.texts[at].reader(), self.features.finished
        )
        opened.reader.may_have_header = self.layout.may_have_header
        if not (n_rows := opened.reader.shape[0]):
            raise InputError("it has no rows below its header")
        ids = opened.ids or opened.held_ids
        for name in map(str, ids.read(max(0, n_rows - 4), n_rows) if ids else ()):
            if name.lower() in _SUMMARIES:
                raise InputError(
                    f"its row {name!r} is a total or a mean, not a row of data. Delete such rows"
                )
        return opened

    def _add_features(self, stretch: str, line: int) -> list[Any]:
        """Stage the features of a stretch, and return the cells of the columns beside them."""
        if isinstance(self.features, VectorSpool):
            rows = [row.cells for row in self._rows(stretch, line)]
            self.features.add([cells[self.roles.features[0]] for cells in rows])
            return [pa.array([cells[at] for cells in rows], pa.string()) for at in self.texts]
        values, texts = self._parse_quickly(stretch) or self._parse_slowly(stretch, line)
        if len(self.axis) and len(values):  # files joined end to end repeat it, and so do pairs of columns
            is_sample = ~np.isclose(values, self.axis, rtol=1e-6).all(axis=1)
            values, texts = values[is_sample], [cells.filter(is_sample) for cells in texts]
        if self.roles.features:
            self.features.append(values)
        return texts

    def _parse_quickly(self, stretch: str) -> tuple[np.ndarray, list[Any]] | None:
        layout, features = self.layout, self.roles.features
        if layout.n_fields > _WIDEST_FOR_ARROW:
            return None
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
        # So may rows vanish into a column that is not read.
        irregular = irregular or ('"' in stretch and len(table) < stretch.count("\n"))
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
                cell = row.cells[at]
                raise not_numbers(self.layout.names[at], f"line {row.first_line} has {cell[:60]!r}", cell)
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
        raise InputError(f"{doubtful!r} in line {where} {TWO_WAYS}")

    def _rows(self, stretch: str, line: int) -> Iterator[Record]:
        layout, width = self.layout, len(self.layout.names)
        lines = list(io.StringIO(stretch, newline="")) if '"' in stretch else []
        for row in records(stretch, layout.separator, line):
            cells, at = row.cells, row.first_line - line
            # pandas writes "" for a missing value that is alone in its line.
            if not row.filled and not (width == 1 and at < len(lines) and lines[at].strip() == '""'):
                continue
            if width > 1 and all(set(cell.strip()) <= set("-=") for cell in cells):
                continue  # a rule under the header
            if cells[0].startswith("#") and len(cells) != layout.n_fields:
                continue
            if layout.has_header and self._is_header(cells):
                continue
            cells_of(row, width, layout.separator)
            if row.last_line > row.first_line:
                self._check_quotes(lines[at : row.last_line - line + 1], row)
            yield row

    def _is_header(self, cells: list[str]) -> bool:
        """Files joined end to end repeat their header. In one column of text, it may be a label."""
        if len(self.layout.names) == 1 or self.layout.names[-1] not in cells[len(self.layout.names) - 1 :]:
            return False
        names = ["" if name.startswith("Unnamed: ") else name for name in self.layout.names]
        return cells[: len(names)] == names and not all(map(str.isdigit, filter(None, names)))

    def _check_quotes(self, lines: list[str], row: Record) -> None:
        """Refuse a quote left open, which would swallow the rows after it."""
        layout, features, swallowed = self.layout, self.roles.features, 0
        for alone in records("".join(lines).replace('"', "'"), layout.separator):
            cells = alone.cells
            if len(cells) == layout.n_fields > 1 and not any(is_text(cells[at]) for at in features):
                swallowed += 1
        if swallowed > 1 or (sum(line.count('"') for line in lines) % 2 and row.cells[-1].endswith("\n")):
            raise InputError(
                f"line {row.first_line} opens a quote that it does not close. "
                'Write a quote mark within a cell twice, and quote the whole cell: "a""b"'
            )
