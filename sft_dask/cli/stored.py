"""The `inspect`, `report` and `moments` commands."""

from __future__ import annotations

import json
from pathlib import PurePath
from typing import Annotated

import typer

from sft_dask.cli import options
from sft_dask.cli.apply import Model
from sft_dask.cli.migrate import JUDGED, evaluated
from sft_dask.cli.options import Settings, command, flag, switch
from sft_dask.cli.reading import as_input
from sft_dask.errors import InputError, redacted
from sft_dask.markup import aligned, printable


@command({"json": switch("--json", "Print JSON.")})
def inspect(settings: Settings, model: Model) -> None:
    """Describe a stored model, with its verdict, or stored moments."""
    from sft_dask.inputs.opening import MOMENTS, as_moments
    from sft_dask.io.archives.archive import header
    from sft_dask.models.persistence import load_model
    from sft_dask.reporting.summary import describe, summary_lines
    from sft_dask.search.migration import Migration
    from sft_dask.verdict.migration import MigrationVerdict

    found = header(model) or {}
    stored = (as_moments(model) if found.get("sft_dask_kind") == MOMENTS else None) or load_model(model)
    if isinstance(stored, Migration):
        verdict = MigrationVerdict.of(stored)
        facts, lines = {"kind": "migration", "verdict": vars(verdict)}, verdict.lines()
    else:
        facts, lines = describe(stored), summary_lines(stored)
    version = {"format_version": found["format_version"]}
    print(json.dumps(version | facts, indent=2) if settings.get("json") else aligned(lines))


@command(
    {"out": flag(str, "PATH", "Where to store them.")}, options.OVERWRITE, options.WHERE, options.READING
)
def moments(
    settings: Settings,
    data: Annotated[
        list[str], typer.Argument(metavar="DATA...", help="Rows or stored moments, taken together.")
    ],
) -> None:
    """Store the count, mean and covariance of data. fit takes them in place of the rows."""
    options.require(settings, "out")

    from sft_dask.estimators.saving import save
    from sft_dask.execution.clusters.starting import running_on
    from sft_dask.inputs.moments import moments_of_opened, open_parts
    from sft_dask.inputs.opening import MOMENTS
    from sft_dask.io.archives.archive import check_free
    from sft_dask.reporting.summary import summary_lines

    overwrite = bool(settings.get("overwrite"))
    url = check_free(settings["out"], MOMENTS, overwrite)
    parts = open_parts([as_input(path, settings) for path in data], "DATA")
    with running_on(settings):
        result = moments_of_opened(parts)
    save(result, url, overwrite=overwrite)
    print(aligned([*summary_lines(result), ("Output", url)]))


@command(
    {"out": flag(str, "PATH", "The .html file to write.")},
    options.OVERWRITE,
    JUDGED,
    options.WHERE,
    options.READING,
)
def report(
    settings: Settings,
    model: Annotated[
        str, typer.Argument(metavar="MODEL|SWEEP", help="A stored model, or the folder of a sweep.")
    ],
) -> None:
    """Write one self-contained HTML page about a model, or about a sweep, even one that is running."""
    options.require(settings, "out")

    from sft_dask.io.archives.archive import holds
    from sft_dask.io.stores.destinations import check_place, write_file
    from sft_dask.io.stores.locations import absolute_url
    from sft_dask.models.persistence import load_model
    from sft_dask.reporting.page import render, render_migration, render_sweep
    from sft_dask.search.migration import Migration
    from sft_dask.sweeps.folder import KIND
    from sft_dask.sweeps.results import read_results

    url = absolute_url(settings["out"])
    if not url.lower().endswith((".html", ".htm")):
        raise InputError(f"--out: the name {url} must end in .html")
    check_place(url, bool(settings.get("overwrite")))
    title = PurePath(redacted(model)).name
    if holds(model, KIND):
        page = render_sweep(read_results(model), title)
    elif isinstance(fitted := load_model(model), Migration):
        tables = evaluated(settings, fitted, replays=True) if JUDGED.keys() & settings else {}
        page = render_migration(fitted, tables, title)
    else:
        page = render(fitted, title)
    write_file(url, page.encode())
    print(printable(f"Wrote {url}"))
