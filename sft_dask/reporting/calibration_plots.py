"""The figures that a report adds for a regressor, and for a map with a prior. No user's text goes in them."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sft_dask.mapping.bands import Band
from sft_dask.models.regressor import HeldOutValues
from sft_dask.preprocessing.spectra import wavelengths
from sft_dask.reporting.canvas import SOURCE, TARGET, draw_weights, new_figure
from sft_dask.stats.scaling import AffineMap

MAX_PANELS = 6
MIN_REACH, BAND_SHARE = 3, 0.95
"""The band is drawn this many features either side, or far enough to hold this share of its weight."""
GREY = "#8a919c"


def _target_axis(band: Band) -> tuple[np.ndarray, str]:
    if band.prior.kind == "wavelengths":
        return band.prior.target_places, "Wavelength, on the source's axis"
    return np.arange(band.target_rows.shape[1]), "Target feature"


def spectra(band: Band, affine: AffineMap) -> Figure:
    """Draw means of pairs in both spaces, before and after the map, and under each their differences."""
    prior, target = band.prior, band.target_rows
    places, label = _target_axis(band)
    order = places.argsort()
    figure = new_figure(9, 5.5)
    panels: Any = figure.subplots(2, 2, sharex=True, sharey="row", height_ratios=[3, 2])
    sources = {
        "Before the map": band.source_rows @ prior.forward(),
        "After the map": affine(band.source_rows),
    }
    for (upper, lower), (title, source) in zip(panels.T, sources.items(), strict=True):
        for rows, colour in ((target, TARGET), (source, SOURCE)):
            upper.plot(places[order], rows[:, order].T, color=colour, linewidth=0.6, alpha=0.7)
        upper.set_title(title)
        lower.axhline(0, color="black", linewidth=0.5)
        lower.plot(places[order], (source - target)[:, order].T, color=GREY, linewidth=0.6)
        lower.set_xlabel(label)
    panels[0, 0].legend([Line2D([], [], color=SOURCE), Line2D([], [], color=TARGET)], ["Source", "Target"])
    panels[1, 0].set_ylabel("Source less target")
    return figure


def band_weights(band: Band, affine: AffineMap) -> Figure:
    """Draw what the pairs changed in the prior, with the diagonal laid flat."""
    prior = band.prior
    order, columns = prior.source_places.argsort(), np.argsort(prior.target_places)
    weights = affine.mapping / affine.source.divisor[:, None] * affine.target.divisor / prior.gain
    change = (weights - prior.forward().toarray())[order][:, columns]
    nearest = np.rint(
        np.interp(prior.target_places[columns], prior.source_places[order], np.arange(len(order)))
    )
    offsets = np.arange(len(order))[:, None] - np.nan_to_num(nearest).astype(int)
    within = np.cumsum(np.bincount(np.abs(offsets).ravel(), np.abs(change).ravel()))
    reach = max(int(np.searchsorted(within, BAND_SHARE * within[-1])) + 1, MIN_REACH)
    cells, shown = np.zeros((2 * reach + 1, len(columns))), np.abs(offsets) <= reach
    cells[offsets[shown] + reach, shown.nonzero()[1]] = change[shown]
    figure, (places, label) = new_figure(9, 3.2), _target_axis(band)
    axes = figure.add_subplot(xlabel=label, ylabel="Source features from the diagonal")
    draw_weights(axes, np.sort(places), np.arange(-reach, reach + 1), cells, "Change in weight")
    return figure


def regression_vectors(weights: np.ndarray, names: tuple[str, ...] | None) -> Figure:
    """Draw each column of `weights`, (d_t, k), against the wavelengths, if the features' `names` are such."""
    axis, count = wavelengths(names), min(weights.shape[1], MAX_PANELS)
    places = np.arange(len(weights)) if axis is None else axis
    order, figure = places.argsort(), new_figure(9, 1 + 1.8 * count)
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    for column, axes in enumerate(panels):
        axes.axhline(0, color="black", linewidth=0.5)
        axes.plot(places[order], weights[order, column], color=TARGET, linewidth=0.9)
        axes.set(ylabel="Weight", title=f"Column {column + 1}" if count > 1 else "")
    panels[-1].set_xlabel("Target feature" if axis is None else "Wavelength")
    return figure


def against_reference(checks: HeldOutValues, half_widths: np.ndarray) -> Figure:
    """Draw the held-out predictions of each column of values, numbered from 1, against their references."""
    count = min(checks.reference.shape[1], MAX_PANELS)
    across = min(count, 2 if count == 4 else 3)
    down = -(-count // across)
    figure = new_figure(9, 4.5 if count == 1 else 3.4 * down)
    pairs, labelled = slice(checks.n_pairs), slice(checks.n_pairs, None)
    for column in range(count):
        axes = figure.add_subplot(down, across, column + 1)
        reference, predicted = checks.reference[:, column], checks.predicted[:, column]
        known, half = np.sort(reference[~np.isnan(reference)]), half_widths[column]
        ends = known[[0, -1]] if len(known) else np.zeros(2)
        interval = ends - half, ends + half
        axes.fill_between(ends, *interval, color=TARGET, alpha=0.1, linewidth=0, label="90% interval")
        axes.plot(ends, ends, color=GREY, linewidth=0.8)
        if checks.untransferred is not None:
            axes.scatter(
                reference, checks.untransferred[:, column], 16, SOURCE, marker="x", label="No transfer"
            )
        axes.scatter(reference[pairs], predicted[pairs], 18, TARGET, label="Held-out pair")
        if len(reference) > checks.n_pairs:
            axes.scatter(
                reference[labelled], predicted[labelled], 18, "black", marker="s", label="Labelled row"
            )
        axes.set(xlabel="Reference", ylabel="Predicted", title=f"Column {column + 1}" if count > 1 else "")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure
