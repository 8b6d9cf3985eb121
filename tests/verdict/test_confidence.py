"""The estimate of accuracy, probabilities, sets and familiarity, against the true labels."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from problems import digits_task, fit_classifier, synthetic
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from sft_dask import InputError, TransferClassifier, TransferWarning, load
from sft_dask.cli.main import run

FEATURES = ("source", "target", "paired_source", "paired_target")
NAMES = np.array(['say "hi"', "a, b", "=é"])


def noisy(task, **noise):
    rng = np.random.default_rng(1)
    return task | {
        name: task[name] + noise[name.split("_")[-1]] * rng.standard_normal(task[name].shape)
        for name in FEATURES
    }


TASK = noisy(synthetic(n=400, n_pairs=150), source=7, target=13)


@pytest.fixture(scope="module")
def model():
    return fit_classifier(TransferClassifier(), TASK | {"labels": NAMES[TASK["labels"]]})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"refine": False},
        {"classifier": "svm"},
        {"classifier": SVC(gamma=0.02)},
        {"classifier": KNeighborsClassifier()},
    ],
)
def test_the_estimate_the_probabilities_and_the_sets_agree_with_the_truth(settings):
    task = noisy(synthetic(n=800, n_pairs=500), source=3, target=6)  # enough to leave little to chance
    model, rows = fit_classifier(TransferClassifier(**settings), task), task["target"]
    accuracy, truth = model.verdict_.accuracy, model.score(rows, task["truth"])
    assert accuracy.low < truth < accuracy.high < accuracy.low + 0.3 and truth < 0.9
    probabilities = model.predict_proba(rows)
    assert probabilities.max(axis=1).mean() == pytest.approx(truth, abs=0.07)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(rows))
    narrow, wide = (model.predict_set(rows, coverage) for coverage in (0.5, 0.95))
    np.testing.assert_array_equal(narrow, probabilities == probabilities.max(axis=1, keepdims=True))
    assert wide[np.arange(800), task["truth"]].mean() > 0.92
    assert model.predict_set(rows, 0.9).sum(axis=1).mean() < 2.2


def test_two_classifiers_that_share_their_errors_do_not_pass_for_good():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=1100)
    hidden = 0.8 * np.eye(4, 6)[labels] + rng.standard_normal((1100, 6))
    target = hidden @ rng.standard_normal((6, 8))
    model = TransferClassifier().fit(
        hidden[:400], labels[:400], X_target=target[400:800], paired=(hidden[800:], target[800:])
    )
    verdict = model.verdict_
    assert verdict.accuracy.low < model.score(target[400:800], labels[400:800]) < verdict.accuracy.high
    assert verdict.accuracy.high < verdict.agreement.rate


def test_a_failed_check_opens_the_interval_downwards():
    with pytest.warns(TransferWarning):
        model = fit_classifier(
            TransferClassifier(on_failed_check="warn"), TASK | {"target": 1000 * TASK["target"] + 5000}
        )
    assert model.verdict_.accuracy.low < 0.01 and "settling the warnings" in str(model.verdict_)


def test_the_verdict_leads_with_a_sentence_and_has_a_row_for_each_class(model):
    verdict, predicted = model.verdict_, pd.Series(model.predict(TASK["target"]))
    assert f"About {verdict.accuracy.estimate:.0%} of the target's labels" in str(verdict).splitlines()[0]
    table = verdict.classes
    assert list(table.index) == list(model.classes_) and table.pairs.sum() == 150
    np.testing.assert_allclose(table.share, predicted.value_counts(normalize=True)[table.index], atol=0.03)
    assert table.agreement @ table.pairs / 150 == pytest.approx(verdict.agreement.rate)


def test_noise_and_a_class_that_the_source_lacks_are_unfamiliar(digits):
    task = digits_task(digits, "fac", "pix")
    known, rows, truth = task["labels"] != 4, task["target"][::2], task["truth"][::2]
    task |= {"source": task["source"][known], "labels": task["labels"][known], "target": rows}
    model = fit_classifier(TransferClassifier(), task)
    familiarity = model.familiarity(rows)
    assert familiarity.min() >= 0 and familiarity.max() <= 1
    assert np.mean(familiarity[truth == 4, None] < familiarity[truth != 4]) > 0.75
    noise = np.random.default_rng(0).permuted(rows, axis=0)  # each feature keeps its own distribution
    assert np.median(model.familiarity(noise)) < 0.2 and np.median(familiarity) > 0.85
    assert np.median(model.predict_proba(noise).max(axis=1)) < 0.5
    assert model.predict_set(noise).sum(axis=1).mean() > 2 * model.predict_set(rows).sum(axis=1).mean()


def test_a_feature_that_hardly_varied_cannot_make_a_row_certain():
    rng = np.random.default_rng(0)
    task = TASK | {n: np.c_[TASK[n], rng.normal(0, 1e-9, len(TASK[n]))] for n in ("target", "paired_target")}
    model, rows = (
        fit_classifier(TransferClassifier(on_failed_check="warn"), task),
        np.c_[TASK["target"], rng.normal(size=400)],
    )
    with pytest.warns(Warning):
        assert np.median(model.predict_proba(rows).max(axis=1)) < 0.4 > np.median(model.familiarity(rows))


def test_every_form_of_input_and_a_stored_model_give_the_same(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    loaded, rows = load(tmp_path / "model.zarr"), TASK["target"]
    assert loaded.verdict_ == model.verdict_
    for method in ("familiarity", "predict_set", "predict_proba"):
        expected, lazy = (
            getattr(model, method)(rows),
            getattr(loaded, method)(da.from_array(rows, chunks=(77, 9))),
        )
        np.testing.assert_allclose(lazy.compute(), expected, atol=1e-9)
        np.testing.assert_allclose(getattr(loaded, method)(sparse.csr_array(rows)), expected, atol=1e-9)
        np.testing.assert_allclose(getattr(loaded, method)(rows[:1]), expected[:1], atol=1e-9)


def test_the_command_writes_what_the_methods_return(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.zarr")
    np.save("rows.npy", rows := TASK["target"])
    command = ["predict", "model.zarr", "rows.npy", "--coverage", "0.97", "--out", "out.parquet"]
    assert run(command) == 2 and run([*command, "--confidence", "--probabilities"]) == 2
    assert run([*command, "--confidence"]) == 0
    table = pd.read_parquet("out.parquet")
    assert list(table.label) == list(model.predict(rows)) == [json.loads(text)[0] for text in table["set"]]
    np.testing.assert_allclose(table.confidence, model.predict_proba(rows).max(axis=1))
    np.testing.assert_allclose(table.familiarity, model.familiarity(rows))
    sets = [np.isin(model.classes_, json.loads(text)) for text in table["set"]]
    np.testing.assert_array_equal(sets, model.predict_set(rows, 0.97))


@pytest.mark.parametrize("coverage", [0, 1, 90, "0.9", float("nan")])
def test_a_coverage_must_be_a_share(model, coverage):
    with pytest.raises(InputError, match="coverage must be a share"):
        model.predict_set(TASK["target"], coverage)


def test_a_model_of_the_first_release_says_what_it_cannot_do():
    folder = Path(__file__).parents[1] / "formats" / "version-1"
    model, rows = load(folder / "classifier.zarr"), np.load(folder / "rows.npz")["target"]
    assert model.verdict_.accuracy is None and model.verdict_.classes is None
    for method in (model.predict_set, model.familiarity):
        with pytest.raises(InputError, match="Fit it again"):
            method(rows)
