"""Find, from its first lines, how a text table is laid out: separator, titles and header.

csv.Sniffer, which pandas asks, misreads tables with titles, comments, aligned columns or decimal commas.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from sft_dask.errors import InputError
from sft_dask.io.readers.base import Request
from sft_dask.io.readers.tables.vectors import is_null, is_vector
from sft_dask.io.readers.tables.wavelengths import wavelengths
from sft_dask.io.readers.text.lines import MAX_FIELDS
from sft_dask.io.readers.text.numbers import decimal_shown, is_number, is_text, parse_number
from sft_dask.io.readers.text.numeric_headers import is_second_axis, judge_first_row

_USUAL_NAME = re.compile(r"(.*[ _.])?(labels?|class(es)?|target|category|y|id)", re.IGNORECASE)
_HEADER_FLAGS = "Pass --header or --no-header (in Python, Input(data, header=...))"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class TooWideError(InputError):
    """No other separator can help."""


@dataclass(frozen=True)
class Record:
    first_line: int
    last_line: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


@dataclass(frozen=True)
class Body:
    """The start of a table, below its titles."""

    separator: str
    first: Record
    cells: list[str]
    """Those of the first record, in line with the rest."""
    rest: list[Record]
    n_fields: int
    width: int
    numeric: list[int]
    is_quoted: bool
    """A program quoted the text, so that spaces around it are meant."""


def records(text: str, separator: str, first_line: int = 1) -> Iterator[Record]:
    """Parse text, leaving out blank lines. A space as the separator means any run of blanks."""
    reader = csv.reader(_lines(text, separator), delimiter=separator, skipinitialspace=True)
    done = first_line - 1
    try:
        for cells in reader:
            last = first_line - 1 + reader.line_num
            if cells:
                yield Record(done + 1, last, cells)
            done = last
    except csv.Error as error:
        raise InputError(
            f"line {done + 1} has an unclosed quote, or a cell longer than the limit of "
            f"{csv.field_size_limit():,} characters ({error})"
        ) from error


def cells_of(row: Record, width: int, separator: str) -> list[str]:
    if len(row.cells) < width or any(cell.strip() for cell in row.cells[width:]):
        raise InputError(
            f"line {row.first_line} has {len(row.cells)} fields, but the table has {width}: "
            f"{separator.join(row.cells)[:60]!r}"
        )
    return row.cells


def _lines(text: str, separator: str) -> Iterator[str]:
    for match in _LINE.finditer(text):
        line = match[0]
        if separator == " ":
            line = line.replace("\t", " ").strip(" \r\n") + "\n"
        if len(line) >= MAX_FIELDS and line.count(separator) >= MAX_FIELDS:
            raise TooWideError(f"a line has more fields than the limit of {MAX_FIELDS:,}")
        yield line


def find_body(head: str, request: Request) -> Body:
    hint = re.match(r'"?sep=([^"\r\n])"?\s*?[\r\n]', head)  # Excel's way to name the separator
    separator = request.options.separator or (hint[1] if hint else _find_separator(head, request))
    rows = [row for row in _sample(head, separator, 100_000) if row.filled][bool(hint) :]
    if not rows:
        raise InputError("it has no rows")
    n_fields = _usual_width(rows)
    body = [row for row in rows if len(row.cells) == n_fields]
    width = next(at + 1 for at in reversed(range(n_fields)) if any(row.cells[at].strip() for row in body))
    # A spreadsheet pads its titles and notes to the width of the table.
    full = [row for row in body[:2000] if 2 * len(row.filled) > width and any(map(is_number, row.cells[:50]))]
    later = full if len(full) > 2 else body
    later = later[len(later) // 2 :][:20]
    numeric = [at for at in range(width) if _mostly_numbers([row.cells[at] for row in later])]

    start = 0
    while start < len(rows) - 1 and _is_title(rows, start, n_fields, width, numeric, request):
        start += 1
    first, rest = rows[start], [row for row in rows[start + 1 :] if len(row.cells) == n_fields]
    cells = first.cells
    if cells[0] == "#" and len(cells) == width + 1:
        cells = cells[1:]  # numpy.savetxt's header, between spaces
    elif len(cells) == width - 1 and _has_row_names(rest):
        cells = ["", *cells]  # R leaves the first column out of the header
    line = next(islice(_LINE.finditer(head), first.first_line - 1, None))[0]
    return Body(separator, first, cells, rest, n_fields, width, numeric, line.startswith('"'))


def find_header(body: Body, request: Request) -> tuple[tuple[str, ...], Record | None]:
    """Return the names of the columns, and the header's last record if there is a header."""
    last, cells, width = body.first, body.cells, body.width
    if not (_is_header(body, request) if request.options.header is None else request.options.header):
        return tuple(map(str, range(width))), None
    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
        raise InputError(
            f"the header in line {last.first_line} has {len(cells)} fields, but the rows have {width}. "
            "If that line is a title, pass --no-header"
        )
    names = _without_thousands_marks(_names(cells[:width]), body, request)
    while merged := _with_second_header(names, body, last):
        last, names = merged
        request.warn(f"line {last.first_line} is a second line of the header, not a sample")
    return names, last


def _without_thousands_marks(names: tuple[str, ...], body: Body, request: Request) -> tuple[str, ...]:
    """Spell the wavelength 1,100 as 1100, where the values show that the comma is no decimal mark."""
    cells = (row.cells[at] for row in body.rest[:5] for at in body.numeric[len(body.numeric) // 2 :][:100])
    if (decimal := request.options.decimal or decimal_shown(cells)[0]) is None:
        return names
    mark = rf"[{'.' if decimal == ',' else ','}\s'\u2019]"
    grouped = re.compile(rf"[1-9]\d?{mark}\d{{3}}([{decimal}]\d+)?")
    plain = tuple(re.sub(mark, "", name) if grouped.fullmatch(name) else name for name in names)
    return plain if wavelengths(plain) else names


def _with_second_header(
    names: tuple[str, ...], body: Body, above: Record
) -> tuple[Record, tuple[str, ...]] | None:
    """Return the next line if it is an axis or the units of spectra, with the names that both give."""
    row, *rest = [row for row in body.rest[:25] if row.first_line > above.first_line] or [above]
    cells = [cell.strip() for cell in row.cells[: body.width]]
    ours, theirs = wavelengths(names), wavelengths(cells)
    places = list(ours or theirs)[:5000]
    if 2 * len(places) <= len(body.numeric) or not rest:
        return None
    # Two more lines may belong to the header, so the samples to compare with start below those.
    compared = row, *(rest[2:] or rest[-1:])
    table = np.array([[_value(other.cells[at]) for at in places] for other in compared])
    are_units = ours and all(is_text(cells[at]) for at in places)
    if not (are_units or is_second_axis(table[0], table[1:])):
        return None
    merged = list(names)
    for at, name in enumerate(names):
        if (at in theirs and not ours) or (name.startswith("Unnamed: ") and is_text(cells[at])):
            merged[at] = cells[at]
    return row, tuple(merged)


def vector_columns(body: Body, names: tuple[str, ...], request: Request) -> list[int]:
    """A column that is named alone, and is empty so far, may be one that a backfill has yet to reach."""
    rows = [row.cells for row in (*body.rest, body.first) if len(row.cells) == body.n_fields]
    firsts = (next((row[at] for row in rows if not is_null(row[at])), "") for at in range(body.width))
    wanted = request.options.columns if isinstance(request.options.columns, str) else None
    return [at for at, cell in enumerate(firsts) if is_vector(cell) or cell == names[at] == wanted]


def _sample(head: str, separator: str, n_cells: int) -> Iterator[Record]:
    for count, row in enumerate(records(head, separator)):
        yield row
        n_cells -= len(row.cells)
        if n_cells < 0 and count > 20:
            return


def _usual_width(rows: list[Record]) -> int:
    """The commonest number of fields. Numbers count more than notes, and later rows win a tie over titles."""
    weights: Counter[int] = Counter()
    for row in reversed(rows[:2000]):
        weights[len(row.cells)] += 3 if len(row.cells) > 1 and all(map(is_number, row.cells[-2:])) else 1
    return weights.most_common(1)[0][0]


def _find_separator(head: str, request: Request) -> str:
    """Take the separator that splits lines evenly into the most numbers: 1,5;2,5 splits at ';'."""
    options = request.options
    best, best_score, best_evenness = ",", (False, 0.0), 0.0
    for separator in "\t;,| ":
        try:
            rows = [row for row in _sample(head, separator, 2000) if row.filled]
        except TooWideError:
            raise
        except InputError:
            continue
        width = _usual_width(rows) if rows else 1
        body = [row.cells for row in rows if len(row.cells) == width]
        if width == 1 or separator == options.decimal:
            continue
        cells = [cell for row in body[-10:] for cell in row[:200]]
        if any(is_vector(cell) for row in body for cell in row[:50]):
            return separator
        numbers = sum(map(is_number, cells)) / len(cells)
        names_a_column = any(cell in (options.label_column, options.id_column) for cell in body[0])
        evenness = len(body) / len(rows)
        if separator == " " and (evenness < best_evenness or (numbers < 0.6 and not names_a_column)):
            continue
        # Stray separators within one column of labels split some lines and not others.
        score = (evenness > 0.5, numbers + 1e-6)
        if score > best_score:
            best, best_score, best_evenness = separator, score, evenness
        if best == "\t" and evenness > 0.9:
            break
    return best


def _mostly_numbers(cells: list[str]) -> bool:
    return sum(map(is_number, cells)) > sum(map(is_text, cells))


def _is_title(
    sample: list[Record], start: int, n_fields: int, width: int, numeric: list[int], request: Request
) -> bool:
    rows = sample[start : start + 60]
    row, following = rows[0], rows[1]
    cells, filled = row.cells, row.filled
    if cells[0].startswith("#") and (len(cells) != n_fields or following.cells[0].startswith("#")):
        return len(cells) != n_fields + 1 or cells[0] != "#" or following.cells[0].startswith("#")
    if not any(map(is_text, filled)):
        return len(cells) == 1 < width
    gap = following.first_line > row.last_line + 1
    if width == 1 and len(filled) == 1 and not numeric:
        # Among text labels, a title is a line that never recurs, above a gap or a usual header.
        values = [other.cells[0] for other in sample[start:]]
        spaced = len(rows) > 2 and rows[2].first_line > following.last_line + 1
        above = any(_USUAL_NAME.fullmatch(value) and values.count(value) == 1 for value in values[1:5])
        usual = _USUAL_NAME.fullmatch(cells[0]) and values.count(values[1]) > 1
        return values.count(cells[0]) == 1 and (above or (gap and not spaced and not usual))
    has_numbers = len(cells) == n_fields and any(is_number(cells[at]) for at in numeric)
    if has_numbers and not (gap and 2 * len(filled) <= width):
        return False
    if len(cells) not in (width, n_fields):
        if len(cells) == width - 1 and _has_row_names(rows[1:]) and is_number(following.cells[-1]):
            return False
        header_follows = len(following.cells) != n_fields or _has_words(following, numeric) or not numeric
        return len(filled) == 1 or header_follows or request.options.header is False
    if not _has_words(following, numeric):
        return len(filled) == 1 < width and bool(cells[0].strip())
    return gap or len(filled) == 1 or 2 * len(filled) < width


def _has_words(row: Record, numeric: list[int]) -> bool:
    return any(is_text(row.cells[at]) for at in numeric if at < len(row.cells))


def _has_row_names(rows: list[Record], base: int = 1) -> bool:
    firsts = [row.cells[0] for row in rows[:50]]
    counted = firsts == [str(number) for number in range(base, len(firsts) + base)]
    return len(set(firsts)) == len(firsts) and (counted or all(map(is_text, firsts)))


def _is_header(body: Body, request: Request) -> bool:
    cells, rest, width, numeric, options = body.cells, body.rest, body.width, body.numeric, request.options
    named = {str(name).casefold() for name in (options.label_column, options.id_column) if name is not None}
    if any(cell.strip().casefold() in named and is_text(cell) for cell in cells):
        return True
    if len(cells) < width or not rest:
        return any(map(is_text, cells))
    if cells[width - 1] == "label" and not any(map(is_number, cells)):  # as our own results are headed
        return True
    words = [cells[at] for at in numeric if is_text(cells[at])]
    numbers = [cells[at].strip() for at in numeric if is_number(cells[at])]
    if words and len(words) >= len(numbers):
        return width > 1 or all(row.cells[0] != cells[0] for row in rest)
    if not numbers:
        return _is_header_of_text(cells, rest, width)
    where = f"line {body.first.first_line}"
    if numbers == [str(count) for count in range(len(numbers))]:
        # The header that pandas gives an array, unless these are ordinary values here.
        unusual = any(not row.cells[at].strip().lstrip("-").isdigit() for row in rest[:20] for at in numeric)
        if not cells[0].strip() or words or len(numbers) > 5 or (unusual and len(numbers) > 1):
            return True
        if len(numbers) > 1 and all(row.cells != cells for row in rest):
            raise InputError(f"{where} could be data, or a header that counts the columns. {_HEADER_FLAGS}")
        return False
    if not cells[0].strip() and len(rest) > 2 and (_has_row_names(rest) or _has_row_names(rest, 0)):
        return True  # an index, as pandas writes it
    places = [at for at in numeric if is_number(cells[at])][:5000]
    below = [row.cells for row in rest[:20] if is_number(row.cells[places[-1]])]
    below = [row for row in below if any(row[at] != cells[at] for at in places)]  # a header may recur
    table = np.array([[_value(row[at]) for at in places] for row in (cells, *(below or [rest[0].cells]))])
    if len(table) > 2 and is_second_axis(table[1], table[3:] if len(table) > 3 else table[2:]):
        table = np.delete(table, 1, axis=0)
    verdict = judge_first_row(table, is_named=bool(words) or not cells[0].strip())
    if verdict == "unclear":
        raise InputError(f"{where} could be data, or a header of numbers such as years. {_HEADER_FLAGS}")
    if verdict == "likely header":
        request.warn(f"{where} is taken as a header of numbers, such as wavelengths. {_HEADER_FLAGS}")
    elif words and verdict != "header":
        raise InputError(f"{where} has numbers and the text {words[0]!r}. Is it a header? {_HEADER_FLAGS}")
    elif verdict == "odd data":
        request.warn(f"{where} is taken as data, though it is unlike the other lines. {_HEADER_FLAGS}")
    return verdict in ("header", "likely header")


def _value(cell: str) -> float:
    return parse_number(cell.replace(",", "."), ".") or parse_number(cell, ".") or 0.0


def _is_header_of_text(cells: list[str], rest: list[Record], width: int) -> bool:
    """Labels recur, and the name above them does not."""
    for at in range(width):
        counts = Counter(row.cells[at].strip() for row in rest)
        if cells[at].strip() not in counts and (is_text(cells[at]) or cells[at] == "0"):
            alone = sum(count == 1 for count in counts.values())
            if _USUAL_NAME.fullmatch(cells[at].strip()) or alone <= 0.2 * len(rest):
                return True
    return False


def _names(cells: list[str]) -> tuple[str, ...]:
    names = [cell.strip() for cell in cells]
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes a header
    return tuple(name or f"Unnamed: {at}" for at, name in enumerate(names))
