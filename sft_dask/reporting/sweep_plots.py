"""Plots of a sweep's score against each parameter."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from sft_dask.reporting.text import printable
from sft_dask.storage.destinations import whole_file

STYLE = {"text.parse_math": False, "text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}
MOST_LEVELS = 12


def plot_name(parameter: str) -> str:
    return re.sub(r"\W", "_", parameter) + ".png"


def save_figure(figure: Figure, url: str) -> None:
    with whole_file(url) as file:
        figure.savefig(file, format="png", dpi=110)


def plot_scores(url: str, table: pd.DataFrame, parameter: str, meaning: str) -> None:
    """Draw each finished trial as a dot, and join the best score at each value, task by task."""
    table = table[table["score"].notna()]
    values = table[parameter]
    numeric = all(not isinstance(value, str) for value in values)
    logarithmic = numeric and values.min() > 0 and values.max() >= 20 * values.min()
    levels = list(dict.fromkeys(values))
    few = len(levels) <= MOST_LEVELS
    by_place = not numeric or (few and not logarithmic)
    levels = sorted(levels, key=lambda level: (1, 0) if isinstance(level, str) else (0, level))
    with rc_context(STYLE):
        figure = Figure(figsize=(6.4, 4), layout="constrained")
        axes = figure.subplots()
        tasks = list(table.groupby("task", sort=False)) if "task" in table else [("", table)]
        for number, (task, rows) in enumerate(tasks):
            places = rows[parameter].map(levels.index) if by_place else rows[parameter].astype(float)
            colour = f"C{number % 10}"
            label = None if few else task or "trial"
            axes.plot(places, rows["score"], "o", color=colour, alpha=0.35 if few else 0.8, ms=4, label=label)
            if few:
                best = rows["score"].groupby(places).max()
                line = "o-" if numeric else "o"
                axes.plot(best.index, best, line, color=colour, label=task or "best at each value")
        if by_place:
            _name_places(axes, levels)
        elif logarithmic:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=parameter, ylabel="score")
        axes.set_title(meaning[0].upper() + meaning[1:], fontsize=11)
        axes.grid(axis="y", alpha=0.3)
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
        save_figure(figure, url)


def _name_places(axes: Any, levels: Sequence[Any]) -> None:
    names = [f"{level:g}" if isinstance(level, float) else printable(str(level))[:60] for level in levels]
    axes.set_xticks(np.arange(len(levels)), [textwrap.fill(name, 16) for name in names])
    axes.tick_params(axis="x", labelrotation=90 if len(levels) > MOST_LEVELS else 0)
    axes.set_xlim(-0.5, len(levels) - 0.5)
