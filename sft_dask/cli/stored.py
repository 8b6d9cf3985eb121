"""The `inspect` and `moments` commands."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from sft_dask.cli import options
from sft_dask.cli.apply import Model
from sft_dask.cli.options import Settings, command, flag, switch
from sft_dask.cli.reading import as_input
from sft_dask.reporting.text import aligned


@command({"json": switch("--json", "Print JSON.")})
def inspect(settings: Settings, model: Model) -> None:
    """Describe a stored model, with its verdict, or stored moments."""
    from sft_dask.estimators.persistence import load
    from sft_dask.reporting.summary import describe, summary_lines
    from sft_dask.storage.archive import header

    stored = load(model)
    if settings.get("json"):
        version = {"format_version": (header(model) or {})["format_version"]}
        print(json.dumps(version | describe(stored), indent=2))
    else:
        print(aligned(summary_lines(stored)))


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

    from sft_dask.estimators.job import MOMENTS
    from sft_dask.estimators.moments import moments_of_opened, open_parts
    from sft_dask.estimators.persistence import save
    from sft_dask.parallel.clusters import running_on
    from sft_dask.reporting.summary import summary_lines
    from sft_dask.storage.archive import check_free

    overwrite = bool(settings.get("overwrite"))
    url = check_free(settings["out"], MOMENTS, overwrite)
    parts = open_parts([as_input(path, settings) for path in data], "DATA")
    with running_on(settings):
        result = moments_of_opened(parts)
    save(result, url, overwrite=overwrite)
    print(aligned([*summary_lines(result), ("Output", url)]))
