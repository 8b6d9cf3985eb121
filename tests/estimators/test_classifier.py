import dask.array as da
import numpy as np
import pytest
from problems import fit_classifier, stored, synthetic
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, LinearSVC

from sft_dask import DataWarning, SparseFeatureTransformer, TransferClassifier, load, moments
from sft_dask.settings import needs

NAMES = np.array(["007", "=A1", "b c"])


def plain(classifier=None):
    return TransferClassifier(SparseFeatureTransformer(gamma=1.0, scaling="global"), classifier, refine=False)


def test_text_labels_come_back_from_every_form_of_input(tmp_path, client):
    task = synthetic()
    named = task | {"labels": NAMES[task["labels"]]}
    expected = fit_classifier(TransferClassifier(), named).predict(task["target"])
    assert (expected == NAMES[task["truth"]]).mean() > 0.9
    lazy = {name: da.from_array(values, chunks=77) for name, values in named.items()}
    for form in (lazy, stored(task, tmp_path) | {"labels": list(named["labels"])}):
        model = fit_classifier(TransferClassifier(), form)
        np.testing.assert_array_equal(model.predict(form["target"]).compute(), expected)
        probabilities = model.predict_proba(form["target"]).compute()
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], expected)
        assert model.score(form["target"], NAMES[task["truth"]]) == (expected == NAMES[task["truth"]]).mean()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "classifier", ["svm", "logistic", LinearSVC(), OneVsRestClassifier(LinearSVC()), LogisticRegression()]
)
def test_linear_classifiers_are_stored_without_pickle(tmp_path, classifier, n_classes):
    task = synthetic(n_classes=n_classes)
    model = fit_classifier(plain(classifier), task)
    assert model.score(task["target"], task["truth"]) > 0.9
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.predict(task["target"]), model.predict(task["target"]))
    np.testing.assert_allclose(
        loaded.predict_proba(task["target"]), model.predict_proba(task["target"]), atol=1e-6
    )


@pytest.mark.parametrize("classifier", [RandomForestClassifier(10, random_state=0), SVC()])
def test_other_classifiers_work_and_say_that_they_cannot_be_stored(tmp_path, classifier):
    task = synthetic()
    model = fit_classifier(plain(classifier), task)
    assert model.score(task["target"], task["truth"]) > 0.85
    with pytest.raises(ValueError, match="cannot be stored without pickle"):
        model.save(tmp_path / "model.zarr")
    assert not list(tmp_path.iterdir())


def test_a_classifier_that_cannot_stream_says_that_it_samples(monkeypatch):
    monkeypatch.setattr(needs, "TRAINING_ROWS", 1000)
    task = synthetic(n=3000)
    with pytest.warns(DataWarning, match=r"stratified sample of (99\d|1,00\d) of the 3,000"):
        model = fit_classifier(plain("logistic"), task)
    assert model.score(task["target"], task["truth"]) > 0.9


def test_unlabelled_source_rows_join_the_covariance():
    task = synthetic()
    labelled = task | {"source": task["source"][:100], "labels": task["labels"][:100]}
    expected = fit_classifier(plain(), task).transformer_.mapping_
    for more in (task["source"][100:], moments(task["source"][100:])):
        found = fit_classifier(plain(), labelled, X_unlabeled=more).transformer_.mapping_
        np.testing.assert_allclose(found, expected, atol=1e-8)


def test_labels_held_by_the_cluster_go_with_features_in_memory_and_a_numpy_seed(client):
    task = synthetic()
    model = plain().set_params(transformer__random_state=np.int64(1))
    fit_classifier(model, task | {"labels": da.from_array(task["labels"], chunks=100).persist()})
    assert model.score(task["target"], da.from_array(task["truth"], chunks=100).persist()) > 0.9
