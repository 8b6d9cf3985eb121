"""scikit-learn's logistic regression, as plain weights."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from sft_dask.silencing import ignoring


def logistic(rows: np.ndarray, labels: np.ndarray, cost: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return weights, (d, k), and biases, (k,), after at most `steps` of L-BFGS. `cost` is C."""
    model = LogisticRegression(max_iter=steps)
    # From scikit-learn 1.10, alpha replaces C.
    strength = {"alpha": 1 / cost} if hasattr(model, "alpha") else {"C": cost}
    with ignoring(UserWarning):  # of the few steps, and of classes that have one row
        model.set_params(**strength).fit(rows, labels)
    return for_each_class(model.coef_.T, model.intercept_)


def for_each_class(weights: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """scikit-learn gives two classes one score. Split it into two, with the same softmax."""
    if weights.shape[1] == 1:
        weights, bias = np.hstack([-weights, weights]) / 2, np.concatenate([-bias, bias]) / 2
    return weights.astype(np.float64), bias.astype(np.float64)
