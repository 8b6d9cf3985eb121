"""Text from a file, in stretches of whole lines."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from typing import IO

import chardet

from sft_dask.errors import InputError
from sft_dask.io.readers.base import open_unpacked

HEAD_BYTES = 2**20
MAX_LINE = 30_000_000
MAX_FIELDS = 1_000_000
# A table has too few words to tell one legacy code page from another, so those have to be named.
_UNICODE = ("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


def detected_encoding(url: str) -> str:
    with open_unpacked(url) as file:
        found = chardet.detect(
            file.read(HEAD_BYTES), max_bytes=HEAD_BYTES, include_encodings=_UNICODE, no_match_encoding="utf-8"
        )
    # chardet names none for what it takes for another format, as it does a header that starts with ID3.
    return found["encoding"] or "utf-8"


def decoded(url: str, encoding: str) -> IO[str]:
    encoding = "utf-8-sig" if codecs.lookup(encoding).name in ("ascii", "utf-8") else encoding
    return io.TextIOWrapper(open_unpacked(url), encoding, newline="")


def next_line(text: IO[str]) -> str:
    if len(line := text.readline(MAX_LINE + 1)) > MAX_LINE:
        raise InputError(f"a line is longer than the limit of {MAX_LINE:,} characters")
    return line


def stretches(text: IO[str], size: int, quoted: bool = True) -> Iterator[str]:
    """Cut text at line ends, and not within a quoted field unless it seems never to close."""
    while stretch := text.read(size):
        lines = [stretch, next_line(text)]
        quotes = sum(line.count('"') for line in lines if '"' in line) if quoted else 0
        while quotes % 2 and len(lines) < 1000 and sum(map(len, lines[2:])) < MAX_LINE:
            lines.append(next_line(text))
            quotes += lines[-1].count('"')
        yield "".join(lines).rstrip("\x1a")


def head_of(text: IO[str]) -> str:
    """Return enough of the start to tell a layout: some lines more, if they are very long."""
    head = next(stretches(text, HEAD_BYTES), "")
    while max(head.count("\n"), head.count("\r")) < 4 and (line := next_line(text)):
        head += line
    return head
