"""The paper's one-vs-all linear SVM with C by cross-validation, made fast for few rows.

It solves the dual of `LinearSVC`'s objective, in which a fold only pins its held-out rows to zero.
So every fold and class is a column of one ADMM, and every C shares one eigendecomposition.
It stays in place of a grid search over `LinearSVC`, which `benchmarks/svm.py` finds far slower.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import LinearSVC

SVM_C = (0.001, 0.01, 0.1, 1.0)
"""The grid of C, for features of mean variance 1."""
SEARCH_ROWS = 1000
"""With more rows, C is chosen on a sample of about so many, and liblinear then trains on all."""
MAX_DUALS = 500_000
"""Rows times classes beyond which even the sample is too large to search."""
TOLERANCE, MAX_STEPS, RELAXATION = 1e-4, 2000, 1.7


@dataclass(frozen=True)
class Svm:
    """`accuracy` is the best cross-validated one, or NaN where C could not be searched for."""

    classes: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    accuracy: float

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.classes[(rows @ self.weights + self.bias).argmax(axis=1)]


def train_svm(rows: np.ndarray, labels: np.ndarray, seed: int) -> Svm:
    """The result has a column of weights for each class, also when there are two."""
    classes, codes = np.unique(labels, return_inverse=True)
    unit = float(rows.var(axis=0).mean()) or 1.0
    chosen = _search_rows(codes, seed)
    cost, accuracy = SVM_C[1], float("nan")
    if np.bincount(codes).min() > 1 and len(chosen) * len(classes) <= MAX_DUALS:
        searched = rows[chosen].astype(np.float64)
        gram = searched @ searched.T / unit + 1  # the 1 is the intercept, penalised as liblinear does
        signs = np.where(codes[chosen, None] == np.arange(len(classes)), 1.0, -1.0)
        spectrum = np.linalg.eigh(gram)
        cost, accuracy = _choose_cost(gram, spectrum, signs, seed)
        if len(chosen) == len(rows):
            duals = _duals(spectrum, cost, signs, TOLERANCE / 100)
            return Svm(classes, rows.T @ duals / unit, duals.sum(axis=0), accuracy)
        cost *= len(chosen) / len(rows)  # the same balance of loss and penalty
    fitted = LinearSVC(C=cost / unit, intercept_scaling=unit**0.5, dual=False).fit(rows, codes)
    both = np.array([-1.0, 1.0]) if len(classes) == 2 else 1.0
    return Svm(classes, fitted.coef_.T * both, fitted.intercept_ * both, accuracy)


def _search_rows(codes: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(codes))
    order, counts = order[np.argsort(codes[order], kind="stable")], np.bincount(codes)
    ranks = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    quotas = np.maximum(2, np.ceil(counts * SEARCH_ROWS / len(codes)))
    return np.sort(order[ranks < np.repeat(quotas, counts)])


def _choose_cost(
    gram: np.ndarray, spectrum: tuple[np.ndarray, np.ndarray], signs: np.ndarray, seed: int
) -> tuple[float, float]:
    """Return the smallest C within one standard error of the best, as glmnet does, and the best accuracy."""
    codes = signs.argmax(axis=1)
    # scikit-learn's folds, so that the scores are those of a grid search over LinearSVC.
    folds = StratifiedKFold(min(5, int(np.bincount(codes).min())), shuffle=True, random_state=seed)
    tests = [test for _, test in folds.split(gram, codes)]
    training = np.array([~np.isin(np.arange(len(gram)), test) for test in tests]).T

    def accuracies_at(cost: float) -> list[float]:
        duals = _duals(spectrum, cost, signs[:, None] * training[:, :, None], TOLERANCE)
        hits = [
            (gram[test] @ duals[:, fold]).argmax(axis=1) == codes[test] for fold, test in enumerate(tests)
        ]
        return [hit.mean() for hit in hits]

    accuracies = np.array([accuracies_at(cost) for cost in SVM_C])
    means = accuracies.mean(axis=1).round(12)
    error = accuracies[means.argmax()].std(ddof=1) / np.sqrt(len(tests))
    return SVM_C[np.argmax(means >= means.max() - error)], float(means.max())


def _duals(spectrum: tuple[np.ndarray, np.ndarray], cost: float, signs: np.ndarray, tol: float) -> np.ndarray:
    """Minimise b'(K + I / 2C)b / 2 - s'b for each column s, where b has the sign of s, or is 0 if s is."""
    values, vectors = np.maximum(spectrum[0], 0) + 1 / (2 * cost), spectrum[1]
    rho = 3 * np.exp(np.log(values).mean())
    inverse, columns = (vectors / (values + rho)) @ vectors.T, signs.reshape(len(signs), -1)
    low, high = np.where(columns < 0, -np.inf, 0), np.where(columns > 0, np.inf, 0)
    fixed, pull = inverse @ columns, rho * inverse
    point = fixed.copy()
    for _ in range(MAX_STEPS):
        feasible = np.minimum(np.maximum(point, low), high)
        solved = pull @ (2 * feasible - point) + fixed
        gap = solved - feasible
        if np.vdot(gap, gap) <= tol**2 * np.vdot(feasible, feasible):
            break
        point += RELAXATION * gap
    return solved.reshape(signs.shape)  # K magnifies the error of `feasible`, and not that of `solved`
