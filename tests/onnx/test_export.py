"""Exported models, run by ONNX Runtime, against the answers of the models themselves."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from problems import digits_task, fit_classifier, fit_map, synthetic
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import QuantileTransformer

from sft_dask import (
    DataWarning,
    InputError,
    SparseFeatureTransformer,
    TransferClassifier,
    TransferRegressor,
    export,
    load,
)
from sft_dask.cli.main import run
from sft_dask.onnx.outputs import labels_of
from sft_dask.onnx.steps import EXPORTERS
from sft_dask.preprocessing.spec import STEPS

TASK = synthetic(n=300)
EXPLICIT = {"gamma": 0.1, "scaling": "standard", "tol": 1e-2}
STORED = Path(__file__).parents[1] / "formats" / "version-1"


@pytest.fixture
def exported(tmp_path):
    def session(model):
        path = export(model, tmp_path / "model.onnx", overwrite=True)
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path)

    return session


def metadata(session):
    return {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


def assert_same_values(session, function, rows):
    """They may differ by a few roundings to float32, of each column's own size."""
    rows = rows.astype(np.float32)
    (found,), expected = session.run(["Y"], {"X": rows}), function(rows)
    assert (found.dtype, found.shape) == (np.float32, expected.shape)
    assert (np.abs(found - expected) <= 2e-6 * np.abs(expected).max(axis=0)).all()
    assert session.run(None, {"X": rows[:0]})[0].shape == expected[:0].shape


def assert_same_labels(session, model, rows):
    rows = rows.astype(np.float32)
    labels, probabilities = session.run(None, {"X": rows})
    assert labels.tolist() == model.predict(rows).tolist()
    np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=2e-4)
    assert [part.shape for part in session.run(None, {"X": rows[:0]})] == [(0,), probabilities[:0].shape]


def assert_same_refusals(session, function, rows):
    """Put each awkward value in a row of its own. Return any labels of the rows that `function` refuses."""
    values = [np.nan, np.inf, -np.inf, -999, -1, -0.5, 0, 2]
    rows = rows[: len(values)].astype(np.float32)
    rows[:, 1], refused = values, []
    for row in rows:
        try:
            with warnings.catch_warnings(action="ignore"):
                function(row[None])
            refused.append(False)
        except InputError:
            refused.append(True)
    *labels, numbers = session.run(None, {"X": rows})
    missing = np.isnan(numbers.reshape(len(rows), -1))
    assert missing.all(axis=1).tolist() == missing.any(axis=1).tolist() == refused
    return [part[refused] for part in labels]


def changed(task, side, change):
    return task | {role: change(task[role]) for role in (side, f"paired_{side}")}


@pytest.mark.parametrize(
    "settings", [{}, {"refine": False}, {"classifier": "svm"}, {"classifier": RidgeClassifier()}]
)
def test_a_classifier_gives_the_same_labels_and_probabilities(exported, settings):
    task = changed(TASK, "target", lambda rows: rows + 10_000)
    model = fit_classifier(TransferClassifier(**settings), task)
    session = exported(model)
    (given,) = session.get_inputs()
    assert (given.name, given.type, given.shape) == ("X", "tensor(float)", ["rows", 9])
    assert [output.name for output in session.get_outputs()] == ["label", "probabilities"]
    assert_same_labels(session, model, task["target"])
    assert_same_labels(session, model, task["target"][:1])


@pytest.mark.parametrize("target", ["fou", "pix"])
def test_the_default_classifier_of_real_rows(exported, digits, target):
    task = digits_task(digits, "kar", target)
    task = changed(task, "target", np.square) if target == "fou" else task  # a long tail, so roots are taken
    model = fit_classifier(TransferClassifier(), task | {"target": task["target"][:400]})
    session = exported(model)
    assert_same_labels(session, model, task["target"])
    model.set_params(on_failed_check="warn")
    with pytest.warns(DataWarning):
        assert_same_labels(session, model, task["target"][:50] * np.linspace(-3, 30, 50)[:, None])


@pytest.mark.parametrize(
    ("classes", "blank"),
    [
        (["naïve", "=1+1", "猫"], ""),
        ([-3, 7, 2**40], -1),
        (np.uint8([0, 1, 255]), -1),
        ([False, True, True], -1),
        ([1.0, 2.0, 4.0], np.nan),
    ],
)
def test_classes_and_features_keep_their_names_and_a_refused_row_gets_no_class(exported, classes, blank):
    names = [f"band {index} µm" for index in range(9)]
    task = changed(TASK, "target", lambda rows: pd.DataFrame(rows, columns=names))
    model = fit_classifier(
        TransferClassifier(refine=False), task | {"labels": np.array(classes)[TASK["labels"]]}
    )
    session = exported(model)
    found = metadata(session)
    np.testing.assert_equal(found.pop("refused_label", np.nan), blank)
    assert found == {"feature_names": names, "classes": sorted(set(classes))}
    [labels] = assert_same_refusals(session, model.predict, TASK["target"])
    np.testing.assert_equal(labels.tolist(), [blank] * 3)
    assert_same_labels(session, model, TASK["target"])


@pytest.mark.parametrize("scaling", ["standard", "none"])
@pytest.mark.parametrize("width", [12, 300])
def test_a_map_of_rows_with_a_large_offset(exported, scaling, width):
    task = changed(
        synthetic(n=400, source_width=width, target_width=width), "source", lambda rows: rows + 1e4
    )
    settings = {"penalty": None, "ridge": 1.0, "covariance_weight": 0, "scaling": scaling}
    model = fit_map(SparseFeatureTransformer(**settings), task)
    assert_same_values(exported(model), model.transform, task["source"])


@pytest.mark.parametrize(
    "steps",
    [
        "impute,log1p",
        "sqrt,normalize",
        "tfidf,svd:5",
        "snv",
        "savgol:5:2:1,snv",
        "savgol:11:3",
        "msc",
        "detrend:2",
        "absorbance",
    ],
)
def test_each_step_of_a_preparation(exported, steps):
    least = 0.01 * (steps == "absorbance")
    task = changed(TASK, "source", lambda rows: np.abs(rows) * (np.arange(12) != 3) + least)
    model = fit_map(SparseFeatureTransformer(source_prepare=steps, **EXPLICIT), task)
    rows = task["source"].copy()
    rows[0], rows[1] = least, 1e-14 * rows[1]
    if "impute" in steps:
        rows[2::7, 5] = np.nan
    assert_same_values(session := exported(model), model.transform, rows)
    assert_same_refusals(session, model.transform, task["source"])


@pytest.mark.parametrize(("classes", "blank"), [([-2, -1, 0], -3), (["", "a"], "?")])
def test_the_label_of_a_refused_row_avoids_the_classes(classes, blank):
    assert labels_of(np.array(classes)).tolist() == [*classes, blank]


def test_every_built_in_step_has_an_exporter():
    assert set(EXPORTERS) >= set(STEPS.values())


@pytest.mark.parametrize("columns", [0, [0], [0, 1]])
@pytest.mark.parametrize("regressor", [None, Ridge()])
def test_a_regressor_of_rows_with_a_large_offset(exported, columns, regressor):
    task = changed(TASK, "target", lambda rows: rows + 1e4) | {"labels": TASK["source"][:, columns]}
    model = fit_classifier(TransferRegressor(regressor=regressor), task)
    assert_same_values(session := exported(model), model.predict, task["target"])
    assert_same_refusals(session, model.predict, task["target"])


def test_models_that_the_first_release_stored(exported):
    rows = np.load(STORED / "rows.npz")
    linear, transformer = load(STORED / "svm.zarr"), load(STORED / "classifier.zarr").transformer_
    assert_same_labels(exported(linear), linear, rows["target"])
    assert_same_values(exported(transformer), transformer.transform, rows["source"])


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_an_older_classifier_that_holds_rows_is_not_exported(tmp_path, version):
    model = load(STORED.with_name(version) / "classifier.zarr")
    with pytest.raises(InputError, match="Fit it again"):
        export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_expressed_is_refused_by_name(tmp_path):
    step = QuantileTransformer(n_quantiles=10).fit(TASK["source"])
    forest = RandomForestClassifier(3, random_state=0)
    for model, name in (
        (fit_map(SparseFeatureTransformer(source_prepare=[step], **EXPLICIT), TASK), "QuantileTransformer"),
        (fit_classifier(TransferClassifier(classifier=forest), TASK), "RandomForestClassifier"),
        (fit_classifier(TransferRegressor(regressor=KNeighborsRegressor()), TASK), "KNeighborsRegressor"),
        (forest, "not RandomForestClassifier"),
    ):
        with pytest.raises(InputError, match=name):
            export(model, tmp_path / "model.onnx")
    with pytest.raises(NotFittedError):
        export(TransferClassifier(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_a_file_that_needs_no_package(tmp_path):
    model, out = fit_classifier(TransferClassifier(), TASK), tmp_path / "model.onnx"
    model.save(tmp_path / "model.zarr")
    arguments = ["export", str(tmp_path / "model.zarr"), "--out", str(out)]
    assert run(arguments) == 0
    assert [run(words) for words in (arguments, [*arguments, "--overwrite"])] == [2, 0]
    assert run([*arguments[:-1], "model.txt"]) == 2

    np.save(tmp_path / "rows.npy", TASK["target"].astype(np.float32))
    service = (
        "import sys; sys.modules.update(sft_dask=None, dask=None, sklearn=None, onnx=None)\n"
        "import numpy, onnxruntime\n"
        "session = onnxruntime.InferenceSession('model.onnx')\n"
        "print(session.run(None, {'X': numpy.load('rows.npy')})[0].tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", service], cwd=tmp_path)
    assert json.loads(printed) == model.predict(TASK["target"]).tolist()
