"""JSON Lines: an object, or a bare vector, in each line. A nested field is named with dots, as a.b."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from sft_dask.errors import InputError
from sft_dask.io.readers.base import BLOCK_BYTES, Opened, Request
from sft_dask.io.readers.frames import feature_values
from sft_dask.io.readers.spool import Spool
from sft_dask.io.readers.tables.columns import assign_roles, open_table
from sft_dask.io.readers.tables.vectors import VectorSpool, is_vector
from sft_dask.io.readers.text.delimited import TextColumn
from sft_dask.io.readers.text.lines import stretches

_START = re.compile(r'\s*(\{\s*"|(null\s+)*\[\s*[-\d][^\n]*\]\s*(\n|$))')


def open_json_lines(url: str, head: str, text: IO[str], request: Request) -> Opened | None:
    if re.match(r'\s*(\[\s*[\[{]|\{\s*\n\s*")', head):
        raise InputError("it is one JSON document. Save it as JSON Lines, with one row in each line")
    if not _START.match(head):
        return None
    first, wanted = list(_records(head, 1)), request.options.columns
    names = list(dict.fromkeys(name for record in first for name in record))
    # A field that a backfill has yet to reach may be absent from the first lines.
    names += [wanted] if type(wanted) is str and wanted not in names and not {*wanted} & {*",:"} else []
    cells = [next((row[name] for row in first if row.get(name) is not None), None) for name in names]
    vectors = [
        at for at, cell in enumerate(cells) if is_vector(cell) or (cell is None and names[at] == wanted)
    ]
    roles = assign_roles(names, request, vectors=vectors)
    features = VectorSpool(url, names[roles.features[0]]) if roles.of_vectors else Spool(url)
    texts, line = {at: TextColumn(url, names[at], exact=True) for at in roles.beside()}, 1
    for stretch in stretches(text, BLOCK_BYTES, quoted=False):
        rows = list(_records(stretch, line))
        line += stretch.count("\n")
        if isinstance(features, VectorSpool):
            features.add([row.get(features.name) for row in rows])
        elif roles.features:
            features.append(feature_values(pd.DataFrame(rows, columns=names), roles.features).astype(float))
        for at, column in texts.items():
            values = (row.get(names[at]) for row in rows)
            column.append(pa.array(["" if value is None else str(value) for value in values], pa.string()))
    return open_table(roles, request, lambda at: texts[at].reader(), lambda: features)


def _records(text: str, first_line: int) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(text.split("\n"), first_line):
        try:
            if line.strip():
                record = json.loads(line)
                yield dict(_fields(record, "")) if isinstance(record, dict) else {"vector": record}
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {number} is not JSON: {error}") from error


def _fields(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        yield from _fields(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
