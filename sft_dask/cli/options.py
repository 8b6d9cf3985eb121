"""What the settings of a command mean to the rest of the package."""

from contextlib import suppress
from typing import Any

from sft_dask.cli.flags import READING
from sft_dask.errors import InputError
from sft_dask.io.options import IfPresent, Input

Settings = dict[str, Any]
"""The flags that were given, on the command line or in a TOML file, by name."""


def as_input(path: Any, settings: Settings, require: tuple[str, ...] = ()) -> Input:
    """Wrap a path with the flags for reading. It may lack the columns that they name, except in `require`."""
    options = {name: settings[name] for name in READING if settings.get(name) is not None}
    if (marks := options.get("missing_labels")) is not None:
        options["missing_labels"] = () if marks == "none" else marks.split(",")
    for name in {"label_column", "id_column", "batch_column", "columns"} & set(options) - set(require):
        options[name] = IfPresent(options[name])
    if "ignore_columns" in options:
        names = options["ignore_columns"].split(",")
        options["ignore_columns"] = names if "ignore_columns" in require else list(map(IfPresent, names))
    if options.get("separator") in ("tab", "\\t"):
        options["separator"] = "\t"
    return Input(path, **options)


def require(settings: Settings, *names: str) -> None:
    if absent := [f"--{name.replace('_', '-')}" for name in names if name not in settings]:
        raise InputError(f"missing {' and '.join(absent)}, on the command line or in --config")


def given(settings: Settings, *names: str) -> Settings:
    return {name: settings[name] for name in names if name in settings}


def writing(settings: Settings) -> dict[str, Any]:
    """Return the flags that say how results are written, as arguments of `write_blocks`."""
    flags = given(settings, "overwrite", "escape_formulas", "vector_column")
    return flags | {"id_name": settings.get("id_column", "id")}


def parameter_value(name: str, text: Any) -> Any:
    """Return what the text of a flag means to the estimator."""
    if not isinstance(text, str):
        return text
    if name in ("penalty", "source_prepare", "target_prepare"):
        return None if text.lower() == "none" else text
    if name == "classifier":
        return None if text.lower() in ("auto", "none") else text
    if name == "refine":
        is_true = text.lower() in ("true", "yes", "on")
        return is_true if is_true or text.lower() in ("false", "no", "off", "none") else text
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
