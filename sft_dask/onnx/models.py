"""Write a fitted model as one ONNX file, with the names of its features and classes."""

from __future__ import annotations

import json
import os
from typing import Any, cast

from sft_dask.classification.heads import KernelHead, LinearHead
from sft_dask.classification.user_classifiers import ExternalHead
from sft_dask.errors import InputError
from sft_dask.io.stores.destinations import check_place, write_file
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url
from sft_dask.models.map import FittedMap
from sft_dask.models.persistence import Fitted
from sft_dask.models.regressor import FittedRegressor
from sft_dask.onnx.graph import Graph
from sft_dask.onnx.outputs import add_labels, add_map, add_values, labels_of
from sft_dask.onnx.steps import prepared
from sft_dask.regression.heads import GivenValues


def export_model(fitted: Fitted, path: str | os.PathLike[str], overwrite: bool) -> str:
    """Write the file, and return its absolute path or URL."""
    url = absolute_url(path)
    if not url.lower().endswith(".onnx"):
        raise InputError(f"out: the name {url} must end in .onnx")
    graph, description, metadata = _graph_of(fitted)
    entries = {key: json.dumps(value) for key, value in metadata.items() if value is not None}
    content = graph.serialised(description, entries)
    with guarding(url):
        write_file(check_place(url, overwrite), content)
    return url


def _graph_of(fitted: Fitted) -> tuple[Graph, str, dict[str, Any]]:
    domain = fitted.source if isinstance(fitted, FittedMap) else fitted.map.target
    graph = Graph(domain.width)
    rows = prepared(graph, domain.preparation, domain.width)
    metadata: dict[str, Any] = {"feature_names": domain.feature_names}
    if isinstance(fitted, FittedMap):
        add_map(graph, rows, fitted.affine)
        description = "Maps source rows X to rows Y in the target's space."
        return graph, description, metadata | {"output_names": fitted.target.prepared_names}
    if isinstance(fitted, FittedRegressor):
        values = fitted.head
        if isinstance(values, GivenValues):
            values = _refuse("regressor", values.estimators[0], "PLSRegression or Ridge")
        add_values(graph, rows, values, fitted.shape)
        description = "Predicts the values Y of target rows X."
        return graph, description, metadata | {"output_names": fitted.verdict.names}
    head = fitted.head
    if isinstance(head, ExternalHead):
        head = head.linear or _refuse("classifier", head.estimator, "LogisticRegression or LinearSVC")
    if isinstance(head, KernelHead) and fitted.map.holds_rows:
        raise InputError(
            "this classifier was stored in an older format, and its ONNX file would hold rows of the target "
            "data. Fit it again with this release, whose models hold none, and export that"
        )
    add_labels(graph, rows, cast(LinearHead, head), fitted)
    description = "Gives each target row of X a label, and the probability of each class."
    blank = None if fitted.classes.dtype.kind == "f" else labels_of(fitted.classes).tolist()[-1]
    return graph, description, metadata | {"classes": fitted.classes.tolist(), "refused_label": blank}


def _refuse(parameter: str, estimator: Any, examples: str) -> Any:
    raise InputError(
        f"{parameter}: a fitted {type(estimator).__name__} cannot be exported to ONNX. "
        f"Leave the default, or use a linear model such as {examples}"
    )
