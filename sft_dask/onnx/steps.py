"""The steps of a preparation as ONNX operators, in float64 as the steps themselves are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.onnx.graph import INPUT, Graph
from sft_dask.preprocessing.batch import Mnn
from sft_dask.preprocessing.counts import Clr, LogNormalize, Scale, VariableGenes
from sft_dask.preprocessing.features import Features
from sft_dask.preprocessing.peaks import Binarize, Lsi, SqrtTfidf
from sft_dask.preprocessing.preparation import Preparation
from sft_dask.preprocessing.spectra import FLAT, Absorbance, Detrend, Msc, Savgol, Snv
from sft_dask.preprocessing.steps import Impute, Log1p, Normalize, Sqrt, Step, Tfidf
from sft_dask.preprocessing.svd import Pca, Svd

ZERO, ONE = np.array(0.0), np.array(1.0)


def prepared(graph: Graph, preparation: Preparation, width: int) -> str:
    """Return the graph's input, of `width` columns, as prepared rows in float64."""
    # As in `predict`, infinity is refused, and so is NaN unless the first step fills it.
    graph.refuse(graph.apply("IsInf", INPUT))
    if not (preparation and isinstance(preparation.steps[0], Impute)):
        graph.refuse(graph.apply("IsNaN", INPUT))
    rows = graph.cast(INPUT, np.float64)
    for step in preparation.steps:
        if type(step) not in EXPORTERS:
            raise InputError(
                f"the preparation holds a {step.describe()}, which cannot be exported to ONNX. Apply it to "
                "the data before fitting, and then to the rows that the exported model is given"
            )
        rows, width = EXPORTERS[type(step)](graph, step, rows, width), step.output_width(width)
    return rows


def _impute(graph: Graph, step: Impute, rows: str, width: int) -> str:
    """Not every runtime has IsNaN for float64, and NaN alone differs from itself."""
    return graph.apply("Where", graph.apply("Equal", rows, rows), rows, step.mean)


def _log1p(graph: Graph, step: Log1p, rows: str, width: int) -> str:
    """ONNX has only Log. Adding back what 1 + x lost to rounding keeps small values exact."""
    graph.refuse(graph.apply("LessOrEqual", rows, -ONE))
    shifted = graph.apply("Add", rows, ONE)
    lost = graph.apply("Sub", rows, graph.apply("Sub", shifted, ONE))
    return graph.apply("Add", graph.apply("Log", shifted), graph.apply("Div", lost, shifted))


def _sqrt(graph: Graph, step: Sqrt, rows: str, width: int) -> str:
    graph.refuse(graph.apply("Less", rows, ZERO))
    return graph.apply("Sqrt", rows)


def _tfidf(graph: Graph, step: Tfidf, rows: str, width: int) -> str:
    graph.refuse(graph.apply("Less", rows, ZERO))
    return _normalize(graph, step, graph.apply("Mul", rows, step.weights), width)


def _svd(graph: Graph, step: Svd, rows: str, width: int) -> str:
    if len(step.columns) < width:
        rows = graph.apply("Gather", rows, step.columns.astype(np.int64), axis=1)
    return graph.apply("Sub", graph.apply("MatMul", rows, step.vectors), np.asarray(step.offset))


def _normalize(graph: Graph, step: Step, rows: str, width: int) -> str:
    return _divided(graph, rows, graph.apply("Sqrt", graph.squared_lengths(rows)), ZERO)


def _divided(graph: Graph, rows: str, divisors: str, least: str | np.ndarray) -> str:
    """Divide each row by its divisor. A row becomes 0 unless that is larger in size than `least`."""
    is_large = graph.apply("Greater", graph.apply("Abs", divisors), least)
    return graph.apply("Div", rows, graph.apply("Where", is_large, divisors, np.array(np.inf)))


def _absorbance(graph: Graph, step: Absorbance, rows: str, width: int) -> str:
    graph.refuse(graph.apply("LessOrEqual", rows, ZERO))
    return graph.apply("Div", graph.apply("Log", rows), np.array(-np.log(10)))


def _msc(graph: Graph, step: Msc, rows: str, width: int) -> str:
    centred = graph.apply("Sub", rows, graph.apply("ReduceMean", rows, axes=[1]))
    gains = graph.apply("MatMul", centred, step.regressor[:, None])
    return graph.apply("Add", _divided(graph, centred, gains, np.array(FLAT)), np.array(step.mean.mean()))


def _detrend(graph: Graph, step: Detrend, rows: str, width: int) -> str:
    basis = step.basis(width)
    return graph.apply("Sub", rows, graph.apply("MatMul", graph.apply("MatMul", rows, basis), basis.T))


def _snv(graph: Graph, step: Snv, rows: str, width: int) -> str:
    means = graph.apply("ReduceMean", rows, axes=[1])
    centred = graph.apply("Sub", rows, means)
    spreads = graph.apply("Sqrt", graph.apply("ReduceMean", graph.apply("Mul", centred, centred), axes=[1]))
    return _divided(graph, centred, spreads, graph.apply("Mul", graph.apply("Abs", means), np.array(FLAT)))


def _savgol(graph: Graph, step: Savgol, rows: str, width: int) -> str:
    """Each feature is a weighted sum over its window, and those near an end share the first or the last."""
    weights, half = step(np.eye(step.window)), step.window // 2

    def columns(start: int, stop: int) -> str:
        return graph.apply("Slice", rows, *(np.array([index], np.int64) for index in (start, stop, 1)))

    inner = width - 2 * half
    middle = graph.apply("Mul", columns(0, inner), weights[:1, half])
    for tap in range(1, step.window):
        term = graph.apply("Mul", columns(tap, tap + inner), weights[tap : tap + 1, half])
        middle = graph.apply("Add", middle, term)
    first = graph.apply("MatMul", columns(0, step.window), weights[:, :half])
    last = graph.apply("MatMul", columns(width - step.window, width), weights[:, half + 1 :])
    return graph.apply("Concat", first, middle, last, axis=1)


def _features(graph: Graph, step: Features, rows: str, width: int) -> str:
    """Peaks that are merged are summed, as differences of a running sum."""
    order = np.argsort(step.groups, kind="stable")[np.sum(step.groups < 0) :]
    rows = graph.apply("Gather", rows, order, axis=1)
    if len(order) == step.count:
        return rows
    ends = np.cumsum(np.bincount(step.groups[order]))
    through, before = (graph.apply("CumSum", rows, np.array(1), exclusive=flag) for flag in (0, 1))
    before = graph.apply("Gather", before, np.r_[0, ends[:-1]], axis=1)
    return graph.apply("Sub", graph.apply("Gather", through, ends - 1, axis=1), before)


def _lognorm(graph: Graph, step: LogNormalize, rows: str, width: int) -> str:
    graph.refuse(graph.apply("Less", rows, ZERO))
    rows = graph.apply("Sub", graph.apply("Exp", rows), ONE) if step.logged else rows
    sizes = graph.apply("Mul", graph.apply("ReduceMean", rows, axes=[1]), np.array(width / step.total))
    return _log1p(graph, Log1p(), _divided(graph, rows, sizes, ZERO), width)


def _hvg(graph: Graph, step: VariableGenes, rows: str, width: int) -> str:
    return graph.apply("Gather", rows, step.columns.astype(np.int64), axis=1)


def _scale(graph: Graph, step: Scale, rows: str, width: int) -> str:
    return graph.apply("Min", graph.apply("Div", rows, step.deviations), step.caps)


def _clr(graph: Graph, step: Clr, rows: str, width: int) -> str:
    rows = rows if step.logged else _log1p(graph, Log1p(), rows, width)
    return graph.apply("Sub", rows, graph.apply("ReduceMean", rows, axes=[1]))


def _binarize(graph: Graph, step: Binarize, rows: str, width: int) -> str:
    graph.refuse(graph.apply("Less", rows, ZERO))
    return graph.apply("Sign", rows)


def _mnn(graph: Graph, step: Mnn, rows: str, width: int) -> str:
    """The graph is told no batches, so each row is taken for one of the average batch."""
    return graph.apply("Sub", rows, step.mean)


EXPORTERS: dict[type[Step], Callable[[Graph, Any, str, int], str]] = {
    Impute: _impute,
    Log1p: _log1p,
    Sqrt: _sqrt,
    Normalize: _normalize,
    Tfidf: _tfidf,
    Svd: _svd,
    Absorbance: _absorbance,
    Msc: _msc,
    Detrend: _detrend,
    Snv: _snv,
    Savgol: _savgol,
    Features: _features,
    LogNormalize: _lognorm,
    VariableGenes: _hvg,
    Scale: _scale,
    Pca: _svd,
    Clr: _clr,
    Binarize: _binarize,
    SqrtTfidf: _tfidf,
    Lsi: _svd,
    Mnn: _mnn,
}
"""Each adds a step's operators on rows of the given width, and refuses the rows that the step refuses."""
