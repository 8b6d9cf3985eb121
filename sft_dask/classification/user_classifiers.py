"""The classifiers that a user may name or give, trained on rows in the target's scaled space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from sft_dask.classification.heads import Head, LinearHead
from sft_dask.classification.svm import train_svm
from sft_dask.errors import InputError
from sft_dask.numerics.logistic import for_each_class, logistic
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.stats.scaling import Scale

MIN_PROBABILITY = 1e-3
"""Shared among the classes, since trees and neighbours give probabilities of exactly 0."""


@dataclass(frozen=True)
class ExternalHead:
    """A fitted scikit-learn classifier, and its plain form if it proved linear."""

    scale: Scale
    estimator: Any
    classes: np.ndarray
    linear: LinearHead | None

    def scores(self, block: Block) -> np.ndarray:
        """Return what the classifier ranks the classes by. Its own label always comes first."""
        if self.linear is not None:
            return self.linear.scores(block)
        scaled = self.scale.apply(dense(block))
        scores = ranking_scores(self.estimator, scaled, self.classes)
        chosen = np.arange(len(scaled)), np.searchsorted(self.classes, self.estimator.predict(scaled))
        scores[chosen] = scores.max(axis=1) + 1e-6
        return scores

    def codes(self, block: Block) -> np.ndarray:
        return np.searchsorted(self.classes, self.estimator.predict(self.scale.apply(dense(block))))

    def probabilities(self, block: Block) -> np.ndarray:
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(self.scale.apply(dense(block)))
        if self.linear is None:
            raise InputError(f"classifier: {type(self.estimator).__name__} gives no probabilities")
        return self.linear.probabilities(block)


def ranking_scores(estimator: Any, rows: Any, classes: np.ndarray) -> np.ndarray:
    """Return a score for each of a fitted classifier's `classes`, from the best source that it has."""
    if hasattr(estimator, "predict_proba"):
        return np.log(np.asarray(estimator.predict_proba(rows), np.float64) + MIN_PROBABILITY / len(classes))
    if hasattr(estimator, "decision_function"):
        scores = np.array(estimator.decision_function(rows), np.float64)
        scores = np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores
        if scores.shape[1] == len(classes):  # and not one for each pair of classes
            return scores
    return (np.asarray(estimator.predict(rows))[:, None] == classes).astype(np.float64)


def plain_head(head: Head) -> Head:
    """Return a head that can be stored without pickle."""
    if not isinstance(head, ExternalHead):
        return head
    if head.linear is None:
        raise InputError(
            f"classifier: a fitted {type(head.estimator).__name__} cannot be stored without pickle. That "
            "takes one linear score for each class, as in LinearSVC, LogisticRegression, RidgeClassifier or "
            "LinearDiscriminantAnalysis. Use one, or save transformer_ and store the classifier yourself"
        )
    return head.linear


def train_given(classifier: Any, scaled: np.ndarray, labels: np.ndarray, scale: Scale, seed: int) -> Head:
    classes = np.unique(labels)
    if classifier == "svm":
        svm = train_svm(scaled, labels, seed)
        return LinearHead(scale, svm.weights, svm.bias)
    if classifier == "logistic":
        cost = 0.1 / (float(scaled.var(axis=0).mean()) or 1.0)
        return LinearHead(scale, *logistic(scaled, labels, cost, 2000))
    fitted = clone(classifier, safe=False).fit(scaled, labels)
    return ExternalHead(scale, fitted, classes, _proved_linear(fitted, scale, scaled, classes))


def _proved_linear(fitted: Any, scale: Scale, scaled: np.ndarray, classes: np.ndarray) -> LinearHead | None:
    """Read a linear form off the decision function, and keep it only if it reproduces the classifier."""
    if not hasattr(fitted, "decision_function"):
        return None
    width = scaled.shape[1]
    size = scaled.std() or 1.0
    values = fitted.decision_function(np.vstack([np.zeros(width), size * np.eye(width)])).reshape(
        width + 1, -1
    )
    linear = LinearHead(scale, *for_each_class((values[1:] - values[0]) / size, values[0]))
    probes = np.vstack([scaled[:200], 3 * size * np.random.default_rng(0).standard_normal((200, width))])
    rows, expected = scale.undo(probes), fitted.decision_function(probes).reshape(len(probes), -1)
    same = (
        linear.weights.shape[1] == len(classes)
        and np.allclose(
            probes @ (values[1:] - values[0]) / size + values[0], expected, atol=1e-6 * expected.std()
        )
        and (classes[linear.codes(rows)] == fitted.predict(probes)).all()
    )
    if same and hasattr(fitted, "predict_proba"):
        same = np.allclose(linear.probabilities(rows), fitted.predict_proba(probes), atol=1e-6)
    return linear if same else None
