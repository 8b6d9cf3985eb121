"""Plots of a sweep's score against each parameter."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sft_dask.markup import printable
from sft_dask.reporting.canvas import new_figure, with_literal_text

MAX_LEVELS = 12
KEY = "Solid: the best setting at each value, ± one standard error. Faint: the other settings."


def plot_name(parameter: str) -> str:
    return re.sub(r"\W", "_", parameter) + ".png"


def plot_scores(rankings: Mapping[str, pd.DataFrame], parameter: str, meaning: str) -> Figure:
    """Draw each task's ranked settings as dots, and mark the best at each value with its standard error."""
    values = pd.concat([ranked[parameter] for ranked in rankings.values()]).sort_index()
    numeric = all(not isinstance(value, str) for value in values)
    logarithmic = numeric and values.min() > 0 and values.max() >= 20 * values.min()
    levels = list(dict.fromkeys(values))
    few = len(levels) <= MAX_LEVELS
    by_place = not numeric or (few and not logarithmic)
    levels = sorted(levels, key=lambda level: (1, 0) if isinstance(level, str) else (0, level))
    figure = new_figure(6.4, 4)
    axes = figure.subplots()
    for number, (task, rows) in enumerate(rankings.items()):
        nudge = 0.3 * ((number + 0.5) / len(rankings) - 0.5)  # so that tasks do not hide each other
        places = rows[parameter].map(levels.index) + nudge if by_place else rows[parameter].astype(float)
        colour, best = f"C{number % 10}", places.drop_duplicates().sort_values()
        axes.plot(places, rows["score"], "o", color=colour, alpha=0.35, ms=4)
        scores, errors = rows["score"][best.index], rows["score_error"][best.index]
        style = "o-" if numeric and few else "o"
        axes.errorbar(best, scores, errors, fmt=style, color=colour, ms=5, elinewidth=0.8, label=task)
    if by_place:
        _name_places(axes, levels)
    elif logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel=parameter, ylabel="score")
    axes.set_title(textwrap.fill(meaning[0].upper() + meaning[1:], 60), fontsize=11)
    axes.grid(axis="y", alpha=0.3)
    figure.supxlabel(KEY, fontsize=8)
    if any(rankings):
        figure.legend(loc="outside right center", frameon=False, fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return with_literal_text(figure)


def _name_places(axes: Any, levels: Sequence[Any]) -> None:
    names = [f"{level:g}" if isinstance(level, float) else printable(str(level))[:60] for level in levels]
    axes.set_xticks(np.arange(len(levels)), [textwrap.fill(name, 16) for name in names])
    axes.tick_params(axis="x", labelrotation=90 if len(levels) > MAX_LEVELS else 0)
    axes.set_xlim(-0.5, len(levels) - 0.5)
