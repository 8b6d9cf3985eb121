import json

import numpy as np
import pandas as pd
import pytest
from problems import as_zarr, fit_classifier, synthetic
from sklearn.metrics import confusion_matrix

from sft_dask import TransferClassifier, load
from sft_dask.cli.main import run
from sft_dask.reporting import confusion

TASK = synthetic(n=200)
NAMES = np.array(["007", "b c", "\x1b[2J"])
TRUTH = np.where(np.arange(200) % 7, NAMES[TASK["truth"]], np.where(np.arange(200) % 2, "007", "unseen"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("model") / "model.zarr")
    fit_classifier(TransferClassifier(refine=False), TASK | {"labels": NAMES[TASK["labels"]]}).save(path)
    return path


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(TASK["target"]).add_prefix("x").assign(kind=TRUTH).to_parquet(tmp_path / "table.parquet")
    return str(tmp_path / "table.parquet")


def test_the_counts_are_those_of_scikit_learn_whatever_the_chunks(model, tmp_path, capsys):
    np.save(tmp_path / "truth.npy", TRUTH)
    rows = as_zarr(tmp_path / "rows.zarr", TASK["target"], 33)
    assert run(["score", model, rows, "--labels", str(tmp_path / "truth.npy"), "--json"]) == 0
    facts, predicted = json.loads(capsys.readouterr().out), load(model).predict(TASK["target"])
    classes, counts = np.unique(TRUTH).tolist(), confusion_matrix(TRUTH, predicted)
    expected = [
        {"true": classes[true], "predicted": classes[found], "rows": counts[true, found]}
        for true, found in zip(*counts.nonzero(), strict=True)
    ]
    assert facts["confusion"] == expected
    assert facts["low"] < facts["accuracy"] == np.mean(predicted == TRUTH) < facts["high"] < 1


@pytest.mark.parametrize(("columns", "heading"), [(15, "True \\ predicted"), (2, "Most often taken for")])
def test_the_table_has_a_row_for_each_class_and_no_control_character(
    model, table, capsys, monkeypatch, columns, heading
):
    monkeypatch.setattr(confusion, "MAX_COLUMNS", columns)
    assert run(["score", model, table, "--label-column", "kind"]) == 0
    text = capsys.readouterr().out
    assert f"Accuracy: {load(model).score(TASK['target'], TRUTH):.1%} of 200 rows" in text
    assert heading in text and "\x1b" not in text
    assert text.splitlines()[-1].startswith("unseen") and text.splitlines()[-1].endswith(" 0.0%")


def test_labels_that_are_absent_or_of_another_kind_are_refused(model, tmp_path, capsys):
    rows = as_zarr(tmp_path / "rows.zarr", TASK["target"])
    assert run(["score", model, rows]) == 2
    assert "give them as --labels" in capsys.readouterr().err
    assert run(["score", model, rows, "--labels", as_zarr(tmp_path / "y.zarr", TASK["truth"])]) == 2
    assert "classes are text, but --labels holds numbers" in capsys.readouterr().err
