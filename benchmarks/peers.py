"""Twenty-eight scikit-learn recipes: two scalings, seven methods, with and without self-training."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import svd
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC, LinearSVC
from suites import Task

ALPHAS = np.logspace(-2, 4, 13)


def _scaler(rows: np.ndarray, scaling: str):
    mean, variance = rows.mean(axis=0), rows.var(axis=0)
    if scaling == "global":
        variance = np.full_like(variance, variance.mean())
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))
    return lambda X: (X - mean) / scale


class ShrinkageLDA:
    """scikit-learn's LinearDiscriminantAnalysis(solver="lsqr"), which a test holds it to.

    The original forms a covariance for each class, and would take most of the benchmark's time.
    """

    def __init__(self, shrinkage: float) -> None:
        self.shrinkage = shrinkage

    def fit(self, X: np.ndarray, y: np.ndarray) -> "ShrinkageLDA":
        self.classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        means = np.array([X[codes == code].mean(axis=0) for code in range(len(counts))])
        rest = (X - means[codes]) / np.sqrt(len(X))
        floor = self.shrinkage * (rest**2).sum() / X.shape[1] + 1e-300
        rest *= np.sqrt(1 - self.shrinkage)
        if len(X) < X.shape[1]:
            inner = np.linalg.solve(rest @ rest.T + floor * np.eye(len(X)), rest @ means.T)
            self.weights = (means.T - rest.T @ inner) / floor
        else:
            self.weights = np.linalg.solve(rest.T @ rest + floor * np.eye(X.shape[1]), means.T)
        self.bias = np.log(counts) - np.einsum("kd,dk->k", means, self.weights) / 2
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes[(X @ self.weights + self.bias).argmax(axis=1)]


def _transfers(task: Task, scaling: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each method's name, the scaled target and the labels that the method gives it."""
    everything = task.X_source if task.X_unlabeled is None else np.vstack([task.X_source, task.X_unlabeled])
    scale_source, scale_target = _scaler(everything, scaling), _scaler(task.X_target, scaling)
    source, paired_source = scale_source(task.X_source), scale_source(task.paired_source)
    target, paired_target = scale_target(task.X_target), scale_target(task.paired_target)

    mapped = RidgeCV(ALPHAS).fit(paired_source, paired_target).predict(source)
    yield "ridge, SVM", target, LinearSVC(C=0.01).fit(mapped, task.y).predict(target)
    yield "ridge, LDA", target, ShrinkageLDA(0.5).fit(mapped, task.y).predict(target)
    back = RidgeCV(ALPHAS).fit(paired_target, paired_source).predict(target)
    yield "reverse ridge, LDA", target, ShrinkageLDA(0.5).fit(source, task.y).predict(back)
    left, _, right = svd(paired_source.T @ paired_target, full_matrices=False)
    yield "Procrustes, LDA", target, ShrinkageLDA(0.5).fit(source @ left @ right, task.y).predict(target)

    logistic = LogisticRegression(C=0.1, max_iter=300).fit(source, task.y)
    yield "Procrustes, logistic", target, logistic.predict(target @ (left @ right).T)
    pair_labels = logistic.predict(paired_source)
    spreading = LabelSpreading("knn", n_neighbors=10, alpha=0.8)
    spreading.fit(np.vstack([target, paired_target]), np.concatenate([np.full(len(target), -1), pair_labels]))
    yield "label spreading", target, spreading.transduction_[: len(target)]
    svc = SVC().fit(np.vstack([mapped, paired_target]), np.concatenate([task.y, pair_labels]))
    yield "ridge and pairs, SVC", target, svc.predict(target)


def _self_train(target: np.ndarray, labels: np.ndarray) -> np.ndarray:
    for _ in range(3):
        if len(np.unique(labels)) > 1:
            labels = ShrinkageLDA(0.3).fit(target, labels).predict(target)
    return labels


def peer_accuracies(task: Task) -> dict[str, float]:
    """Accuracy in percent of every recipe on one task."""
    labels = {}
    for scaling in ("standard", "global"):
        for method, target, predicted in _transfers(task, scaling):
            labels[f"{scaling}, {method}"] = predicted
            labels[f"{scaling}, {method}, self-trained"] = _self_train(target, predicted)
    return {name: 100 * float(np.mean(predicted == task.y_target)) for name, predicted in labels.items()}


def accuracies_alone(rows: np.ndarray, labels: np.ndarray, task: Task) -> dict[str, float]:
    """Accuracy in percent of classifiers that see only labelled target rows, and nothing of the source."""
    found = {}
    for scaling in ("standard", "global"):
        scale = _scaler(task.X_target, scaling)
        for name, model in {
            "logistic": LogisticRegression(max_iter=300),
            "SVC": SVC(),
            "LDA": ShrinkageLDA(0.5),
        }.items():
            predicted = model.fit(scale(rows), labels).predict(scale(task.X_target))
            found[f"{scaling}, {name}"] = 100 * float(np.mean(predicted == task.y_target))
    return found
