"""Text from a file, in stretches of whole lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import chardet

from sft_dask.errors import InputError
from sft_dask.io.readers.base import Request, open_unpacked

HEAD_BYTES = 2**20
MAX_LINE = 30_000_000
MAX_FIELDS = 1_000_000
# A table has too few words to tell one legacy code page from another, so those have to be named.
_UNICODE = ("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


@contextmanager
def opened_text(url: str, request: Request) -> Iterator[tuple[str, IO[str]]]:
    """Give a file's first lines, and its text from the start. Errors meanwhile name the file."""
    with open_unpacked(url) as file:
        start = file.read(HEAD_BYTES)
    found = chardet.detect(start, max_bytes=HEAD_BYTES, include_encodings=_UNICODE, no_match_encoding="utf-8")
    # chardet names none for what it takes for another format, as it does a header that starts with ID3.
    encoding = request.options.encoding or found["encoding"] or "utf-8"
    codec = "utf-8-sig" if codecs.lookup(encoding).name in ("ascii", "utf-8") else encoding
    try:
        with io.TextIOWrapper(open_unpacked(url), codec, newline="") as text:
            if "\0" in text.read(1024) or "\0" in (head := head_of(text)):
                raise InputError("it is not text, nor any other format that can be read")
            yield head, text
    except InputError as error:
        raise InputError(f"{url}: {error}") from error
    except UnicodeError as error:
        raise InputError(
            f"{url} is not text in {encoding} ({error}). Name its encoding with --encoding, such as cp1252 "
            "for Windows in Western Europe and the Americas (in Python, Input(data, encoding=...))"
        ) from error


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
    """Return enough of the start to tell a layout: some lines more, if they are very long. Then rewind."""
    text.seek(0)
    head = next(stretches(text, HEAD_BYTES), "")
    while max(head.count("\n"), head.count("\r")) < 4 and (line := next_line(text)):
        head += line
    text.seek(0)
    return head
