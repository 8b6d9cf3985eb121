"""What a finished sweep gives: its table, plots, best models and ranked summary."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from sft_dask.errors import ClusterError
from sft_dask.estimators.saving import estimator_of
from sft_dask.markup import aligned, html_table, printable
from sft_dask.reporting.canvas import save_figure
from sft_dask.reporting.sweep_plots import plot_name
from sft_dask.reporting.sweep_tables import cells, write_table
from sft_dask.sweeps.grid import SEED, describe, parameters_of
from sft_dask.sweeps.results import SearchResults, results_of
from sft_dask.sweeps.runner import OK
from sft_dask.sweeps.search import Search
from sft_dask.sweeps.shared_passes import PASSES
from sft_dask.sweeps.tasks import ONLY_TASK

SHOWN = 10


@dataclass(frozen=True)
class SweepResult:
    """A finished sweep. Printing it gives the ranked summary.

    Attributes
    ----------
    trials : DataFrame
        A row for each trial, as in results.csv.
    best_params, best_estimator
        The swept values with the best mean score, and their model fitted on all the data.
        With `tasks`, each is a dict by task.
    """

    trials: pd.DataFrame = field(repr=False)
    best_params: dict[str, Any]
    best_estimator: Any = field(repr=False)
    summary: str = field(repr=False)
    results: SearchResults | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str | None:
        if self.results is None:
            return None
        tables = []
        for task, ranked in self.results.rankings.items():
            header, *rows = cells(ranked.head(SHOWN), "rank")
            caption = f"The best of {len(ranked)} settings" + f" for {task}" * bool(task)
            tables.append(html_table(rows, f"{caption}. The score is {self.results.meaning}.", header))
        return "".join(tables)


def complete(search: Search) -> SweepResult:
    """Run what is left of a sweep on the current client, and write its results."""
    ledger, folder = search.run(), search.folder
    results = results_of(folder.manifest, ledger.records)
    write_table(url := folder.output("results.csv"), table := results.table)
    failed = table[table["status"] != OK]
    parameters, models, sections, places = {}, {}, [], []
    for task in search.tasks:
        if (ranked := results.rankings.get(task)) is not None:
            best = search.trials[ranked.index[0]]
            parameters[task] = {name: value for name, value in best.point.items() if name != SEED}
            fitted, place = search.best_model(best)
            models[task] = estimator_of(fitted)
            sections.append(_ranked_text(task, ranked))
            places += [(f"Best {task}".strip(), describe(parameters[task])), ("Model", place or "not stored")]
            if (accuracy := search.accuracy(best, fitted)) is not None:
                places.append(("Accuracy", f"{accuracy:.1f}% for this model"))
        else:
            places.append((f"Best {task}".strip(), "none: every setting failed"))
    folder.delete([PASSES])  # they hold samples of the rows
    if not models:
        raise ClusterError(
            f"every setting failed, the first with {failed['error'].iloc[0]}. {url} has them all"
        )
    plots = results.figures()
    for name, figure in plots.items():
        save_figure(figure, folder.output(f"plots/{plot_name(name)}"))
    count = f"{len(table)}: {len(table) - ledger.reused} run now, {ledger.reused} stored earlier"
    lines = [("Score", results.meaning), ("Trials", count)]
    if search.unrefined and parameters_of(search.trials[0].settings)["classifier"] is None:
        lines.append(("Refinement", "left out of the trials, and applied to the best model"))
    if len(failed):
        first = describe(search.trials[failed.index[0]].point)
        lines.append(("Failed", f"{len(failed)}, the first at {first}: {failed['error'].iloc[0]}"))
    lines += [*places, ("Results", url)]
    if plots:
        lines.append(("Plots", f"{folder.url}/plots"))
    summary = "\n\n".join([*sections, aligned(lines)])
    if search.tasks == [ONLY_TASK]:
        return SweepResult(table, parameters[ONLY_TASK], models[ONLY_TASK], summary, results)
    return SweepResult(table, parameters, models, summary, results)


def _ranked_text(task: str, ranked: pd.DataFrame) -> str:
    rows = cells(ranked.head(SHOWN), "rank")
    lines = [printable(task)] if task else []
    lines.append(aligned(rows, right_from=1 + list(ranked.columns).index("score")))
    if len(ranked) > SHOWN:
        lines.append(f"... and {len(ranked) - SHOWN} more")
    return "\n".join(lines)
