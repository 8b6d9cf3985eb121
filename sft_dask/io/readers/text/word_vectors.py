"""The text format of word2vec, fastText and GloVe: a token, then its numbers, between single spaces.

It has no quoting, so that a token may be any text. word2vec and fastText count rows and columns in line 1.
Some tools put a tab after the token.
"""

import re
from typing import IO

import numpy as np
import pyarrow as pa

from sft_dask.errors import InputError
from sft_dask.io.options import IfPresent
from sft_dask.io.readers.base import BLOCK_BYTES, Opened, Request
from sft_dask.io.readers.spool import Spool
from sft_dask.io.readers.tables.wavelengths import MIN_BANDS, runs_one_way
from sft_dask.io.readers.text.delimited import TextColumn
from sft_dask.io.readers.text.lines import MAX_FIELDS, next_line, stretches

_TOKEN_COLUMN = (0, "0", "index")
_COUNTS = re.compile(r"(\d{1,18}) (\d{1,7})")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


def _shape_of(head: str, request: Request) -> tuple[int | None, int] | None:
    """Return the number of rows, if the file states it, and the width. None if it is a table."""
    options = request.options
    others = [options.label_column, options.batch_column, *options.ignore_columns]
    others += [] if options.id_column in _TOKEN_COLUMN else [options.id_column]
    given = [name for name in others if name is not None]
    asks_for_columns = any(not isinstance(name, IfPresent) or name.lstrip("-").isdigit() for name in given)
    asks_for_columns |= not isinstance(options.columns, IfPresent | None)
    if request.want_labels or asks_for_columns or options.separator not in (None, " "):
        return None
    lines = [line for line in (_spaced(line) for line in head.split("\n", 50)[:50]) if line]
    counts = _COUNTS.fullmatch(lines[0]) if len(lines) > 1 else None
    lines = lines[bool(counts) :]
    width = int(counts[2]) if counts else min((line.count(" ") for line in lines), default=0)
    if not 1 < width <= MAX_FIELDS:
        return None
    # Past the first line, a fault is for the reader to name.
    rows = [line.rsplit(" ", width) for line in lines[: 1 if counts else None]]
    if not all(len(row) > width and all(map(_NUMBER.fullmatch, row[1:100])) for row in rows):
        return None
    if counts:
        return int(counts[1]), width
    tokens = [row[0] for row in rows]
    n_numbers = sum(not token or bool(_NUMBER.fullmatch(token.split(" ")[0])) for token in tokens)
    are_quoted = all(token.startswith('"') for token in tokens)
    first = rows[0][1:100]  # whole numbers, or many in order, may be a header of wavelengths
    is_axis = len(first) >= MIN_BANDS and runs_one_way(np.array(first, float))
    may_be_header = tokens[0].startswith("#") or is_axis or all(map(str.isdigit, first))
    is_table = options.header or may_be_header or are_quoted or len(set(tokens)) < 0.9 * len(tokens)
    return (None, width) if 2 * n_numbers < len(tokens) and not is_table else None


def _spaced(line: str) -> str:
    token, _, numbers = (line := line.rstrip(" \r")).partition("\t")
    return f"{token} {numbers}" if token and " " in numbers and "\t" not in numbers else line


def open_vectors(url: str, head: str, text: IO[str], request: Request) -> Opened | None:
    if (shape := _shape_of(head, request)) is None:
        return None
    n_rows, width = shape
    vectors, words = Spool(url), TextColumn(url, "tokens", exact=True)
    number = 1 if n_rows is None else 1 + bool(next_line(text))
    for stretch in stretches(text, BLOCK_BYTES, quoted=False):
        lines = enumerate(map(_spaced, stretch.split("\n")), number)
        rows = [_parse(line, width, at) for at, line in lines if line]
        number += stretch.count("\n")
        vectors.append(np.array([row for _, row in rows]))
        words.append(pa.array([token for token, _ in rows], pa.string()))
    if n_rows not in (None, vectors.shape[0]):
        raise InputError(
            f"line 1 counts {n_rows:,} vectors, but {vectors.shape[0]:,} follow. "
            "If the file was cut short on purpose, correct that line"
        )
    tokens = words.spool
    if request.options.id_column not in _TOKEN_COLUMN:
        return Opened(vectors, ids=tokens, held_ids=tokens, held_name="0")
    # With no line of counts it is also a table, whose columns go by their places.
    return Opened(vectors, None if n_rows else tuple(map(str, range(1, width + 1))), ids=tokens)


def _parse(line: str, width: int, number: int) -> tuple[str, np.ndarray]:
    token, *cells = line.rsplit(" ", width)
    # GloVe has tokens with spaces in them, such as ". . .", but none that ends in a number.
    has_spare_number = " " in token and _NUMBER.fullmatch(token.rpartition(" ")[2])
    try:
        if token and len(cells) == width and not has_spare_number:
            return token, np.array(cells, float)
    except ValueError:
        pass
    raise InputError(f"line {number} is not a token and {width} numbers, as the others are: {line[:60]!r}")
