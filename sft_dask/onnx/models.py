"""Write a fitted model as one ONNX file, with the names of its features and classes."""

import json
import os
from typing import Any, cast

from sft_dask.classification.heads import KernelHead, LinearHead
from sft_dask.classification.user_classifiers import ExternalHead
from sft_dask.errors import InputError
from sft_dask.io.stores.destinations import check_place, write_file
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.map import FittedMap
from sft_dask.models.persistence import Fitted
from sft_dask.models.regressor import FittedRegressor
from sft_dask.onnx.graph import Graph
from sft_dask.onnx.outputs import add_labels, add_map, add_values, labels_of
from sft_dask.onnx.steps import prepared
from sft_dask.regression.heads import GivenValues
from sft_dask.search.migration import Migration


def export_model(
    fitted: Fitted | Migration, path: str | os.PathLike[str], overwrite: bool = False, inverse: bool = False
) -> str:
    """Write the file, and return its absolute path or URL."""
    url = absolute_url(path)
    if not url.lower().endswith(".onnx"):
        raise InputError(f"out: the name {url} must end in .onnx")
    if inverse or isinstance(fitted, FittedMap | Migration):
        graph, description, metadata = _graph_of_map(fitted.map, inverse)
    else:
        graph, description, metadata = _graph_of(fitted)
    entries = {key: json.dumps(value) for key, value in metadata.items() if value is not None}
    content = graph.serialised(description, entries)
    with guarding(url):
        write_file(check_place(url, overwrite), content)
    return url


def _graph_of_map(fitted: FittedMap | Migration, inverse: bool) -> tuple[Graph, str, dict[str, Any]]:
    names = ("target", "source") if inverse else ("source", "target")
    start, end = (getattr(fitted, name) for name in names)
    graph = Graph(start.width)
    add_map(
        graph, prepared(graph, start.preparation, start.width), fitted.backward if inverse else fitted.affine
    )
    description = "Maps {} rows X to rows Y in the {}'s space.".format(*names)
    return graph, description, {"feature_names": start.feature_names, "output_names": end.prepared_names}


def _graph_of(fitted: FittedClassifier | FittedRegressor) -> tuple[Graph, str, dict[str, Any]]:
    domain = fitted.map.target
    graph = Graph(domain.width)
    rows = prepared(graph, domain.preparation, domain.width)
    metadata: dict[str, Any] = {"feature_names": domain.feature_names}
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
