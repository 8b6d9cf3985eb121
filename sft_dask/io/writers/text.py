"""Write CSV and TSV. An apostrophe goes before text that a spreadsheet would run as a formula."""

import csv
import io
import json
import warnings
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import WriteOptions
from pyarrow.csv import write_csv as write_arrow_csv

from sft_dask.errors import DataWarning
from sft_dask.io.stores.destinations import whole_file, write_file
from sft_dask.io.writers.results import Results

# East Asian versions of Excel take the full-width signs too.
_FORMULA = r"^([\s\p{Z}\x{FEFF}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_text(url: str, results: Results, separator: str = ",") -> None:
    tables, is_altered = results.tables(), False
    with whole_file(url) as file:
        for number, table in enumerate(tables):
            table = pa.table([*map(_flat, table.columns)], names=table.column_names)
            if results.escape_formulas:
                exact = [pa.chunked_array([table.column_names]), *table.columns]
                inert = [_escaped(column) for column in exact]
                is_altered |= any(one is not other for one, other in zip(exact, inert, strict=True))
                table = pa.table(inert[1:], names=inert[0].to_pylist())
            write_arrow_csv(table, file, WriteOptions(include_header=number == 0, delimiter=separator))
    if is_altered:
        warnings.warn(
            f"{url} has an apostrophe before text that a spreadsheet would run as a formula. "
            "For the exact text, write .parquet or pass --no-escape-formulas",
            DataWarning,
            stacklevel=3,
        )


def write_csv(url: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a small table of mixed cells, replacing any file of that name. None is an empty cell."""
    text = io.StringIO(newline="")
    csv.writer(text).writerows(
        [_escaped(pa.array([cell]))[0].as_py() if isinstance(cell, str) else cell for cell in row]
        for row in chain([header], rows)
    )
    write_file(url, text.getvalue().encode())


def unescaped(cells: Any) -> Any:
    """Return an array of text as it was before `write_text` made it inert."""
    text = pa.array(cells)
    rest = pc.utf8_slice_codeunits(text, 1)
    return pc.if_else(pc.and_(pc.starts_with(text, "'"), _is_formula(rest)), rest, text).to_numpy(False)


def _flat(column: Any) -> Any:
    """Spell lists as pgvector and JSON do: [1,2,3]."""
    if not pa.types.is_nested(column.type):
        return column
    if not pa.types.is_floating(getattr(column.type, "value_type", column.type)):
        return pa.array(
            [None if cell is None else json.dumps(cell, default=str) for cell in column.to_pylist()],
            pa.string(),
        )
    return pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", "")


def _is_formula(text: Any) -> Any:
    return pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))


def _escaped(column: Any) -> Any:
    """Return the column itself if it holds no formula."""
    if pa.types.is_primitive(column.type):
        return column
    risky = _is_formula(text := column.cast(pa.string()))
    if not pc.any(risky).as_py():
        return column
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
