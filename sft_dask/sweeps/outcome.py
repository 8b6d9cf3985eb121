"""What a finished sweep gives: its table, plots, best models and ranked summary."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from sft_dask.errors import ClusterError
from sft_dask.estimators.saving import face_of
from sft_dask.reporting.sweep_plots import plot_name, plot_scores
from sft_dask.reporting.text import aligned, printable
from sft_dask.sweeps.grid import SEED, describe, parameters_of
from sft_dask.sweeps.results import ranking, trial_table, write_table
from sft_dask.sweeps.runner import OK
from sft_dask.sweeps.scores import MEANINGS
from sft_dask.sweeps.search import Search
from sft_dask.sweeps.tasks import ONLY_TASK

SHOWN = 10
FORMATS = {"score": "{:.4f}", "score_error": "{:.4f}", "accuracy": "{:.1f}", "nonzero": "{:.1%}"}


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

    def __str__(self) -> str:
        return self.summary


def complete(search: Search) -> SweepResult:
    """Run what is left of a sweep on the current client, and write its results."""
    ledger, folder, meaning = search.run(), search.folder, MEANINGS[search.score]
    table = trial_table(search.trials, ledger.records)
    write_table(url := folder.output("results.csv"), table)
    failed = table[table["status"] != OK]
    parameters, models, sections, places = {}, {}, [], []
    rankings: dict[str, pd.DataFrame] = {}
    for task in search.tasks:
        ranked = ranking(table if task == ONLY_TASK else table[table["task"] == task], search.swept)
        if len(ranked):
            rankings[task] = ranked
            best = search.trials[ranked.index[0]]
            parameters[task] = {name: value for name, value in best.point.items() if name != SEED}
            fitted, place = search.best_model(best)
            models[task] = face_of(fitted)
            sections.append(_ranked_text(task, ranked))
            places += [(f"Best {task}".strip(), describe(parameters[task])), ("Model", place or "not stored")]
            if (accuracy := search.accuracy(best, fitted)) is not None:
                places.append(("Accuracy", f"{accuracy:.1f}% for this model"))
        else:
            places.append((f"Best {task}".strip(), "none: every setting failed"))
    if not models:
        raise ClusterError(
            f"every setting failed, the first with {failed['error'].iloc[0]}. {url} has them all"
        )
    plotted = [name for name in search.swept if name != SEED]
    for name in plotted:
        plot_scores(folder.output(f"plots/{plot_name(name)}"), rankings, name, meaning)
    count = f"{len(table)}: {len(table) - ledger.reused} run now, {ledger.reused} stored earlier"
    lines = [("Score", meaning), ("Trials", count)]
    if search.unrefined and parameters_of(search.trials[0].settings)["classifier"] is None:
        lines.append(("Refinement", "left out of the trials, and applied to the best model"))
    if len(failed):
        first = describe(search.trials[failed.index[0]].point)
        lines.append(("Failed", f"{len(failed)}, the first at {first}: {failed['error'].iloc[0]}"))
    lines += [*places, ("Results", url)]
    if plotted:
        lines.append(("Plots", f"{folder.url}/plots"))
    summary = "\n\n".join([*sections, aligned(lines)])
    if search.tasks == [ONLY_TASK]:
        return SweepResult(table, parameters[ONLY_TASK], models[ONLY_TASK], summary)
    return SweepResult(table, parameters, models, summary)


def _ranked_text(task: str, ranked: pd.DataFrame) -> str:
    def cell(name: str, value: Any) -> str:
        if name == "converged":
            return "yes" if value else "no"
        return FORMATS.get(name, "{:g}" if isinstance(value, float) else "{}").format(value)

    rows = [["rank", *("±" if name == "score_error" else name for name in ranked.columns)]]
    for rank, row in enumerate(ranked.head(SHOWN).to_dict("records"), 1):
        rows.append([str(rank), *(cell(name, value) for name, value in row.items())])
    lines = [printable(task)] if task else []
    lines.append(aligned(rows, right_from=1 + list(ranked.columns).index("score")))
    if len(ranked) > SHOWN:
        lines.append(f"... and {len(ranked) - SHOWN} more")
    return "\n".join(lines)
