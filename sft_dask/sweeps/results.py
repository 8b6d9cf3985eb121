"""The results of a sweep, finished or not: the table of its trials, and its settings in order of score."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sft_dask.errors import InputError, redacted
from sft_dask.io.archives import archive
from sft_dask.io.stores.locations import absolute_url
from sft_dask.reporting.sweep_plots import plot_scores
from sft_dask.sweeps.folder import finished_trials, read_manifest
from sft_dask.sweeps.grid import SEED
from sft_dask.sweeps.runner import OK, Outcome
from sft_dask.sweeps.scores import MEANINGS
from sft_dask.sweeps.tasks import ONLY_TASK

MEASURES = ("score", "score_error", "accuracy", "rmse", "nonzero", "iterations", "converged", "seconds")
WAITING = "waiting"


@dataclass(frozen=True)
class SearchResults:
    """`rankings` and `commands` are by task, and lack a task that has no finished setting."""

    meaning: str
    swept: list[str]
    table: pd.DataFrame
    rankings: dict[str, pd.DataFrame]
    commands: dict[str, str]

    def figures(self) -> dict[str, Figure]:
        plotted = [name for name in self.swept if name != SEED and self.rankings]
        return {name: plot_scores(self.rankings, name, self.meaning) for name in plotted}


def read_results(url: archive.Path) -> SearchResults:
    """Read a sweep's folder, which another process may be filling."""
    manifest = read_manifest(url := absolute_url(url))
    if "score" not in manifest["identity"]:
        raise InputError(f"{url} is a folder of reproduce, which prints its own tables when it is run again")
    return results_of(manifest, finished_trials(url, manifest))


def results_of(manifest: Mapping[str, Any], outcomes: Mapping[str, Outcome]) -> SearchResults:
    listing = manifest["listing"]
    trials = list(listing["trials"].values())
    table = pd.DataFrame([outcomes.get(key, {"status": WAITING}) for key in listing["trials"]])
    measures = [name for name in MEASURES if name not in ("accuracy", "rmse") or name in table]
    table = table.reindex(columns=[*measures, "status", "error"])
    table = table.astype({"iterations": "Int64", "converged": "boolean"})
    points = pd.DataFrame([trial["point"] for trial in trials], dtype=object).infer_objects()
    swept, table = list(points), points.join(table)
    tasks = pd.Series([trial["task"] for trial in trials])
    if tasks[0] != ONLY_TASK:
        table.insert(0, "task", tasks)
    rankings, commands = {}, {}
    for task in tasks.unique():
        if len(ranked := ranking(table[tasks == task], swept)):
            best = trials[ranked.index[0]]["point"]
            chosen = listing["fixed"] | {name: best[name] for name in best if name != SEED}
            rankings[task], commands[task] = ranked, fit_command(listing["inputs"][task], chosen)
    return SearchResults(MEANINGS[manifest["identity"]["score"]], swept, table, rankings, commands)


def ranking(table: pd.DataFrame, swept: Sequence[str]) -> pd.DataFrame:
    """Average one task's settings over their seeds, best first. The sparser map wins a tie.

    Each row keeps the index of its first trial, since a seed is not a setting to choose.
    A setting is left out while any of its seeds has failed or is waiting.
    """
    names = [name for name in swept if name != SEED]
    groups = table.groupby(names or np.zeros(len(table)), sort=False)
    rows = {}
    for _, group in groups:
        if (group["status"] == OK).all():
            means = {name: group[name].mean() for name in MEASURES[:5] if name in group}
            own = {name: group[name].iloc[0] for name in names}
            rows[group.index[0]] = own | means | {"converged": bool(group["converged"].all())}
    ranked = pd.DataFrame.from_dict(rows, orient="index")
    return ranked.sort_values(["score", "nonzero"], ascending=[False, True]) if rows else ranked


def fit_command(inputs: Mapping[str, Any], chosen: Mapping[str, Any]) -> str:
    """Return the shell command that fits with these flags, or nothing if a setting is a Python object."""
    if any("__" in name or str(value).endswith((")", "]")) for name, value in chosen.items()):
        return ""
    words = ["sft-dask", "fit"]
    for name, value in {**inputs, **chosen, "out": "model.zarr"}.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}={value}"] if str(value).startswith("-") else [f"--{flag}", str(value)]
    return shlex.join(map(redacted, words))
