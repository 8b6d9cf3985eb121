"""The figures of a model's report. No text of the user's goes into them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.persistence import Fitted
from sft_dask.models.projection import Projection
from sft_dask.models.regressor import FittedRegressor
from sft_dask.regression.heads import LinearValues
from sft_dask.reporting import calibration_plots
from sft_dask.reporting.canvas import SOURCE, TARGET, new_figure
from sft_dask.solver.state import Iteration

CELLS = 500
"""The most rows or columns that the sparsity pattern draws."""


def model_figures(model: Fitted) -> dict[str, Figure]:
    fitted = model.map
    colours = class_colours(len(model.classes) if isinstance(model, FittedClassifier) else 0)
    figures = {
        "overlay": overlay(fitted.projection, colours),
        "convergence": convergence(fitted.solution.history, fitted.settings.tol),
        "sparsity": sparsity(fitted.affine.mapping),
    }
    if fitted.band:
        figures["spectra"] = calibration_plots.spectra(fitted.band, fitted.affine)
        if fitted.band.prior.kind != "names":  # such features have no order, and so no band
            figures["band"] = calibration_plots.band_weights(fitted.band, fitted.affine)
    if isinstance(model, FittedRegressor):
        figures["predictions"] = calibration_plots.against_reference(model.checks, model.half_width(0.9))
        if isinstance(model.head, LinearValues):
            figures["vectors"] = calibration_plots.regression_vectors(
                model.head.weights, fitted.target.prepared_names
            )
    return figures


def class_colours(count: int) -> list[str]:
    if count <= 20:
        return [to_hex(colormaps["tab10" if count <= 10 else "tab20"](code)) for code in range(count)]
    return [to_hex(colormaps["turbo"](code * 0.618034 % 1)) for code in range(count)]


def convergence(history: Sequence[Iteration], tol: float) -> Figure:
    figure = new_figure(9, 3)
    for axes, name in zip(figure.subplots(1, 2), ("objective", "residual"), strict=True):
        axes.plot(range(1, len(history) + 1), [getattr(step, name) for step in history], ".-", color=TARGET)
        axes.set(xlabel="Iteration", title=name.title())
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if tol > 0:
        axes.axhline(tol, color="grey", linestyle="--", label="tol")
        axes.legend(frameon=False)
    if tol > 0 or any(step.residual for step in history):
        axes.set_yscale("log")
    return figure


def sparsity(mapping: np.ndarray) -> Figure:
    """Show each weight, or where the map is large the weight of greatest size in each cell."""
    cells = mapping
    for axis, size in enumerate(mapping.shape):
        starts = np.unique(np.linspace(0, size, CELLS, endpoint=False).astype(int))
        high, low = np.maximum.reduceat(cells, starts, axis), np.minimum.reduceat(cells, starts, axis)
        cells = np.where(high > -low, high, low)
    limit = np.quantile(np.abs(cells[cells != 0]), 0.98) if cells.any() else 1.0
    figure = new_figure(9, 5.5)
    axes = figure.subplots()
    image = axes.imshow(
        np.ma.masked_equal(cells, 0),
        cmap=colormaps["coolwarm"].with_extremes(bad="white"),
        vmin=-limit,
        vmax=limit,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, mapping.shape[1] - 0.5, mapping.shape[0] - 0.5, -0.5),
    )
    axes.set(xlabel="Target feature", ylabel="Source feature")
    for edge in (axes.xaxis, axes.yaxis):
        edge.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, label="Weight", extend="both")
    return figure


def overlay(projection: Projection, colours: Sequence[str]) -> Figure:
    """Draw the source over the target, and beside that each alone by class."""
    by_class = projection.source_codes is not None and projection.target_codes is not None
    figure = new_figure(9, 8 if by_class else 5)
    layout: Any = [["both", "both"], ["source", "target"]] if by_class else [["both"]]
    panels: dict[str, Any] = figure.subplot_mosaic(layout, sharex=True, sharey=True)
    both = panels["both"]
    both.scatter(*projection.target.T, s=12, color=TARGET, alpha=0.4, linewidths=0, label="Target")
    both.scatter(*projection.source.T, s=16, color=SOURCE, marker="x", linewidths=0.9, label="Mapped source")
    both.set(xlabel="First principal axis of the target", ylabel="Second axis")
    both.xaxis.set_tick_params(labelbottom=True)
    both.legend()
    if by_class:
        for side, title in (("source", "Mapped source, by label"), ("target", "Target, by predicted label")):
            codes = getattr(projection, f"{side}_codes")
            panels[side].scatter(*getattr(projection, side).T, s=12, c=np.array(colours)[codes], linewidths=0)
            panels[side].set_title(title)
    return figure
