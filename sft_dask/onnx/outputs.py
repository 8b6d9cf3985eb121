"""Maps, classifiers and regressors as ONNX operators on prepared rows.

Rows are centred in float64, so that a large offset costs no digits. Only then does a large product
drop to float32, where it is twice as fast and half the size.
"""

from itertools import count

import numpy as np

from sft_dask.classification.familiarity import Familiarity
from sft_dask.classification.heads import KernelHead, LinearHead
from sft_dask.models.classifier import FittedClassifier
from sft_dask.onnx.graph import SECOND_AXIS, Graph
from sft_dask.regression.heads import LinearValues
from sft_dask.stats.scaling import AffineMap, Scale

SMALL_PRODUCT = 2**16
"""Weights with at most this many entries stay in float64, which then costs next to nothing."""
MIN_EXPONENT = np.array(-40, np.float32)
"""Subnormal numbers are slow."""


def add_map(graph: Graph, rows: str, affine: AffineMap) -> None:
    weights = affine.mapping * affine.target.divisor
    mapped = _linear(graph, rows, affine.source, weights, affine.target.offset)
    graph.float_output("Y", mapped, weights.shape[1:])


def add_values(graph: Graph, rows: str, head: LinearValues, row_shape: tuple[int, ...]) -> None:
    """A calibration's weights are large and nearly cancel, so its product stays in float64."""
    # ONNX Runtime 1.20 cannot multiply an empty batch by a vector, so one value is a column until the end.
    weights = head.weights.reshape(len(head.weights), -1)
    values = graph.affine(graph.apply("Sub", rows, head.offset), weights, head.bias, np.float64)
    graph.float_output("Y", values if row_shape else graph.apply("Squeeze", values, SECOND_AXIS), row_shape)


def add_labels(graph: Graph, rows: str, head: LinearHead, fitted: FittedClassifier) -> None:
    labels, n_classes = labels_of(fitted.classes), len(fitted.classes)
    if isinstance(head, KernelHead):
        scores = _kernel_scores(graph, rows, head)
    else:
        scores = _linear(graph, rows, head.scale, head.weights, head.bias)
    codes = graph.apply("ArgMax", scores, axis=1, keepdims=0)
    codes = graph.unless_refused(codes, np.array(n_classes, np.int64))
    graph.output("label", graph.apply("Gather", labels, codes), labels.dtype, ())
    if fitted.calibration and fitted.familiarity:
        factors = graph.apply(
            "Mul", _damping(graph, rows, fitted.familiarity), np.array(fitted.calibration.factor)
        )
        scores = graph.apply("Mul", graph.cast(scores, np.float64), factors)
    graph.float_output("probabilities", graph.apply("Softmax", scores, axis=1), [n_classes])


def labels_of(classes: np.ndarray) -> np.ndarray:
    """Return the classes, then a refused row's label: "", -1 or NaN, or another if that is a class."""
    if classes.dtype.kind == "f":
        return np.append(classes, classes.dtype.type("nan"))
    listed = classes.tolist()
    if isinstance(listed[0], str):
        return np.array([*listed, next("?" * n for n in count() if "?" * n not in listed)], object)
    # The widest type leaves room for one more value, which Booleans and small integers may lack.
    wide = classes.astype(np.uint64 if max(listed) >= 2**63 else np.int64)
    spare = np.arange(-1, -len(wide) - 2, -1).astype(wide.dtype)
    return np.append(wide, spare[~np.isin(spare, wide)][0])


def _scaled(graph: Graph, rows: str, scale: Scale) -> str:
    return graph.apply("Mul", graph.apply("Sub", rows, scale.offset), 1 / scale.divisor)


def _linear(graph: Graph, rows: str, scale: Scale, weights: np.ndarray, bias: np.ndarray) -> str:
    scaled = _scaled(graph, rows, scale)
    if weights.size <= SMALL_PRODUCT or not scale.offset.any():
        return graph.affine(scaled, weights, bias, np.float64)
    return graph.affine(graph.cast(scaled, np.float32), weights, bias, np.float32)


def _damping(graph: Graph, rows: str, familiarity: Familiarity) -> str:
    """Return the factor, as a column, that flattens the probabilities of rows far from the fit's."""
    scaled = _scaled(graph, rows, familiarity.scale)
    distances = graph.apply("Mul", graph.squared_lengths(scaled), np.array(familiarity.outside))
    if len(familiarity.along):
        along = graph.apply("MatMul", graph.cast(scaled, np.float32), familiarity.axes.astype(np.float32))
        along = graph.cast(along, np.float64)
        weighted = graph.apply("MatMul", graph.apply("Mul", along, along), familiarity.along[:, None])
        distances = graph.apply("Add", distances, weighted)
    nearness = graph.apply("Reciprocal", graph.apply("Max", distances, np.array(1.0)))
    least = graph.apply("Pow", nearness, np.array(familiarity.least_power))
    least = graph.apply("Mul", least, np.array(familiarity.least_damping))
    factors = graph.apply("Max", graph.apply("Pow", nearness, np.array(familiarity.power)), least)
    if (trust := familiarity.similarity.trust) is None:
        return factors
    cosines = graph.apply("MatMul", scaled, familiarity.similarity.crowd.T.astype(np.float64))
    return graph.apply("Mul", factors, graph.apply("Gather", trust, graph.apply("ArgMax", cosines, axis=1)))


def _kernel_scores(graph: Graph, rows: str, head: KernelHead) -> str:
    if head.takes_sqrt:
        rows = graph.apply("Mul", graph.apply("Sign", rows), graph.apply("Sqrt", graph.apply("Abs", rows)))
    scaled = graph.cast(_scaled(graph, rows, head.scale), np.float32)
    rate = head.rate
    lengths = (head.landmarks**2).sum(axis=1)
    exponents = graph.apply(
        "Sub",
        graph.affine(scaled, 2 * rate * head.landmarks.T, -rate * lengths, np.float32),
        graph.apply("Mul", graph.squared_lengths(scaled), np.array(rate, np.float32)),
    )
    kernel = graph.apply("Exp", graph.apply("Max", exponents, MIN_EXPONENT))
    near = graph.apply("MatMul", kernel, head.landmark_weights.astype(np.float32))
    return graph.apply("Add", graph.affine(scaled, head.weights, head.bias, np.float32), near)
