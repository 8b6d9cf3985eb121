"""The `pick` command."""

from contextlib import suppress
from typing import Any

import numpy as np

from sft_dask.cli.console import say
from sft_dask.cli.options import Settings, as_input, require, writing
from sft_dask.errors import InputError
from sft_dask.execution.clusters.starting import running_on
from sft_dask.io.ids import with_text_ids
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.writers.outputs import check_output, write_blocks
from sft_dask.io.writers.results import unused_name
from sft_dask.io.writers.text import unescaped
from sft_dask.pipeline.picking import checked_positions, ids_at, pick_rows, positions_of

POSITIONS = "row"
"""The name of the output's column of positions."""


def pick(settings: Settings, data: str) -> None:
    require(settings, "count")
    source = as_input(data, settings, require=("id_column", "label_column", "ignore_columns"))
    rows = with_text_ids(open_rows(source, "DATA"))
    id_name = unused_name(settings.get("id_column", "id"), [POSITIONS])
    listed, are_ids = _already(settings, id_name if rows.ids else None)
    url = check_output(settings["out"], settings.get("overwrite", False))
    with running_on(settings):
        already = np.empty(0, np.int64) if listed is None else listed.read(0, listed.n_rows)
        if are_ids and already.size:
            try:
                already = positions_of(already, rows, "--already")
            except InputError:  # an earlier output may have escaped them
                already = positions_of(unescaped(already.astype(str)).astype(str), rows, "--already")
        already = checked_positions(already, rows, "--already")
        picked = pick_rows(rows, settings["count"], already, settings.get("random_state", 0))
        ids = rows.ids and open_column(ids_at(rows.ids, picked), rows.ids.name)
    write_blocks(url, [picked], len(picked), names=[POSITIONS], ids=ids, **writing(settings))
    say(f"Wrote {len(picked):,} rows to measure, of {rows.n_rows:,}, to {url}")


def _already(settings: Settings, id_name: str | None) -> tuple[Any, bool]:
    """Open an earlier output, a table with the id column, or one column. Say whether it gives ids."""

    if "already" not in settings:
        return None, False

    def column(**names: str | None) -> Any:
        reading = {name: settings.get(name) for name in ("separator", "encoding")} | names
        return open_column(as_input(settings["already"], reading, ("label_column",)), "--already")

    with suppress(InputError):
        positions = column(label_column=POSITIONS, id_column=id_name)
        return (positions.ids, True) if id_name and positions.ids else (positions, False)
    with suppress(InputError):
        return column(label_column=id_name or POSITIONS), bool(id_name)
    only = column()
    return only, "id_column" in settings or only.read(0, 1).dtype.kind == "U"
