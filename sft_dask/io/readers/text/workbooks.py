"""Workbooks of Excel and LibreOffice. A sheet is written out as text, and read as a text table."""

import csv
import io
from typing import Any

from sft_dask.errors import InputError, import_extra
from sft_dask.io.readers.base import Opened, Request, open_file, some
from sft_dask.io.readers.tables.columns import with_member
from sft_dask.io.readers.text.delimited import open_delimited
from sft_dask.io.readers.text.lines import head_of
from sft_dask.io.readers.text.turned import open_turned


def open_workbook(url: str, member: str, request: Request) -> Opened:
    """`member` is a sheet, a column, or both with a colon between them."""
    calamine = import_extra("python_calamine", "spectra")
    with open_file(url) as file:
        try:
            book = calamine.load_workbook(file)
        except calamine.CalamineError as error:
            raise InputError(f"{url} is no workbook, or is damaged or has a password ({error})") from error
    name, _, column = member.partition(":")
    names = [sheet for sheet in book.sheet_names if sheet.casefold() == name.casefold()]
    if not names:
        names, column = _tables(book, calamine.SheetVisibleEnum.Visible), member
    if len(names) != 1:
        remedy = (
            f"the sheets {some(names)}. Name one, as in {url}:{names[0]}" if names else "only empty sheets"
        )
        raise InputError(f"{url} has {remedy}")
    sheet, text = book.get_sheet_by_name(names[0]), io.StringIO(newline="")
    margin, decimal = (sheet.start or (0, 0))[1], request.options.decimal or "."
    rows = sheet.to_python(skip_empty_area=False)  # so that a line's number is its row's
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right < len(rows[0]):  # such as one id beside the scans of its sample
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    csv.writer(text, "excel-tab").writerows([_spelt(cell, decimal) for cell in row[margin:]] for row in rows)
    head, request = head_of(text), with_member(request, column).with_options(separator="\t")
    try:
        return open_turned(url, head, text, request) or open_delimited(url, head, text, request)
    except InputError as error:
        raise InputError(f"{url}, sheet {names[0]!r}: {error}") from error


def _tables(book: Any, visible: Any) -> list[str]:
    """Name the visible sheets that have three rows with numbers, or else all that are not empty."""
    shown = (book.get_sheet_by_name(sheet.name) for sheet in book.sheets_metadata if sheet.visible == visible)
    counts = {
        sheet.name: sum(any(type(cell) in (int, float) for cell in row) for row in sheet.to_python(nrows=100))
        for sheet in shown
        if sheet.height
    }
    return [name for name, count in counts.items() if count >= 3] or list(counts)


def _spelt(cell: Any, decimal: str) -> str:
    """A workbook keeps whole numbers, such as ids and classes, as floats."""
    return repr(cell).removesuffix(".0").replace(".", decimal) if isinstance(cell, float) else str(cell)
