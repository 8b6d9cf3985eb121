"""The paper's one-vs-all linear SVM with C by cross-validation, made fast for few rows.

It solves the dual of `LinearSVC`'s objective, in which a fold only pins its held-out rows to zero.
So every fold and class is a column of one ADMM, and every C shares one eigendecomposition.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedKFold

from sft_dask.estimators.external import SVM_C, tuned_svm

MOST_ROWS = 1500
"""Above this the Gram matrix grows costly, and liblinear takes over, at the C of best accuracy."""
TOLERANCE, MOST_STEPS, RELAXATION = 1e-4, 2000, 1.7


@dataclass(frozen=True)
class Svm:
    """`accuracy` is the best cross-validated one."""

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
    tests = [test for _, test in StratifiedKFold(folds, shuffle=True, random_state=seed).split(rows, codes)]
    training = np.array([~np.isin(np.arange(len(rows)), test) for test in tests]).T
    spectrum = np.linalg.eigh(gram)

    def accuracy_at(cost: float) -> float:
        duals = _duals(spectrum, cost, signs[:, None] * training[:, :, None], TOLERANCE)
        hits = [
            (gram[test] @ duals[:, fold]).argmax(axis=1) == codes[test] for fold, test in enumerate(tests)
        ]
        return round(float(np.mean([hit.mean() for hit in hits])), 12)

    accuracies = {cost: accuracy_at(cost) for cost in SVM_C}
    best = max(accuracies.values())
    # The one-standard-error rule. A wide margin matters more here, as the SVM will meet other rows.
    enough = best - np.sqrt(best * (1 - best) / len(rows))
    duals = _duals(spectrum, min(C for C in SVM_C if accuracies[C] >= enough), signs, TOLERANCE / 100)
    return Svm(classes, rows.T @ duals / unit, duals.sum(axis=0), best)


def _duals(spectrum: tuple[np.ndarray, np.ndarray], cost: float, signs: np.ndarray, tol: float) -> np.ndarray:
    """Minimise b'(K + I / 2C)b / 2 - s'b for each column s, where b has the sign of s, or is 0 if s is."""
    values, vectors = np.maximum(spectrum[0], 0) + 1 / (2 * cost), spectrum[1]
    rho = 3 * np.exp(np.log(values).mean())
    inverse, columns = (vectors / (values + rho)) @ vectors.T, signs.reshape(len(signs), -1)
    low, high = np.where(columns < 0, -np.inf, 0), np.where(columns > 0, np.inf, 0)
    fixed, pull = inverse @ columns, rho * inverse
    point = fixed.copy()
    for _ in range(MOST_STEPS):
        feasible = np.minimum(np.maximum(point, low), high)
        solved = pull @ (2 * feasible - point) + fixed
        gap = solved - feasible
        if np.vdot(gap, gap) <= tol**2 * np.vdot(feasible, feasible):
            break
        point += RELAXATION * gap
    return solved.reshape(signs.shape)  # K magnifies the error of `feasible`, and not that of `solved`
