"""The flags that say how to read inputs. They apply to every input of a command."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any

import typer

from sft_dask.io.options import IfPresent, Input


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Reading", show_default=False)


LabelColumn = Annotated[
    str | None, _option("The column that holds labels, by name or by position from 0.", metavar="NAME")
]
IdColumn = Annotated[
    str | None,
    _option(
        "The column of row ids. Pairs and labels are matched by it, and outputs carry it.", metavar="NAME"
    ),
]
BatchColumn = Annotated[
    str | None, _option("The column that names each row's batch, such as its donor.", metavar="NAME")
]
Columns = Annotated[
    str | None, _option("The features: names, or ranges such as 1100:2400.", metavar="NAME,FROM:TO")
]
MissingLabels = Annotated[
    str | None,
    _option("Labels that mark unlabelled rows. By default, -1 and NA.", metavar="LABEL,LABEL|none"),
]
IgnoreColumns = Annotated[str | None, _option("Columns to leave out.", metavar="NAME,NAME")]
MissingChunks = Annotated[
    str | None,
    _option(
        "What an absent Zarr chunk means. By default, lost data unless it is sparse.",
        metavar="warn|fill|error",
    ),
]
Header = Annotated[
    bool | None, _option("Whether text tables have a row of column names.", "--header/--no-header")
]
Separator = Annotated[str | None, _option("The separator in text tables, or 'tab'.", metavar="CHAR")]
Decimal = Annotated[str | None, _option("The decimal mark in text tables: '.' or ','.", metavar="CHAR")]
Encoding = Annotated[str | None, _option("The encoding of text tables, such as cp1251.", metavar="NAME")]
IndexBase = Annotated[int | None, _option("The first feature's index in svmlight files.", metavar="0|1")]
Transpose = Annotated[
    bool | None, _option("Features are kept with one sample in each column, not in each row.", "--transpose")
]

READING_FLAGS = tuple(field.name for field in fields(Input) if field.name not in ("data", "array"))


def as_input(path: Any, flags: Mapping[str, Any], require: tuple[str, ...] = ()) -> Input:
    """Wrap a path with the reading flags found in `flags`, which may hold other settings too.

    An input may lack the label and id columns, except those in `require`, such as ("label_column",).
    """
    options = {name: flags[name] for name in READING_FLAGS if flags.get(name) is not None}
    if isinstance(options.get("columns"), list):
        options["columns"] = ",".join(map(str, options["columns"]))
    if isinstance(marks := options.get("missing_labels"), str):
        options["missing_labels"] = () if marks == "none" else marks.split(",")
    for name in {"label_column", "id_column", "batch_column", "columns"} & set(options) - set(require):
        options[name] = IfPresent(options[name])
    if "ignore_columns" in options:
        names = options["ignore_columns"]
        names = names.split(",") if isinstance(names, str) else names
        options["ignore_columns"] = list(names if "ignore_columns" in require else map(IfPresent, names))
    if options.get("separator") in ("tab", "\\t"):
        options["separator"] = "\t"
    return Input(path, **options)
