"""From a text file to the reader for its format."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO

from sft_dask.errors import InputError
from sft_dask.io.readers import cell_ranger
from sft_dask.io.readers.base import Opened, Request
from sft_dask.io.readers.tables.columns import with_member
from sft_dask.io.readers.text import delimited, json_lines, svmlight, word_vectors
from sft_dask.io.readers.text.lines import decoded, detected_encoding, head_of
from sft_dask.io.readers.text.turned import open_turned

_NOT_TEXT = "it is not text, nor a Zarr, NumPy, MATLAB, HDF5, netCDF or Parquet file"


def open_text(url: str, member: str, request: Request) -> Opened:
    encoding = request.options.encoding or detected_encoding(url)
    try:
        with decoded(url, encoding) as text:
            if "\0" in (start := text.read(1024)):
                raise InputError(_NOT_TEXT)
        if not start.lower().startswith(cell_ranger.BANNER):
            with decoded(url, encoding) as text:
                head = head_of(text)
            with decoded(url, encoding) as text:
                return _open_lines(url, member, request, encoding, head, text)
    except InputError as error:
        raise InputError(f"{url}: {error}") from error
    except UnicodeError as error:
        raise InputError(
            f"{url} is not text in {encoding} ({error}). Name its encoding with --encoding, such as cp1252 "
            "for Windows in Western Europe and the Americas (in Python, Input(data, encoding=...))"
        ) from error
    return cell_ranger.open_matrix_market(url, member, request)


def _open_lines(url: str, member: str, request: Request, encoding: str, head: str, text: IO[str]) -> Opened:
    if "\0" in head:
        raise InputError(_NOT_TEXT)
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
