"""Read a TOML file of settings, within limits that keep a damaged one from taking long."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from sft_dask.cli.flags import Flag, Flags
from sft_dask.errors import InputError, PathError, suggestion

SECTIONS = ("cluster", "grid", "tasks")
MAX_BYTES, DEEPEST = 2**22, 32
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{DEEPEST}}}", re.MULTILINE)
"""tomllib takes time and memory in the square of a dotted key's parts, so those are counted first."""


def read_config(path: str, flags: Flags, known: Flags) -> dict[str, Any]:
    """Read a command's `flags`, and the sections. Settings of other commands are passed over."""
    settings: dict[str, Any] = {}
    for key, value in _parse(path).items():
        name = key.replace("-", "_")
        if name not in (*known, *SECTIONS):
            hint = suggestion(name, sorted({*known, *SECTIONS}))
            raise InputError(f"--config: {path} has the unknown setting {key!r}{hint}")
        if name == "grid":  # --grid adds to it, and does not replace it
            settings["grid_in_file"] = value if isinstance(value, dict | list) else [value]
        elif name in flags:
            value = _typed(value, flags[name], f"--config: {key} in {path}")
            settings[name] = beside(path, value) if flags[name].is_path else value
        elif name in SECTIONS:
            if not isinstance(value, dict):
                raise InputError(f"--config: {key} in {path} must be one section, [{key}]")
            settings[name] = value
    return settings


def beside(config: str, path: str) -> str:
    return path if "://" in path else str(Path(config).parent / Path(path).expanduser())


def _typed(value: Any, flag: Flag, where: str) -> Any:
    """Return a TOML value as the flag would have given it."""
    if flag.kind is str and isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, list) and re.search("STEPS|,", flag.metavar or ""):
        return ",".join(map(str, value))
    if type(value) is not flag.kind and (flag.kind, type(value)) != (float, int):
        wanted = {str: "text or a number", int: "an integer", float: "a number", bool: "true or false"}
        raise InputError(f"{where} must be {wanted[flag.kind]}, not {value!r}")
    if flag.least is not None and value < flag.least:
        raise InputError(f"{where} must be at least {flag.least}, not {value!r}")
    return value


def _parse(path: str) -> dict[str, Any]:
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
