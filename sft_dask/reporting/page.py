"""Self-contained HTML pages about a fitted model or a sweep. They have no script, and load nothing."""

import base64
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from sft_dask import __version__
from sft_dask.markup import printable
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.map import FittedMap
from sft_dask.models.persistence import Fitted
from sft_dask.models.regressor import FittedRegressor
from sft_dask.reporting import model_plots
from sft_dask.reporting.calibration_plots import MAX_PANELS
from sft_dask.reporting.canvas import as_png
from sft_dask.reporting.migration import quality_by_share
from sft_dask.reporting.summary import model_lines, score_cells
from sft_dask.reporting.sweep_tables import cells
from sft_dask.search.migration import Migration
from sft_dask.verdict.migration import MigrationVerdict
from sft_dask.verdict.transfer import OUTLOOK

DRIVERS, MAX_ROWS = 5, 2000


def render(model: Fitted, title: str) -> str:
    fitted, verdict = model.map, model.verdict
    classes = model.classes.tolist() if isinstance(model, FittedClassifier) else []
    colours = model_plots.class_colours(len(classes))
    lines = verdict.lines() if verdict else []
    return _filled(
        "page.html",
        model_plots.model_figures(model),
        title,
        verdict=verdict,
        outlook=dict(lines).get(OUTLOOK),
        verdict_lines=[line for line in lines if line[0] not in ("Warning", OUTLOOK)],
        by_class=_class_cells(getattr(verdict, "classes", None)),
        value_names=model.verdict.names[:MAX_PANELS] if isinstance(model, FittedRegressor) else (),
        facts=model_lines(model),
        classes=list(zip(classes, colours, strict=True)),
        fitted=fitted,
        pooled=max(fitted.affine.mapping.shape) > model_plots.CELLS,
        drivers=drivers(fitted),
    )


def render_migration(migration: Migration, tables: Mapping[float, pd.DataFrame], title: str) -> str:
    """`tables` has any scores on judged queries, by the share of the documents that are finished."""
    figures = {"quality": quality_by_share(tables)} if tables else {}
    scores = tables and score_cells(tables[max(tables)])
    return _filled("migration.html", figures, title, verdict=MigrationVerdict.of(migration), scores=scores)


def render_sweep(results: Any, title: str) -> str:
    """`results` is a `sweeps.results.SearchResults`."""
    return _filled(
        "sweep.html",
        results.figures(),
        title,
        results=results,
        counts=Counter(results.table["status"]),
        rankings={task: cells(ranked.head(MAX_ROWS), "rank") for task, ranked in results.rankings.items()},
        trials=cells(results.table.head(MAX_ROWS), "trial"),
    )


def _class_cells(table: pd.DataFrame | None) -> list[list[str]]:
    if table is None:
        return []
    shown = table.map(lambda value: f"{value:.0%}" if isinstance(value, float) else value, na_action="ignore")
    return [row[1:] for row in cells(shown.reset_index(), "")]


def _filled(template: str, figures: Mapping[str, Figure], title: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("sft_dask.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    images = {name: base64.b64encode(as_png(figure, 130)).decode() for name, figure in figures.items()}
    plots = {name: f"data:image/png;base64,{image}" for name, image in images.items()}
    return environment.get_template(template).render(version=__version__, title=title, plots=plots, **values)


def drivers(fitted: FittedMap) -> list[tuple[str, int, list[tuple[str, float]]]]:
    """Return each target feature's name, its count of weights, and its strongest source features."""
    sources = model_plots.feature_names(fitted.source, "source", fitted.affine.mapping.shape[0])
    targets = model_plots.feature_names(fitted.target, "target", fitted.affine.mapping.shape[1])
    table = []
    for name, weights in zip(targets, fitted.affine.mapping.T, strict=True):
        effects = weights * fitted.projection.source_deviation
        strongest = np.argsort(-np.abs(effects), kind="stable")[:DRIVERS]
        named = [(sources[row], float(effects[row])) for row in strongest if effects[row]]
        table.append((name, int(np.count_nonzero(weights)), named))
    return table
