"""Figures that need no pyplot and change none of matplotlib's global settings."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from sft_dask.io.stores.destinations import write_file
from sft_dask.silencing import ignoring

SOURCE, TARGET = "#d95f02", "#1f78b4"


class _Shown(Figure):
    """Jupyter draws a plain figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        return as_png(self, 100)


def new_figure(width: float, height: float) -> Figure:
    return _Shown((width, height), layout="constrained")


def draw_weights(axes: Any, across: Any, down: Any, weights: np.ndarray, label: str) -> None:
    """Show signed weights in colour, and zeros in white. The largest few do not set the scale."""
    limit = np.quantile(np.abs(weights[weights != 0]), 0.98) if weights.any() else 1.0
    shown = np.ma.masked_equal(weights, 0)
    mesh = axes.pcolormesh(across, down, shown, cmap="coolwarm", vmin=-limit, vmax=limit)
    axes.figure.colorbar(mesh, label=label, extend="both")


def with_literal_text(figure: Figure) -> Figure:
    """Keep matplotlib from reading the text that is in the figure now as mathematics or as TeX."""
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)
    return figure


def as_png(figure: Figure, dpi: int) -> bytes:
    file = io.BytesIO()
    with ignoring(UserWarning, message="Glyph"):  # a name in a script that the font lacks
        figure.savefig(file, format="png", dpi=dpi, metadata={"Software": None})
    return file.getvalue()


def save_figure(figure: Figure, url: str) -> None:
    write_file(url, as_png(figure, 110))
