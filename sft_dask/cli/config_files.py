"""Parse a TOML file of settings, within limits that keep a damaged one from taking long."""

from __future__ import annotations

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from sft_dask.errors import InputError, PathError

MAX_BYTES, DEEPEST = 2**22, 32
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{DEEPEST}}}", re.MULTILINE)
"""tomllib takes time and memory in the square of a dotted key's parts, so those are counted first."""


def parse_config(path: str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file, suppress(RecursionError):
            if len(raw := file.read(MAX_BYTES + 1)) <= MAX_BYTES:
                text = raw.decode("utf-8-sig")
                if not _DEEP_KEY.search(text) and _depth(content := tomllib.loads(text)) <= DEEPEST:
                    return content
    except OSError as error:
        raise PathError(f"--config: cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"--config: {path} is not valid TOML: {error}") from error
    raise InputError(f"--config: {path} passes the limit of {MAX_BYTES >> 20} MiB or {DEEPEST} nested levels")


def _depth(value: Any) -> int:
    items = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, items), default=0) if isinstance(items, list) else 0
