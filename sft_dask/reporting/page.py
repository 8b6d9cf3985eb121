"""One self-contained HTML page about a fitted model. It has no script, and loads nothing."""

from __future__ import annotations

import base64
import io

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from sft_dask import __version__
from sft_dask.fitting.classifiers import FittedClassifier
from sft_dask.fitting.maps import FittedMap
from sft_dask.fitting.pipeline import Fitted
from sft_dask.reporting import model_plots
from sft_dask.reporting.summary import model_lines
from sft_dask.reporting.text import printable

DRIVERS = 5


def render(model: Fitted, title: str) -> str:
    fitted, verdict = model.map, model.verdict
    classes = model.classes.tolist() if isinstance(model, FittedClassifier) else []
    colours = model_plots.class_colours(len(classes))
    environment = Environment(
        loader=PackageLoader("sft_dask.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html").render(
        title=title,
        version=__version__,
        verdict=verdict,
        verdict_lines=[line for line in verdict.lines() if line[0] != "Warning"] if verdict else [],
        facts=model_lines(model),
        converged=fitted.solution.converged,
        classes=list(zip(classes, colours, strict=True)),
        picture=fitted.picture,
        pooled=max(fitted.affine.mapping.shape) > model_plots.CELLS,
        convergence=_data_url(model_plots.convergence(fitted.solution.history, fitted.settings.tol)),
        sparsity=_data_url(model_plots.sparsity(fitted.affine.mapping)),
        overlay=_data_url(model_plots.overlay(fitted.picture, colours)),
        drivers=drivers(fitted),
    )


def drivers(fitted: FittedMap) -> list[tuple[str, int, list[tuple[str, float]]]]:
    """Return each target feature's name, its count of weights, and its strongest source features."""
    height, width = fitted.affine.mapping.shape
    sources = fitted.source.prepared_names or [f"source {index}" for index in range(height)]
    targets = fitted.target.prepared_names or [f"target {index}" for index in range(width)]
    table = []
    for name, weights in zip(targets, fitted.affine.mapping.T, strict=True):
        effects = weights * fitted.picture.source_deviation
        strongest = np.argsort(-np.abs(effects), kind="stable")[:DRIVERS]
        named = [(sources[row], float(effects[row])) for row in strongest if effects[row]]
        table.append((name, int(np.count_nonzero(weights)), named))
    return table


def _data_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
