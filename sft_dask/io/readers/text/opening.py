"""From a text file to the reader for its format."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO

from sft_dask.io.readers.base import Opened, Request
from sft_dask.io.readers.tables.columns import with_member
from sft_dask.io.readers.text import delimited, json_lines, svmlight, word_vectors
from sft_dask.io.readers.text.lines import opened_text
from sft_dask.io.readers.text.turned import open_turned


def open_text(url: str, member: str, request: Request) -> Opened:
    with opened_text(url, request) as (head, text):
        request = with_member(request, member)
        return next(filter(None, (read(url, head, text, request) for read in TEXT_FORMATS.values())))


TEXT_FORMATS: dict[str, Callable[[str, str, IO[str], Request], Opened | None]] = {
    "JSON Lines": json_lines.open_json_lines,
    "svmlight": svmlight.open_svmlight,
    "transposed table": open_turned,
    "word vectors": word_vectors.open_vectors,
    "table": delimited.open_delimited,
}
"""Each takes a URL, the first lines, the text and the request. It returns None if the format is another."""
