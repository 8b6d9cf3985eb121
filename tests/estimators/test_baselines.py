import numpy as np
import pytest
from problems import digits_task, fit_classifier, stored, synthetic
from scipy.linalg import eigh
from scipy.stats import ortho_group
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import LinearSVC

from sft_dask import BaselineClassifier, InputError
from sft_dask.baselines import methods as baselines
from sft_dask.baselines.methods import BASELINES
from sft_dask.classification.svm import SVM_C, train_svm

TASK = synthetic(n=150)


@pytest.mark.parametrize(("n_classes", "width"), [(2, 5), (4, 5), (4, 150)])
def test_the_svm_is_liblinears_at_the_smallest_of_the_best_c(n_classes, width):
    rng = np.random.default_rng(width)
    labels = rng.permutation(np.arange(100) % n_classes)
    rows = 7 * (
        rng.standard_normal((100, width)) + rng.standard_normal((n_classes, width))[labels] / width**0.25
    )
    unit = rows.var(axis=0).mean()
    oracle = LinearSVC(intercept_scaling=unit**0.5, dual=False, tol=1e-9)
    splits, costs = StratifiedKFold(5, shuffle=True, random_state=3), np.array(SVM_C) / unit
    scores = GridSearchCV(oracle, {"C": costs}, cv=splits).fit(rows, labels).cv_results_["mean_test_score"]
    best = scores.max()
    oracle.set_params(C=costs[np.isclose(scores, best)][0]).fit(rows, labels)
    svm = train_svm(rows, labels, 3)
    assert svm.accuracy == pytest.approx(best)
    scores = (rows @ svm.weights + svm.bias)[:, n_classes == 2 :]
    np.testing.assert_allclose(scores.squeeze(), oracle.decision_function(rows), atol=1e-3)


def test_cca_finds_the_canonical_correlations_above_the_threshold():
    source, target = TASK["paired_source"], TASK["paired_target"]
    covariance = np.cov(source.T, target.T)
    cross = covariance[:12, 12:]
    squares = eigh(cross.T @ np.linalg.solve(covariance[:12, :12], cross), covariance[12:, 12:])[0][::-1]
    expected = np.sqrt(squares[squares >= 0.25])
    assert 1 < len(expected) < 9
    of_source, of_target = baselines.cca(source, target, 1e-12, 0)
    found = np.cov(of_source(source).T, of_target(target).T)
    same, across = np.eye(len(expected)), np.diag(expected)
    np.testing.assert_allclose(found, np.block([[same, across], [across, same]]), atol=1e-6)


def test_procrustes_recovers_a_scaled_rotation():
    source, rotation = TASK["paired_source"], ortho_group.rvs(12, random_state=0)
    of_source, _ = baselines.rotation(source, 3 * source @ rotation + 5, 0, 0)
    np.testing.assert_allclose(of_source(TASK["source"]), 3 * TASK["source"] @ rotation + 5, atol=1e-8)


def test_kernel_cca_learns_a_relation_that_linear_cca_cannot():
    rng = np.random.default_rng(0)
    source = rng.uniform(-1, 1, (700, 2))
    target, labels = np.abs(source), np.abs(source[:, 0]) > 0.5
    task = {"source": source[:250], "labels": labels[:250], "target": target[250:500]}
    task |= {"paired_source": source[500:], "paired_target": target[500:]}
    linear, kernel = (
        fit_classifier(BaselineClassifier(method), task).score(task["target"], labels[250:500])
        for method in ("cca", "rd-kcca")
    )
    assert linear < 0.7 < 0.85 < kernel


@pytest.mark.parametrize("method", BASELINES)
def test_each_baseline_labels_stored_rows_with_the_users_labels(method, tmp_path):
    names = np.array(["cat", "dog", "eel"])
    paths = stored(TASK, tmp_path) | {"labels": names[TASK["labels"]]}
    model = fit_classifier(BaselineClassifier(method), paths)
    accuracy = np.mean(model.predict(paths["target"]).compute() == names[TASK["truth"]])
    assert accuracy == model.score(TASK["target"], names[TASK["truth"]]) > 0.85


def test_regularization_rescues_cca_with_fewer_pairs_than_features(digits):
    task = digits_task(digits, "pix", "fac")
    plain, regularized = (
        fit_classifier(BaselineClassifier("cca", **more), task).score(task["target"], task["truth"])
        for more in ({}, {"regularization": 1.0})
    )
    assert regularized > plain + 0.1


def test_bad_baseline_input():
    with pytest.raises(InputError, match="Did you mean 'rd-kcca'"):
        fit_classifier(BaselineClassifier("rdkcca"), TASK)
    with pytest.raises(InputError, match="vary on both sides"):
        fit_classifier(BaselineClassifier("cca"), TASK | {"paired_target": np.ones((60, 9))})
    with pytest.raises(InputError, match="give target rows"):
        fit_classifier(BaselineClassifier(), TASK).predict(TASK["source"])


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("lone_row", [False, True])
def test_the_svm_learns_from_many_rows_and_with_a_class_of_one(n_classes, lone_row):
    task = synthetic(n=1300, n_classes=n_classes - lone_row)
    labels = np.r_[task["labels"][:-1], 9 if lone_row else 0]
    svm = train_svm(task["source"], labels, 0)
    assert svm.weights.shape == (12, n_classes) and np.isnan(svm.accuracy) == lone_row
    assert np.mean(svm.predict(task["source"]) == labels) > 0.95
