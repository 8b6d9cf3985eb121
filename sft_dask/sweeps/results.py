"""The table of a sweep's trials, and its settings in order of score."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sft_dask.storage.outputs import write_csv
from sft_dask.sweeps.grid import SEED, shown
from sft_dask.sweeps.runner import OK, Outcome
from sft_dask.sweeps.search import Trial

MEASURES = ("score", "score_error", "accuracy", "nonzero", "iterations", "converged", "seconds")


def trial_table(trials: Sequence[Trial], records: Mapping[str, Outcome]) -> pd.DataFrame:
    """Return a row for each trial, in the order of the grid."""
    table = pd.DataFrame([records[trial.key] for trial in trials])
    measures = [name for name in MEASURES if name != "accuracy" or name in table]
    table = table.reindex(columns=[*measures, "status", "error"])
    table = table.astype({"iterations": "Int64", "converged": "boolean"})
    for name in reversed(trials[0].point):
        values = pd.Series([shown(trial.point[name]) for trial in trials], dtype=object)
        table.insert(0, name, values.infer_objects())
    if trials[0].task:
        table.insert(0, "task", [trial.task for trial in trials])
    return table


def ranking(table: pd.DataFrame, swept: Sequence[str]) -> pd.DataFrame:
    """Average one task's settings over their seeds, best first. The sparser map wins a tie.

    Each row keeps the index of its first trial, since a seed is not a setting to choose.
    A setting that failed for any seed is left out.
    """
    names = [name for name in swept if name != SEED]
    groups = table.groupby(names or np.zeros(len(table)), sort=False)
    rows = {}
    for _, group in groups:
        if (group["status"] == OK).all():
            means = {name: group[name].mean() for name in MEASURES[:4] if name in group}
            own = {name: group[name].iloc[0] for name in names}
            rows[group.index[0]] = own | means | {"converged": bool(group["converged"].all())}
    ranked = pd.DataFrame.from_dict(rows, orient="index")
    return ranked.sort_values(["score", "nonzero"], ascending=[False, True]) if rows else ranked


def write_table(url: str, table: pd.DataFrame) -> None:
    cells = table.astype(object).where(table.notna(), None)
    write_csv(url, list(table.columns), cells.itertuples(index=False))
