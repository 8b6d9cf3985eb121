"""Rows given to a fitted model are compared with those of its fit, wherever they are read."""

import warnings
from copy import copy

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from problems import as_zarr, fit_classifier, fit_map, synthetic
from scipy import sparse

from sft_dask import DataWarning, InputError, SparseFeatureTransformer, TransferClassifier, load
from sft_dask.cli.main import run

TASK = synthetic(source_width=20, target_width=24, n_classes=5)
ROWS = TASK["target"]


@pytest.fixture(scope="module")
def model():
    return fit_classifier(TransferClassifier(), TASK)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    ("rows", "named"),
    [
        (ROWS * 100, r"scale is about \S+ times"),
        (ROWS / 100, "scale is about 1/"),
        (ROWS + 20, r"offset of typically (19|20)"),
        (ROWS[:, ::-1], "reversed"),
        (np.vstack([ROWS, ROWS[:40] / 255]), r"about \d% of the rows.*scale is about 1/"),
    ],
)
def test_predict_refuses_what_differs_or_warns_once(model, form, rows, named):
    with pytest.raises(InputError, match=named):
        model.predict(form(rows))
    with pytest.warns(DataWarning, match=named) as seen:
        copy(model).set_params(on_failed_check="warn").predict(form(rows))
    assert [warning.filename for warning in seen] == [__file__]


@pytest.mark.parametrize("rows", [ROWS[:1] * 100, np.vstack([ROWS, ROWS[:1] * 1e4])])
def test_one_odd_row_is_marked_and_ends_no_job(model, rows):
    with pytest.warns(DataWarning, match=r"times as large|outlier, counting from 0: row 600"):
        labels, sets, status = model.predict(rows), model.predict_set(rows), model.status(rows)
    assert labels[-1] in model.classes_
    assert status.tolist() == ["ok"] * (len(rows) - 1) + ["outside"]
    np.testing.assert_array_equal(sets.any(axis=1), status == "ok")


def test_a_run_of_odd_rows_that_fills_part_of_one_block_ends_no_large_job(model):
    rows = np.vstack([*[ROWS] * 200, ROWS * 50])
    with pytest.warns(DataWarning, match="600 outliers"):
        assert len(model.predict(da.from_array(rows, chunks=(6000, 24))).compute()) == len(rows)


def test_single_rows_and_single_classes_draw_no_warning(model):
    fresh = synthetic(source_width=20, target_width=24, n_classes=5)["paired_target"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for label in model.classes_:
            model.predict_proba(ROWS[TASK["truth"] == label])
            model.transformer_.transform(TASK["source"][TASK["labels"] == label])
        for count in (1, 3):
            for start in range(0, len(fresh), count):
                model.predict(fresh[start : start + count])
        model.predict(np.repeat(ROWS[:1], 100, axis=0))


@pytest.mark.parametrize("settings", [{}, {"gamma": 0.1, "scaling": "standard"}])
def test_a_stored_map_names_the_column(settings, tmp_path):
    names = [f"sensor {index}" for index in range(20)]
    frame = pd.DataFrame(TASK["source"], columns=names, copy=True)
    fit_map(SparseFeatureTransformer(**settings), TASK | {"source": frame}).save(tmp_path / "map.zarr")
    frame["sensor 3"] += 273.15
    with pytest.raises(InputError, match="column 'sensor 3' has an offset of 273"):
        load(tmp_path / "map.zarr").transform(frame[names[::-1]])


def test_a_lazy_result_is_refused_when_it_is_computed(model):
    rows = da.from_array(np.vstack([*[ROWS] * 120, *[ROWS * 50] * 120]), chunks=(72_000, 24))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        lazy = model.predict(rows)
    with pytest.raises(InputError, match=r"rows 72000 to .* unlike"):
        lazy.compute()


def test_workers_refuse_and_warn_the_caller(model, client, tmp_path):
    path = as_zarr(tmp_path / "rows.zarr", ROWS * 50)
    with pytest.raises(InputError, match="unlike those that the model was fitted on"):
        model.predict(path).compute()
    with pytest.raises(InputError, match="unlike those that the model was fitted on"):
        model.score(path, TASK["truth"])
    with pytest.warns(DataWarning, match="unlike those that the model was fitted on"):
        copy(model).set_params(on_failed_check="warn").predict(path).compute()


def test_the_command_refuses_unless_told_to_warn(model, tmp_path, capsys):
    model.save(tmp_path / "model.zarr")
    np.save(tmp_path / "rows.npy", ROWS / 255)
    arguments = [tmp_path / "model.zarr", tmp_path / "rows.npy", "--out", tmp_path / "labels.npy"]
    assert run(["predict", *map(str, arguments)]) == 2 and not (tmp_path / "labels.npy").exists()
    assert run(["predict", *map(str, arguments), "--on-failed-check", "warn"]) == 0
    assert "warning: DATA may get wrong answers" in capsys.readouterr().err
    assert len(np.load(tmp_path / "labels.npy")) == len(ROWS)
