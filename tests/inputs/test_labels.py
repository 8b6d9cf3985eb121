"""Missing labels make unlabelled rows, and labels that look like slips draw a warning."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from problems import synthetic
from scipy import sparse

from sft_dask import DataWarning, TransferClassifier, sweep
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.labels import split_by_labels, warn_of_odd_classes
from sft_dask.io.readers import base, taken
from sft_dask.numerics.row_blocks import dense

TASK = synthetic()
X, Y = TASK["source"], TASK["labels"]
GONE = np.arange(len(Y)) % 5 == 2


def fit(rows, labels, **more):
    paired = TASK["paired_source"], TASK["paired_target"]
    return TransferClassifier().fit(rows, labels, X_target=TASK["target"], paired=paired, **more)


@pytest.mark.parametrize("extra", [0, 50])
def test_rows_with_no_label_fit_as_unlabelled_rows_do(extra):
    more = {"X_unlabeled": X[:extra] + 1} if extra else {}
    with pytest.warns(DataWarning, match="no label for 120 of its 600 rows, the first being row 2"):
        model = fit(X, np.where(GONE, None, Y), **more)
    expected = fit(X[~GONE], Y[~GONE], X_unlabeled=np.r_[X[:extra] + 1, X[GONE]])
    assert model.classes_.dtype.kind == "i"
    np.testing.assert_allclose(model.transformer_.mapping_, expected.transformer_.mapping_, atol=1e-8)
    truth = expected.predict(TASK["target"])
    with pytest.warns(DataWarning, match="left out"):
        assert model.score(TASK["target"], np.where(np.arange(len(truth)) < 9, np.nan, truth)) == 1


@pytest.mark.filterwarnings("ignore:.*has no label")
def test_workers_read_the_labelled_rows_themselves(tmp_path, client):
    np.savez(tmp_path / "y.npz", y=np.where(GONE, "", Y.astype(str)))
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(70, X.shape[1]))
    rows, labels = open_rows(tmp_path / "x.zarr", "X"), open_column(tmp_path / "y.npz", "y")
    assert split_by_labels(rows, labels, "left out")[0].reader.url == str(tmp_path / "x.zarr")
    stored = fit(rows, labels, X_unlabeled=tmp_path / "x.zarr")
    held = fit(X[~GONE], Y[~GONE].astype(str), X_unlabeled=np.r_[X, X[GONE]])
    np.testing.assert_allclose(stored.transformer_.mapping_, held.transformer_.mapping_, atol=1e-6)


def test_a_sweep_scores_only_the_target_rows_that_have_labels(tmp_path):
    model = TransferClassifier(refine=False)
    data = {"X_target": TASK["target"], "paired": (TASK["paired_source"], TASK["paired_target"])}
    truth = TASK["truth"].astype(float)
    accuracies = [
        sweep(model, {"gamma": [0.1]}, X, Y, y_target=labels, out=tmp_path / name, **data).trials["accuracy"][
            0
        ]
        for name, labels in (("all", truth), ("half", np.where(np.arange(len(truth)) % 2, truth, np.nan)))
    ]
    assert accuracies[0] > 60
    assert accuracies[1] == pytest.approx(accuracies[0], abs=5)


BIG = 2**60 + Y


@pytest.mark.filterwarnings("ignore:y has no label")
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (pd.Series(BIG, dtype="Int64").mask(GONE), BIG),
        (pd.Series(BIG, dtype="category").mask(GONE), BIG),
        (np.ma.array(BIG, mask=GONE), BIG),
        (da.from_array(np.ma.array(BIG, mask=GONE), 250), BIG),
        (np.where(GONE, "", Y.astype(str)), Y.astype(str)),
        (np.where(GONE, b"", Y.astype("S")), Y.astype(str)),
        (pd.Series(Y > 0, dtype="boolean").mask(GONE), Y > 0),
    ],
)
def test_each_way_to_be_missing_leaves_the_rest_exact(labels, expected):
    _, known, rest = split_by_labels(open_rows(X, "X"), open_column(labels, "y"), "left out")
    found = known.read(0, known.n_rows)
    assert (found.dtype.kind, found.tolist()) == (expected.dtype.kind, expected[~GONE].tolist())
    np.testing.assert_array_equal(rest.read(0, rest.n_rows), X[GONE])


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.98])
def test_any_range_of_the_kept_rows(monkeypatch, wrap, share):
    monkeypatch.setattr(taken, "_STRIDE", 16)
    monkeypatch.setattr(base, "BLOCK_BYTES", 4000)
    rng = np.random.default_rng(0)
    mask = rng.random(len(X)) < share
    rows = taken.take_rows(open_rows(wrap(X), "X"), mask, "kept")
    for start, stop in [(0, mask.sum()), *np.sort(rng.integers(0, mask.sum() + 1, (30, 2)))]:
        np.testing.assert_array_equal(dense(rows.reader.read(start, stop)), X[mask][start:stop])


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["red fox", "red\u00a0fox"], r"'red\\xa0fox'.*invisible"),
        (["fox", "f\u200box"], "invisible"),
        (["fox", "\ufefffox"], "invisible"),
        (["caf\u00e9", "cafe\u0301"], "invisible"),
        (["red fox", "Red  fox "], "case or spaces"),
    ],
)
def test_classes_that_look_like_slips(classes, message):
    with pytest.warns(DataWarning, match=message):
        warn_of_odd_classes(np.array(classes), "y")


@pytest.mark.parametrize("classes", [[-1, 1], [-2, -1, 0, 1, 2], ["CD4+", "CD4-"], ["a b", "ab"]])
def test_ordinary_classes_draw_no_warning(recwarn, classes):
    warn_of_odd_classes(np.array(classes), "y")
    assert not recwarn.list
