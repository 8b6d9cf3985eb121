"""The paper's one-vs-all linear SVM with C by cross-validation, made fast for few rows.

It minimises the objective of `LinearSVC`. All folds and values of C share one Gram matrix, and
Newton's method on the rows inside the margin ends in a few small solves.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv
from sklearn.model_selection import StratifiedKFold

from sft_dask.estimators.external import SVM_C, tuned_svm

MOST_ROWS = 600
"""Above this, liblinear is faster."""
FULL_STEPS, MOST_STEPS = 12, 200


@dataclass(frozen=True)
class Svm:
    """`accuracy` is the cross-validated one, at the chosen C."""

    classes: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    accuracy: float

    def predict(self, rows: np.ndarray) -> np.ndarray:
        scores = rows @ self.weights + self.bias
        return self.classes[scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)]


def train_svm(rows: np.ndarray, labels: np.ndarray, seed: int) -> Svm:
    classes, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    folds = min(5, int(counts.min()))
    if len(rows) > MOST_ROWS or folds < 2:
        fitted, accuracy = tuned_svm(rows, labels, seed)
        return Svm(classes, fitted.coef_.T, fitted.intercept_, accuracy)
    unit = float(rows.var(axis=0).mean()) or 1.0
    gram = rows @ rows.T / unit + 1  # the 1 is the intercept, penalised as liblinear does
    signs = np.where(codes[:, None] == np.arange(len(classes)), 1.0, -1.0)
    accuracies = np.zeros(len(SVM_C))
    for train, test in StratifiedKFold(folds, shuffle=True, random_state=seed).split(rows, codes):
        across = gram[np.ix_(test, train)]
        for place, duals in enumerate(_path(gram[np.ix_(train, train)], signs[train], SVM_C)):
            accuracies[place] += np.mean((across @ duals).argmax(axis=1) == codes[test]) / folds
    best = int(accuracies.round(12).argmax())
    duals = _path(gram, signs, SVM_C[: best + 1])[-1]
    return Svm(classes, rows.T @ duals / unit, duals.sum(axis=0), float(accuracies[best].round(12)))


def _path(gram: np.ndarray, signs: np.ndarray, costs: tuple[float, ...]) -> list[np.ndarray]:
    """Return the dual coefficients at each C. Each starts from the last, and ends at its exact optimum."""
    found = [np.zeros_like(signs)]
    for cost in costs:
        shifted = gram + np.eye(len(gram)) / (2 * cost)
        starts = zip(signs.T, found[-1].T, strict=True)
        found.append(np.array([_newton(gram, shifted, cost, *start) for start in starts]).T)
    return found[1:]


def _newton(
    gram: np.ndarray, shifted: np.ndarray, cost: float, signs: np.ndarray, duals: np.ndarray
) -> np.ndarray:
    def objective(duals: np.ndarray) -> float:
        values = gram @ duals
        return float(duals @ values / 2 + cost * (np.maximum(1 - signs * values, 0) ** 2).sum())

    inside = signs * (gram @ duals) < 1
    for step in range(MOST_STEPS):
        rows, goal = np.flatnonzero(inside), np.zeros(len(signs))
        if len(rows):
            goal[rows] = dposv(shifted[rows][:, rows].T, signs[rows], lower=True, overwrite_a=True)[1]
        now_inside = signs * (gram @ goal) < 1
        if (now_inside == inside).all():
            return goal
        if step >= FULL_STEPS:  # full steps can cycle, and a line search cannot
            goal = min((duals + (goal - duals) / 2**halvings for halvings in range(12)), key=objective)
            now_inside = signs * (gram @ goal) < 1
        duals, inside = goal, now_inside
    return duals
