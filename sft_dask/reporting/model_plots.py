"""The figures of a model's report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sft_dask.inputs.domain import Domain
from sft_dask.markup import printable
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.map import FittedMap
from sft_dask.models.persistence import Fitted
from sft_dask.models.projection import Projection
from sft_dask.models.regressor import FittedRegressor
from sft_dask.regression.heads import LinearValues
from sft_dask.reporting.calibration_plots import against_reference, band_weights, regression_vectors, spectra
from sft_dask.reporting.canvas import SOURCE, TARGET, draw_weights, new_figure
from sft_dask.solver.state import Iteration

CELLS, NAMED = 500, 40
"""The most rows or columns that the sparsity pattern draws, and the most that it names."""
COMPONENTS = {"pca": "PC", "lsi": "LSI", "svd": "SVD"}


def model_figures(model: Fitted) -> dict[str, Figure]:
    fitted = model.map
    colours = class_colours(len(model.classes) if isinstance(model, FittedClassifier) else 0)
    figures = {
        "overlay": overlay(fitted.projection, colours),
        "convergence": convergence(fitted.solution.history, fitted.settings.tol),
        "sparsity": sparsity(fitted),
    }
    if fitted.band:
        figures["spectra"] = spectra(fitted.band, fitted.affine)
        if fitted.band.prior.kind != "names":  # such features have no order, and so no band
            figures["band"] = band_weights(fitted.band, fitted.affine)
    if isinstance(model, FittedRegressor):
        figures["predictions"] = against_reference(model.checks, model.half_width(0.9))
        if isinstance(model.head, LinearValues):
            figures["vectors"] = regression_vectors(model.head.weights, fitted.target.prepared_names)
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
        axes.ticklabel_format(useOffset=False, style="plain")
    if tol > 0:
        axes.axhline(tol, color="grey", linestyle="--", label="tol")
        axes.legend(frameon=False)
    if tol > 0 or any(step.residual for step in history):
        axes.set_yscale("log")
    return figure


def feature_names(domain: Domain, side: str, width: int) -> Sequence[str]:
    """Name the prepared features: as the data did, else as the components that they are, else by position."""
    reductions = [step for step in domain.preparation.steps if step.name in COMPONENTS]
    if domain.prepared_names or not reductions:
        return domain.prepared_names or [f"{side} {index}" for index in range(width)]
    guided = getattr(reductions[-1], "n_guided", 0)
    counts = {COMPONENTS[reductions[-1].name]: width - guided, "Guided": guided}
    return [f"{kind} {index + 1}" for kind, count in counts.items() for index in range(count)]


def sparsity(fitted: FittedMap) -> Figure:
    """Show each weight, or where the map is large the weight of greatest size in each cell."""
    cells, edges, figure = fitted.affine.mapping, [], new_figure(9, 6.5)
    axes = figure.add_subplot(xlabel="Target feature", ylabel="Source feature")
    for axis, (side, ticks) in enumerate((("source", axes.yaxis), ("target", axes.xaxis))):
        names = feature_names(getattr(fitted, side), side, size := cells.shape[axis])
        places = range(0, size, -(-size // NAMED))
        labels = [printable(names[place]).removeprefix(f"{side} ")[:24] for place in places]
        ticks.set_ticks(places, labels, fontsize=8, rotation=90 * axis, parse_math=False, usetex=False)
        starts = np.unique(np.linspace(0, size, CELLS, endpoint=False).astype(int))
        high, low = np.maximum.reduceat(cells, starts, axis), np.minimum.reduceat(cells, starts, axis)
        cells = np.where(high > -low, high, low)
        edges.append(np.append(starts, size) - 0.5)
    draw_weights(axes, edges[1], edges[0], cells, "Weight")
    axes.invert_yaxis()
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
