"""A reproduction's tables beside the published ones, and the paper's Figure 2."""

from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np
import pandas as pd

from sft_dask.errors import ClusterError
from sft_dask.markup import aligned
from sft_dask.paper.protocols import OVERLAPPING
from sft_dask.paper.published import PUBLISHED
from sft_dask.paper.reproduction import Reproduction
from sft_dask.reporting.canvas import new_figure, save_figure
from sft_dask.reporting.sweep_tables import write_table
from sft_dask.sweeps.runner import OK

TITLES = {"digits": "Table 1", "wikipedia": "Table 2", "office": "Table 3", "sensitivity": "Figure 2"}
OTHER_WEIGHT = {"alpha": "gamma", "gamma": "alpha"}


def complete(reproduction: Reproduction) -> str:
    """Run what is left of an experiment on the current client, write its results, and return its tables."""
    table, folder, name = reproduction.run(), reproduction.folder, reproduction.protocol.name
    write_table(url := folder.output("results.csv"), table)
    if len(failed := table[table["status"] != OK]):
        raise ClusterError(
            f"{len(failed)} trials failed, the first with {failed['error'].iloc[0]}. See {url}"
        )
    runs = f"{reproduction.runs} runs" if reproduction.runs > 1 else "1 run"
    title = f"{TITLES[name]}, {name}: mean accuracy (%) over {runs}"
    lines = [("Scaling", reproduction.protocol.scaling), ("Results", url)]
    if name == "sensitivity":
        plot_sensitivity(figure := folder.output("sensitivity.png"), table)
        sections = [title, *(_sensitivity_text(table, weight) for weight in OTHER_WEIGHT)]
        lines.append(("Figure", figure))
    else:
        means = table.pivot_table("accuracy", "task", "method", sort=False)
        apart = means[~means.index.str.endswith(OVERLAPPING)]
        sections = [f"{title}, with the paper's in brackets", _beside(apart, PUBLISHED[name])]
        if len(overlapping := means.drop(apart.index)):
            sections.append(
                "With overlapping pairs, drawn from the evaluated rows, which flatters the result:"
            )
            sections.append(_beside(overlapping, PUBLISHED[name]))
    if name == "office":
        lines.append(("Note", "the paper's deep features are VGG19, and it has no figure for rd-kcca"))
    return "\n\n".join([*sections, aligned(lines)])


def plot_sensitivity(url: str, table: pd.DataFrame) -> None:
    tasks = table["task"].unique()
    figure = new_figure(8, 5.6)
    for row, task in zip(figure.subplots(len(tasks), 2, sharey="row"), tasks, strict=True):
        for axes, (weight, other) in zip(row, OTHER_WEIGHT.items(), strict=True):
            rows = table[(table["task"] == task) & (table[other] == 1)]
            for number, (method, own) in enumerate(rows.groupby("method")):
                groups = own.groupby(weight)["accuracy"]
                places = np.arange(groups.ngroups)
                shifted = places + 0.08 * (number - 0.5)
                axes.errorbar(shifted, groups.mean(), groups.std().fillna(0), fmt="o-", label=method)
            axes.set_xticks(places, [f"{value:g}" for value in groups.mean().index])
            axes.set(xlabel=f"{weight}, with {other} = 1", title=task)
            axes.grid(axis="y", alpha=0.3)
        row[0].set_ylabel("accuracy (%), ± one deviation")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    save_figure(figure, url)


def _beside(means: pd.DataFrame, published: Mapping[str, Sequence[float]]) -> str:
    columns = [["task", *means.index, "mean"]]
    for method, ours in means.items():
        beside = published.get(method, ())
        theirs = [f" ({value:4.1f})" for value in (*beside, np.mean(beside))] if beside else repeat("")
        columns.append([method, *map("{:.1f}{}".format, [*ours, ours.mean()], theirs)])
    return aligned(zip(*columns, strict=True), right_from=1)


def _sensitivity_text(table: pd.DataFrame, weight: str) -> str:
    rows = table[table[OTHER_WEIGHT[weight]] == 1]
    means = rows.pivot_table("accuracy", ["task", "method"], weight)
    header = ["task", "method", *(f"{weight}={value:g}" for value in means.columns)]
    return aligned([header, *([*key, *map("{:.1f}".format, row)] for key, row in means.iterrows())], 2)
