"""The `migrate` command, and what `score` and `report` do with its model."""

import json
from typing import Any

import typer

from sft_dask.cli.console import show, tell
from sft_dask.cli.options import Settings, as_input, require
from sft_dask.errors import InputError
from sft_dask.execution.clusters.starting import running_on
from sft_dask.io.archives.archive import check_free
from sft_dask.markup import aligned
from sft_dask.models.persistence import MODEL, save_model
from sft_dask.reporting.summary import score_cells
from sft_dask.search.backfill import Backfill
from sft_dask.search.evaluation import MERGED, NEW, OLD, Searches
from sft_dask.search.migration import fit_migration
from sft_dask.verdict.migration import MigrationVerdict

BELOW_BAR = 3
"""The exit status of a gate that is not passed."""


def migrate(settings: Settings) -> None:
    require(settings, "old", "new")
    url = check_free(settings["out"], MODEL, overwrite := settings.get("overwrite", False))
    old, new = (as_input(settings[name], settings) for name in ("old", "new"))
    backfill = Backfill.open(old, new, ("--old", "--new"))
    with running_on(settings):
        migration = fit_migration(backfill, settings.get("metric", "cosine"))
    save_model(migration, url, overwrite)
    print(aligned([*MigrationVerdict.of(migration).lines(), ("Output", url)]))


def evaluated(settings: Settings, migration: Any, replays: bool = False) -> dict[float, Any]:
    """Return the scores by the share that is finished. The last are those of the index as it stands."""
    require(settings, "old", "new", "new_queries", "qrels")

    data = settings.get("old"), settings.get("new"), settings.get("old_queries"), settings["new_queries"]
    searches = Searches.open(migration, *(path and as_input(path, settings) for path in data))
    judgements = searches.judgements(settings["qrels"])
    with running_on(settings):
        tables = [*(searches.replay(judgements) if replays else ()), searches.evaluate(judgements)]
    return {table.attrs["finished"]: table for table in tables}


def score_migration(settings: Settings, migration: Any) -> None:
    """Once every document is finished, the new model alone must pass the gate too, as it is served next."""

    if "at_least" in settings and "old_queries" not in settings:
        raise InputError("--at-least is a share of the old model's nDCG@10, so it needs --old-queries")
    (table,) = evaluated(settings, migration).values()
    show(settings.get("json"), json.loads(table.to_json(orient="index")), aligned(score_cells(table), 1))
    ndcg = 100 * table["ndcg"]
    bar = settings.get("at_least", 0) * ndcg[OLD]
    if failed := [f"the {way} has {ndcg[way]:.1f}" for way in (MERGED, NEW) if ndcg[way] < bar]:
        tell("not passed", f"nDCG@10 must be at least {bar:.1f}, but {' and '.join(failed)}")
        raise typer.Exit(BELOW_BAR)
