"""Plots of a sweep's score against each parameter."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from sft_dask.reporting.text import printable
from sft_dask.storage.destinations import whole_file

STYLE = {"text.parse_math": False, "text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}
MOST_LEVELS = 12
KEY = "Solid: the best setting at each value, ± one standard error. Faint: the other settings."


def plot_name(parameter: str) -> str:
    return re.sub(r"\W", "_", parameter) + ".png"


def save_figure(figure: Figure, url: str) -> None:
    with whole_file(url) as file:
        figure.savefig(file, format="png", dpi=110)


def plot_scores(url: str, rankings: Mapping[str, pd.DataFrame], parameter: str, meaning: str) -> None:
    """Draw each task's ranked settings as dots, and mark the best at each value with its standard error."""
    values = pd.concat([ranked[parameter] for ranked in rankings.values()]).sort_index()
    numeric = all(not isinstance(value, str) for value in values)
    logarithmic = numeric and values.min() > 0 and values.max() >= 20 * values.min()
    levels = list(dict.fromkeys(values))
    few = len(levels) <= MOST_LEVELS
    by_place = not numeric or (few and not logarithmic)
    levels = sorted(levels, key=lambda level: (1, 0) if isinstance(level, str) else (0, level))
    with rc_context(STYLE):
        figure = Figure(figsize=(6.4, 4), layout="constrained")
        axes = figure.subplots()
        for number, (task, rows) in enumerate(rankings.items()):
            nudge = 0.3 * ((number + 0.5) / len(rankings) - 0.5)  # so that tasks do not hide each other
            places = rows[parameter].map(levels.index) + nudge if by_place else rows[parameter].astype(float)
            colour, best = f"C{number % 10}", places.drop_duplicates().sort_values()
            axes.plot(places, rows["score"], "o", color=colour, alpha=0.35, ms=4)
            axes.errorbar(
                best,
                rows["score"][best.index],
                rows["score_error"][best.index],
                fmt="o-" if numeric and few else "o",
                color=colour,
                ms=5,
                elinewidth=0.8,
                label=task,
            )
        if by_place:
            _name_places(axes, levels)
        elif logarithmic:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=parameter, ylabel="score")
        axes.set_title(meaning[0].upper() + meaning[1:], fontsize=11)
        axes.grid(axis="y", alpha=0.3)
        figure.supxlabel(KEY, fontsize=8)
        if any(rankings):
            figure.legend(loc="outside right center", frameon=False, fontsize=8)
        save_figure(figure, url)


def _name_places(axes: Any, levels: Sequence[Any]) -> None:
    names = [f"{level:g}" if isinstance(level, float) else printable(str(level))[:60] for level in levels]
    axes.set_xticks(np.arange(len(levels)), [textwrap.fill(name, 16) for name in names])
    axes.tick_params(axis="x", labelrotation=90 if len(levels) > MOST_LEVELS else 0)
    axes.set_xlim(-0.5, len(levels) - 0.5)
