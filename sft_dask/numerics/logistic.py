"""Logistic regression in a few steps. Its weights survive a rough map better than a discriminant's do."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from sft_dask.numerics.precision import product

COST = 3.0
"""The weight of the summed loss against half the squared weights, for rows of unit mean length."""
STEPS = 25


def logistic(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return weights and biases. The rows are centred, with a mean variance of 1, and labels may be soft."""
    shape, length = (rows.shape[1] + 1, labels.shape[1]), np.sqrt(rows.shape[1])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = flat.reshape(shape)[:-1], flat.reshape(shape)[-1] / 4  # for a like curvature
        logs = log_softmax(product(rows, weights / length) + bias, axis=1)
        errors = np.exp(logs) - labels
        gradient = np.vstack([product(rows.T, errors) / length + weights / COST, errors.sum(axis=0) / 4])
        return np.vdot(weights, weights) / (2 * COST) - np.vdot(labels, logs), gradient.ravel()

    options = {"maxiter": STEPS, "maxcor": 5, "ftol": 1e-13}
    found = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options).x
    return found.reshape(shape)[:-1] / length, found.reshape(shape)[-1] / 4
