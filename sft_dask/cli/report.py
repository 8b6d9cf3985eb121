"""The `report` command."""

from pathlib import PurePath

from sft_dask.cli.console import say
from sft_dask.cli.flags import JUDGED
from sft_dask.cli.migrate import evaluated
from sft_dask.cli.options import Settings
from sft_dask.errors import InputError, redacted
from sft_dask.io.archives.archive import holds
from sft_dask.io.stores.destinations import check_place, write_file
from sft_dask.io.stores.locations import absolute_url
from sft_dask.models.persistence import load_model
from sft_dask.reporting.page import render, render_migration, render_sweep
from sft_dask.search.migration import Migration
from sft_dask.sweeps.folder import KIND
from sft_dask.sweeps.results import read_results


def report(settings: Settings, model: str) -> None:
    url = absolute_url(settings["out"])
    if not url.lower().endswith((".html", ".htm")):
        raise InputError(f"--out: the name {url} must end in .html")
    check_place(url, settings.get("overwrite", False))
    title = PurePath(redacted(model)).name
    if holds(model, KIND):
        page = render_sweep(read_results(model), title)
    elif isinstance(fitted := load_model(model), Migration):
        tables = evaluated(settings, fitted, replays=True) if JUDGED.keys() & settings else {}
        page = render_migration(fitted, tables, title)
    else:
        page = render(fitted, title)
    write_file(url, page.encode())
    say(f"Wrote {url}")
