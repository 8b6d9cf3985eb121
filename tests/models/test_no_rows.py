"""No default artefact of any estimator gives back a row of its fit."""

import itertools
import pickle
import warnings

import numpy as np
import onnx
import pytest
import zarr
from scipy.spatial import cKDTree

from sft_dask import (
    BaselineClassifier,
    SparseFeatureTransformer,
    TransferClassifier,
    TransferRegressor,
    export,
    figures,
)


def draw(width, curves=False):
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(299) % 3, 3)  # the last class has one row
    source = 3 * rng.normal(size=(4, width))[codes] + rng.normal(size=(300, width))
    source = source.cumsum(axis=1) if curves else source
    target = 1.1 * source + 1 if curves else source @ rng.normal(size=(width, width))
    return source, target + 0.1 * rng.normal(size=target.shape), codes


def fitted(kind, source, target, codes):
    pairs = 15 if kind == "spectra" else 60
    data = {"X_target": target[60:200], "paired": (source[:pairs], target[:pairs])}
    if kind == "map":
        return SparseFeatureTransformer().fit(*data.pop("paired"), X_source=source[200:], **data)
    if kind == "baseline":
        return BaselineClassifier().fit(source[200:], codes[200:], **data)
    model, y = (TransferClassifier(), codes) if kind == "classifier" else (TransferRegressor(), source[:, :2])
    return model.fit(source[200:], y[200:], labeled_target=(target[200:206], y[200:206]), **data)


def artefacts(model, folder):
    """Yield the arrays of a pickle, and of whatever else the estimator writes. A report draws its figures."""
    buffers = []

    class Collecting(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, np.ndarray):
                buffers.append(value)

    with (folder / "model.pickle").open("wb") as file:
        Collecting(file).dump(model)
    yield buffers
    if isinstance(model, BaselineClassifier):
        return
    model.save(folder / "model.zarr")
    root = zarr.open_group(folder / "model.zarr", mode="r")
    yield [np.asarray(root[f"1/{name}"][...]) for name in root.attrs["arrays"]]
    graph = onnx.load(export(model, folder / "model.onnx")).graph
    yield [onnx.numpy_helper.to_array(constant) for constant in graph.initializer]
    lines = [line for figure in figures(model).values() for axes in figure.axes for line in axes.lines]
    yield [np.array([line.get_ydata()], float) for line in lines]


def recovered(arrays, rows):
    """Count the rows that a stored table points at, as it is or times stored axes, under any stored scale."""
    width = rows.shape[1]
    arrays = [a.astype(float) for a in arrays if a.dtype.kind == "f" and a.size and np.isfinite(a).all()]
    vectors = {a.tobytes(): a for a in arrays if a.shape == (width,)}.values()
    tables = [a for a in arrays if a.ndim == 2]
    candidates = [a for table in tables for a in (table, table.T) if a.shape[1] == width]
    for axes, points in itertools.product(tables, tables):
        if len(axes) == width and points.shape[1] == axes.shape[1]:
            candidates += [points * v @ axes.T for v in (1, *arrays) if np.shape(v) in ((), axes.shape[1:])]
    if not candidates:
        return 0

    def directions(table):
        return table / (np.linalg.norm(table, axis=1, keepdims=True) + 1e-300)

    tree, found = cKDTree(directions(np.vstack(candidates))), np.zeros(len(rows), bool)
    scales = [1.0, *(v**power for v in vectors if (v > 0).all() for power in (1, -1))]
    for offset, scale in itertools.product([0.0, *vectors], scales):
        found |= np.isfinite(tree.query(directions((rows - offset) * scale), distance_upper_bound=1e-5)[0])
    return found.sum()


def test_the_search_finds_scaled_and_rotated_rows():
    rows = draw(6)[0]
    mean, deviation, axes = rows.mean(axis=0), rows.std(axis=0), np.linalg.qr(rows[:6])[0]
    assert recovered([mean, deviation, axes, ((rows[:9] - mean) / deviation) @ axes], rows) == 9


@pytest.mark.parametrize(
    ("kind", "width"),
    [
        *itertools.product(["map", "classifier", "regressor", "baseline"], [6]),
        ("classifier", 24),
        ("spectra", 24),
    ],
)
def test_no_artefact_holds_a_row(kind, width, tmp_path):
    source, target, codes = draw(width, curves=kind == "spectra")
    with warnings.catch_warnings(action="ignore"):
        model = fitted(kind, source, target, codes)
    assert kind != "spectra" or model.transformer_.prior_
    for arrays in artefacts(model, tmp_path):
        assert recovered(arrays, np.vstack([source, target])) == 0


def test_a_plot_of_narrow_rows_has_only_means_of_five():
    source, target, _ = draw(2)
    model = SparseFeatureTransformer().fit(source[:60], target[:60], X_target=target[60:])
    assert 0 < len(model.result_.projection.target) <= 240 / 5
    assert 0 < len(model.result_.projection.source) <= 60 / 5
