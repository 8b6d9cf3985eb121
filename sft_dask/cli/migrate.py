"""The `migrate` command, and what `score` and `report` do with its model."""

from __future__ import annotations

import json
from typing import Any

import typer

from sft_dask.cli import options
from sft_dask.cli.console import tell
from sft_dask.cli.options import Settings, command, flag
from sft_dask.cli.reading import as_input
from sft_dask.errors import InputError
from sft_dask.markup import aligned

BELOW_BAR = 3
"""The exit status of a gate that is not passed."""
PANEL = "An index migration"
INDEX = {
    "old": flag(str, "DATA", "Every document's old vector, such as index.parquet:old.", PANEL),
    "new": flag(str, "DATA", "The new vectors, which are null until they are made.", PANEL),
}
JUDGED = INDEX | {
    "old_queries": flag(str, "DATA", "Queries under the old model, unless it is gone.", PANEL),
    "new_queries": flag(str, "DATA", "The same queries under the new model.", PANEL),
    "qrels": flag(str, "PATH", "Rows of a query, a document and a grade, or TREC's format.", PANEL),
}
GATE = {
    "at_least": flag(float, "X", "Exit with 3 under this share of the old model's nDCG@10.", PANEL, min=0)
}
OWN = {
    "metric": flag(str, "cosine|dot", "How the indexes are searched. Default: cosine.", PANEL),
    "out": flag(str, "MODEL", "Where to store the model."),
}


@command(INDEX, OWN, options.OVERWRITE, options.WHERE, options.READING)
def migrate(settings: Settings) -> None:
    """Learn to search an index that is partly embedded with a new model. Run it again as that goes on."""
    options.require(settings, "old", "new", "out")

    from sft_dask.execution.clusters.starting import running_on
    from sft_dask.io.archives.archive import check_free
    from sft_dask.models.persistence import MODEL, save_model
    from sft_dask.search.backfill import Backfill
    from sft_dask.search.migration import fit_migration
    from sft_dask.verdict.migration import MigrationVerdict

    url = check_free(settings["out"], MODEL, overwrite := bool(settings.get("overwrite")))
    old, new = (as_input(settings[name], settings) for name in INDEX)
    backfill = Backfill.open(old, new, ("--old", "--new"))
    with running_on(settings):
        migration = fit_migration(backfill, settings.get("metric", "cosine"))
    print(
        aligned([*MigrationVerdict.of(migration).lines(), ("Output", save_model(migration, url, overwrite))])
    )


def evaluated(settings: Settings, migration: Any, replays: bool = False) -> dict[float, Any]:
    """Return the scores by the share that is finished. The last are those of the index as it stands."""
    options.require(settings, "old", "new", "new_queries", "qrels")

    from sft_dask.execution.clusters.starting import running_on
    from sft_dask.search.evaluation import Searches

    data = settings.get("old"), settings.get("new"), settings.get("old_queries"), settings["new_queries"]
    searches = Searches.open(migration, *(path and as_input(path, settings) for path in data))
    judgements = searches.judgements(settings["qrels"])
    with running_on(settings):
        tables = [*(searches.replay(judgements) if replays else ()), searches.evaluate(judgements)]
    return {table.attrs["finished"]: table for table in tables}


def score_migration(settings: Settings, migration: Any) -> None:
    """Once every document is finished, the new model alone must pass the gate too, as it is served next."""
    from sft_dask.reporting.migration import score_cells
    from sft_dask.search.evaluation import MERGED, NEW, OLD

    if "at_least" in settings and "old_queries" not in settings:
        raise InputError("--at-least is a share of the old model's nDCG@10, so it needs --old-queries")
    (table,) = evaluated(settings, migration).values()
    facts = json.loads(table.to_json(orient="index"))
    print(json.dumps(facts, indent=2) if settings.get("json") else aligned(score_cells(table), 1))
    ndcg, share = table["ndcg"], settings.get("at_least", 0)
    if failed := [
        f"the {way} has {100 * ndcg[way]:.1f}" for way in (MERGED, NEW) if ndcg[way] < share * ndcg[OLD]
    ]:
        tell(
            "not passed",
            f"nDCG@10 must be at least {100 * share * ndcg[OLD]:.1f}, but {' and '.join(failed)}",
        )
        raise typer.Exit(BELOW_BAR)
