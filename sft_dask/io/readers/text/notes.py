"""Leave out the notes under a table, such as an instrument's settings."""

import io
from collections.abc import Iterator

from sft_dask.errors import InputError
from sft_dask.io.readers.base import Request
from sft_dask.io.readers.text.layout import Body, Record, records
from sft_dask.io.readers.text.numbers import is_number, is_text

TAIL_CHARACTERS = 2**16
"""Notes are looked for in at least this much of the end."""


def without_notes(stretches: Iterator[str], body: Body, request: Request) -> Iterator[str]:
    last = ""
    for stretch in stretches:
        if last and len(stretch) >= TAIL_CHARACTERS:
            yield last
            last = ""
        last += stretch
    lines = list(io.StringIO(last, newline=""))
    if (start := _first_note(lines, body)) is not None:
        request.warn(f"the notes below the table are left out, from {lines[start].strip()[:60]!r} on")
    if kept := "".join(lines[:start]):
        yield kept


def _first_note(lines: list[str], body: Body) -> int | None:
    """Notes run to the end. They start below an empty line, or with a line that has no number."""
    start = below = None
    for at in reversed(range(len(lines)) if body.numeric and body.width > 1 else ()):
        try:
            row = next(records(lines[at], body.separator), None)
        except InputError:
            break
        if row is None or not row.filled:
            start = start if below is None else below
        elif row.cells[0].startswith("#"):
            continue
        elif lines[at].count('"') % 2 or not _may_be_note(row, body):  # the end of a quoted cell is no note
            break
        else:
            below = at
            is_short = len(row.cells) < body.width and not any(map(is_number, row.cells))
            is_no_id = 0 in body.numeric or len(row.cells[0].split()) > 2
            start = at if is_short or (row.filled == row.cells[:1] and is_no_id) else start
    return start


def _may_be_note(row: Record, body: Body) -> bool:
    """A note starts with words, has few numbers, and would not do as a row."""
    cells = [row.cells[at] for at in body.numeric if at < len(row.cells)]
    if not is_text(row.filled[0]) or (n_numbers := sum(map(is_number, cells))) > 3:
        return False
    if len(row.cells) != body.n_fields or 0 in body.numeric:
        return 2 * n_numbers <= len(body.numeric)
    return 4 * n_numbers < len(body.numeric) and 2 * len(row.filled) <= max(body.width, 2)
