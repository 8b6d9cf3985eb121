"""Labelled target rows, and a fitted source model in place of labelled source rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from problems import digits_task, fit_classifier, flags, stored, synthetic
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sft_dask import InputError, SparseFeatureTransformer, TransferClassifier, TransferWarning, load, sweep
from sft_dask.cli.main import run

TASK = synthetic(1, n=300, n_classes=4, n_pairs=100)
PAIRED = TASK["paired_source"], TASK["paired_target"]
NAMES = np.array(["d", "b", "c", "a"])


def first_of_each(task, count, classes):
    rows = np.concatenate([np.flatnonzero(task["truth"] == label)[:count] for label in classes])
    return task["target"][rows], task["truth"][rows]


def fit_from(source_model, paired=PAIRED, source=None, **settings):
    model = TransferClassifier(source_model=source_model, **settings)
    return model.fit(source, X_target=TASK["target"], paired=paired)


@pytest.mark.parametrize("settings", [{}, {"refine": False}, {"classifier": "logistic", "refine": True}])
def test_three_labelled_rows_add_a_class(settings):
    known, (rows, codes) = TASK["labels"] != 1, first_of_each(TASK, 3, [1])
    task = TASK | {"source": TASK["source"][known], "labels": NAMES[TASK["labels"][known]]}
    model = fit_classifier(TransferClassifier(**settings), task, labeled_target=(rows, NAMES[codes]))
    right = model.predict(TASK["target"]) == NAMES[TASK["truth"]]
    assert right[TASK["truth"] == 1].mean() > 0.75 and right[TASK["truth"] != 1].mean() > 0.85
    assert model.verdict_.classes.target_labels.to_dict() == {"a": 0, "b": 3, "c": 0, "d": 0}
    assert list(model.verdict_.classes.source_accuracy.isna()) == [False, True, False, False]


def test_labels_tell_apart_what_the_source_cannot_and_narrow_the_interval(digits):
    task = digits_task(digits, "fac", "kar")
    task |= {"target": task["target"][::3], "truth": task["truth"][::3]}
    mixed = np.isin(task["labels"], (2, 7))
    task["labels"][mixed] = np.random.default_rng(0).permutation(task["labels"][mixed])
    task["labels"][mixed & (np.arange(200) % 2 == 0)] = 9 - task["labels"][mixed & (np.arange(200) % 2 == 0)]
    before = fit_classifier(TransferClassifier(), task)
    after = fit_classifier(TransferClassifier(), task, labeled_target=first_of_each(task, 5, range(10)))
    truth = after.score(task["target"], task["truth"])
    assert truth > max(0.88, before.score(task["target"], task["truth"]))
    wide, narrow = before.verdict_.accuracy, after.verdict_.accuracy
    assert narrow.low < truth and narrow.high - narrow.low < wide.high - wide.low


@pytest.mark.parametrize("noise", [0, 0.01])
def test_labelled_rows_are_held_out_even_if_they_repeat_or_are_in_the_target(noise):
    rows, codes = first_of_each(TASK, 15, range(4))
    wrong = np.random.default_rng(0).permutation(codes)
    scans = np.tile(rows, (3, 1))
    scans = scans + noise * rows.std(axis=0) * np.random.default_rng(0).standard_normal(scans.shape)
    model = fit_classifier(TransferClassifier(), TASK, labeled_target=(scans, np.tile(wrong, 3)))
    assert model.verdict_.classes.target_labels.sum() == 60 and model.verdict_.accuracy.high < 0.5


def test_labelled_rows_in_other_units_do_not_vouch_for_the_target():
    rows, codes = first_of_each(TASK, 25, range(4))
    model = TransferClassifier(on_failed_check="warn")
    with pytest.warns(TransferWarning, match="labeled_target are unlike"):
        fit_classifier(model, TASK, labeled_target=(rows * 100 + 500, codes))
    assert model.verdict_.accuracy.low < 0.4


@pytest.mark.parametrize("spelt", ["A", "a ", "a\u200b"])
def test_a_source_class_in_another_spelling_is_named(spelt):
    rows, codes = first_of_each(TASK, 3, range(4))
    labels = [spelt if label == "a" else label for label in NAMES[codes]]
    with pytest.raises(InputError, match="differs from the source's class 'a' only in case"):
        fit_classifier(
            TransferClassifier(), TASK | {"labels": NAMES[TASK["labels"]]}, labeled_target=(rows, labels)
        )


def test_repeated_source_rows_weigh_in_a_classifier_of_the_mapped_rows():
    minority = np.bincount(TASK["labels"]).argsort(kind="stable")[1]
    places = np.r_[0:300, np.tile(np.flatnonzero(TASK["labels"] == minority), 5)]
    task = TASK | {"source": TASK["source"][places], "labels": TASK["labels"][places]}
    model = TransferClassifier(classifier=DummyClassifier(), refine=False)
    with warnings.catch_warnings(action="ignore", category=TransferWarning):
        fit_classifier(model, task)
    assert set(model.predict(TASK["target"])) == {minority}


def test_the_command_line_trains_on_labelled_target_rows_as_python_does(tmp_path):
    rows, codes = first_of_each(TASK, 2, range(4))
    paths = stored(TASK | {"labeled_target": rows, "labeled_target_labels": codes + (codes == 3)}, tmp_path)
    assert run(["fit", *flags(paths), "--out", str(tmp_path / "model.zarr")]) == 0
    expected = fit_classifier(TransferClassifier(), TASK, labeled_target=(rows, codes + (codes == 3)))
    found = load(tmp_path / "model.zarr")
    assert list(found.classes_) == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(found.predict_proba(rows), expected.predict_proba(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((TASK["target"][:4], NAMES), "source's classes are numbers, but the target's labels are text"),
        ((TASK["source"][:4], np.arange(4)), "labeled_target has 12 features"),
        ((TASK["target"][:4], np.arange(5)), "has 4 rows, but"),
        ((TASK["target"][:2], [0.5, 1.0]), "continuous values"),
        (TASK["target"][:4], "labeled_target has no labels"),
        ((TASK["target"],), r"must be \(rows, labels\)"),
    ],
)
def test_bad_target_labels_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        fit_classifier(TransferClassifier(), TASK, labeled_target=given)


@pytest.mark.parametrize("refine", ["auto", False])
@pytest.mark.parametrize(
    "kind", [LogisticRegression(C=1e-5), LinearSVC(), DecisionTreeClassifier(random_state=0)]
)
def test_a_source_model_is_carried_over_without_its_rows(kind, refine):
    order = np.argsort(np.cumsum(np.eye(4)[TASK["labels"]], axis=0)[np.arange(300), TASK["labels"]])[:200]
    model = fit_from(clone(kind).fit(TASK["source"][order], NAMES[TASK["labels"][order]]), refine=refine)
    truth = model.score(TASK["target"], NAMES[TASK["truth"]])
    assert truth > 0.85 and model.verdict_.accuracy.low < truth
    assert model.verdict_.agreement.source_accuracy is None and "source model" in str(model.verdict_)


def test_a_source_model_gets_its_columns_by_name_survives_cloning_and_is_not_stored(tmp_path):
    source, paired = (pd.DataFrame(TASK[name]).add_prefix("x") for name in ("source", "paired_source"))
    fitted = LinearSVC().fit(source, TASK["labels"])
    model = clone(TransferClassifier(source_model=fitted))
    model.fit(source.iloc[:, ::-1], X_target=TASK["target"], paired=(paired.iloc[:, ::-1], PAIRED[1]))
    assert model.score(TASK["target"], TASK["truth"]) > 0.9
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.predict(TASK["target"]), model.predict(TASK["target"]))
    with pytest.raises(InputError, match="keeps only its name"):
        loaded.fit(None, paired=PAIRED)
    with pytest.raises(InputError, match="columns that the source rows lack: 'x0'"):
        fit_from(fitted, (paired.rename(columns={"x0": "y"}), PAIRED[1]))


@pytest.mark.filterwarnings("error::sft_dask.TransferWarning")
def test_a_source_model_that_was_trained_in_other_units_is_refused():
    fitted = make_pipeline(StandardScaler(), LinearSVC())
    assert fit_from(fitted.fit(TASK["source"], TASK["labels"])).verdict_.unchecked == 0
    with pytest.raises(InputError, match="from those that source_model was trained on"):
        fit_from(fitted.fit(TASK["source"] / 100, TASK["labels"]))


def test_a_source_model_that_cannot_serve_is_refused(tmp_path):
    fitted = LinearSVC().fit(TASK["source"], TASK["labels"])
    for call, message in (
        (lambda: fit_from(LinearSVC()), "must be a fitted classifier"),
        (
            lambda: fit_from(LinearRegression().fit(TASK["source"], TASK["labels"])),
            "must be a fitted classifier",
        ),
        (
            lambda: fit_from(fitted, (PAIRED[0][:, 1:], PAIRED[1])),
            "takes 12 features, but the source rows have 11",
        ),
        (
            lambda: fit_from(fitted, transformer=SparseFeatureTransformer(source_prepare="svd:3")),
            "source_prepare",
        ),
        (lambda: fit_classifier(TransferClassifier(source_model=fitted), TASK), "give it or y, not both"),
        (
            lambda: sweep(
                TransferClassifier(source_model=fitted),
                {"gamma": [1.0]},
                TASK["source"],
                TASK["labels"],
                paired=PAIRED,
                out=tmp_path / "sweep",
            ),
            "source_model",
        ),
    ):
        with pytest.raises(InputError, match=message):
            call()
