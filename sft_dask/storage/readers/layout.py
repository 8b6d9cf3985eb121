"""Find, from its first lines, how a text table is laid out: separator, titles and header.

csv.Sniffer, which pandas asks, misreads tables with titles, comments, aligned columns or decimal commas.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from sft_dask.errors import InputError
from sft_dask.storage.readers.base import Request
from sft_dask.storage.readers.numbers import is_number, is_text, parse_number

_USUAL_NAME = re.compile(r"(.*[ _.])?(labels?|class(es)?|target|category|y|id)", re.IGNORECASE)
_HEADER_FLAGS = "Pass --header or --no-header (in Python, Input(data, header=...))"


@dataclass(frozen=True)
class Record:
    first_line: int
    last_line: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped_lines: int
    names: tuple[str, ...]
    has_header: bool
    n_fields: int
    """The fields in a line. Those beyond `names` are empty, as when each line ends in a separator."""
    exact_text: bool
    """Text is quoted by a program, so that spaces around it are meant."""
    may_have_header: bool = False


def records(text: str, separator: str, first_line: int = 1) -> Iterator[Record]:
    """Parse text, leaving out blank lines. A space as the separator means any run of blanks."""
    lines = io.StringIO(text, newline="")
    source = (line.replace("\t", " ").strip(" \r\n") for line in lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    done = first_line - 1
    try:
        for cells in reader:
            last = first_line - 1 + reader.line_num
            if cells:
                yield Record(done + 1, last, cells)
            done = last
    except csv.Error as error:
        raise InputError(
            f"line {done + 1} cannot be parsed, perhaps for an unclosed quote: {error}"
        ) from error


def find_layout(head: str, request: Request) -> Layout:
    hint = re.match(r'"?sep=(.)"?\s*?[\r\n]', head)  # Excel's way to name the separator
    separator = request.options.separator or (hint[1] if hint else _find_separator(head, request))
    rows = [row for row in _sample(head, separator, 100_000) if row.filled][bool(hint) :]
    if not rows:
        raise InputError("it has no rows")
    n_fields = _usual_width(rows)
    body = [row for row in rows if len(row.cells) == n_fields]
    width = next(at + 1 for at in reversed(range(n_fields)) if any(row.cells[at].strip() for row in body))
    later = body[len(body) // 2 :][:20]
    numeric = [at for at in range(width) if _mostly_numbers([row.cells[at] for row in later])]

    start = 0
    while start < len(rows) - 1 and _is_title(rows[start:], n_fields, width, numeric, request):
        start += 1
    first, rest = rows[start], [row for row in rows[start + 1 :] if len(row.cells) == n_fields]
    cells = first.cells
    if cells[0] == "#" and len(cells) == width + 1:
        cells = cells[1:]  # numpy.savetxt's header, between spaces
    elif len(cells) == width - 1 and _has_row_names(rest):
        cells = ["", *cells]  # R leaves the first column out of the header
    has_header = request.options.header
    if has_header is None:
        has_header = _is_header(first, cells, rest, width, numeric, request)
    if has_header and (len(cells) < width or any(cell.strip() for cell in cells[width:])):
        raise InputError(
            f"the header in line {first.first_line} has {len(cells)} fields, but the rows have {width}. "
            "If that line is a title, pass --no-header"
        )
    names = _names(cells[:width]) if has_header else tuple(map(str, range(width)))
    line = next(islice(io.StringIO(head, newline=""), first.first_line - 1, None))
    return Layout(
        separator,
        first.last_line if has_header else first.first_line - 1,
        names,
        has_header,
        n_fields,
        exact_text=line.startswith('"'),
        may_have_header=request.options.header is None and not has_header and cells == ["0"],
    )


def _sample(head: str, separator: str, n_cells: int) -> Iterator[Record]:
    for count, row in enumerate(records(head, separator)):
        yield row
        n_cells -= len(row.cells)
        if n_cells < 0 and count > 20:
            return


def _usual_width(rows: list[Record]) -> int:
    """The commonest number of fields. Later rows win a tie, since titles come first."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _find_separator(head: str, request: Request) -> str:
    """Take the separator that splits lines evenly into the most numbers: 1,5;2,5 splits at ';'."""
    options = request.options
    best, best_score, best_evenness = ",", (False, 0.0), 0.0
    for separator in "\t;,| ":
        try:
            rows = [row for row in _sample(head, separator, 2000) if row.filled]
        except InputError:
            continue
        width = _usual_width(rows) if rows else 1
        body = [row.cells for row in rows if len(row.cells) == width]
        if width == 1 or separator == options.decimal:
            continue
        cells = [cell for row in body[-10:] for cell in row[:200]]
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


def _is_title(rows: list[Record], n_fields: int, width: int, numeric: list[int], request: Request) -> bool:
    row, following = rows[0], rows[1]
    cells, filled = row.cells, row.filled
    if cells[0].startswith("#") and (len(cells) != n_fields or following.cells[0].startswith("#")):
        return len(cells) != n_fields + 1 or cells[0] != "#" or following.cells[0].startswith("#")
    if not any(map(is_text, filled)):
        return len(cells) == 1 < width
    gap = following.first_line > row.last_line + 1
    if width == 1 and len(filled) == 1 and not numeric:
        # Among text labels, a title is a line that never recurs, above a gap or a usual header.
        values = [other.cells[0] for other in rows]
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


def _has_row_names(rows: list[Record]) -> bool:
    firsts = [row.cells[0] for row in rows[:50]]
    counted = firsts == [str(number) for number in range(1, len(firsts) + 1)]
    return len(set(firsts)) == len(firsts) and (counted or all(map(is_text, firsts)))


def _is_header(
    first: Record, cells: list[str], rest: list[Record], width: int, numeric: list[int], request: Request
) -> bool:
    options = request.options
    named = {str(name).casefold() for name in (options.label_column, options.id_column) if name is not None}
    if any(cell.strip().casefold() in named and is_text(cell) for cell in cells):
        return True
    if len(cells) < width or not rest:
        return any(map(is_text, cells))
    words = [cells[at] for at in numeric if is_text(cells[at])]
    numbers = [cells[at].strip() for at in numeric if is_number(cells[at])]
    if words and len(words) >= len(numbers):
        return width > 1 or all(row.cells[0] != cells[0] for row in rest)
    if not numbers:
        return _is_header_of_text(cells, rest, width)
    where = f"line {first.first_line}"
    if numbers == [str(count) for count in range(len(numbers))]:
        # The header that pandas gives an array, unless these are ordinary values here.
        unusual = any(not row.cells[at].strip().lstrip("-").isdigit() for row in rest[:20] for at in numeric)
        if not cells[0].strip() or words or len(numbers) > 5 or (unusual and len(numbers) > 1):
            return True
        if len(numbers) > 1 and all(row.cells != cells for row in rest):
            raise InputError(f"{where} could be data, or a header that counts the columns. {_HEADER_FLAGS}")
        return False
    if len(numbers) >= 8 and _is_sorted(numbers):
        others = ([row.cells[at] for at in numeric if is_number(cells[at])] for row in rest[:20])
        if words or not cells[0].strip():
            return True
        if not any(map(_is_sorted, others)):
            raise InputError(f"{where} could be data, or a header of numbers such as years. {_HEADER_FLAGS}")
    if words:
        raise InputError(f"{where} has numbers and the text {words[0]!r}. Is it a header? {_HEADER_FLAGS}")
    return False


def _is_sorted(cells: list[str]) -> bool:
    values = [parse_number(cell.replace(",", "."), ".") or 0.0 for cell in cells]
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))


def _is_header_of_text(cells: list[str], rest: list[Record], width: int) -> bool:
    """Labels recur, and the name above them does not."""
    if cells[width - 1] == "label":
        return True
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
