"""Two estimates of each class's mean in the target. A row scores its length along each mean's direction."""

import numpy as np

from sft_dask.classification.base_learners.inputs import BaseScores, LearnerInputs
from sft_dask.classification.discriminant import Precision


def averaged_means(inputs: LearnerInputs) -> list[BaseScores]:
    """Average the pairs' target rows, each weighted by its pseudo-label."""
    pairs, labels = inputs.pairs, inputs.pseudo_labels.probabilities
    averaging = (labels - labels.mean(axis=0)) / (labels.sum(axis=0) + 1e-3)
    deviations = (pairs - pairs.mean(axis=0)) * (len(pairs) / max(len(pairs) - 1, 1))
    return _scores(pairs, *_left_out(inputs.precision, pairs, averaging, deviations))


def mapped_means(inputs: LearnerInputs) -> list[BaseScores]:
    """Carry the source's class means over by the sparse map."""
    if (mapped := inputs.classes.mapped_means) is None:
        return []

    def directions(means: np.ndarray) -> np.ndarray:
        """A map shrinks the means, some more than others, so only their directions are used."""
        means = (means - inputs.classes.proportions @ means) / inputs.scales[1].divisor
        solved = inputs.precision(means)
        return solved / _lengths(np.vecdot(solved, means))[:, None]

    held_out = np.zeros_like(inputs.pseudo_labels.probabilities)
    for held, means in mapped.folds:
        held_out[held] = inputs.pairs[held] @ directions(means).T
    return _scores(inputs.pairs, directions(mapped.vectors), held_out)


def _scores(pairs: np.ndarray, directions: np.ndarray, held_out: np.ndarray) -> list[BaseScores]:
    bias = -directions @ pairs.mean(axis=0)  # the target's own centre would move with its class proportions
    return [BaseScores(directions.T, bias, held_out + bias)]


def _left_out(
    precision: Precision, pairs: np.ndarray, influence: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the directions, and held-out scores: without pair i the means lose influence[i] residual[i]."""
    means = influence.T @ pairs
    solved, solved_residuals = precision(means), precision(residuals)
    squares = np.einsum("kd,kd->k", solved, means)
    dots = pairs @ solved.T - influence * np.einsum("nd,nd->n", pairs, solved_residuals)[:, None]
    residual_squares = np.einsum("nd,nd->n", residuals, solved_residuals)[:, None]
    left_out_squares = squares - 2 * influence * (residuals @ solved.T) + influence**2 * residual_squares
    return solved / _lengths(squares)[:, None], dots / _lengths(left_out_squares)


def _lengths(squares: np.ndarray) -> np.ndarray:
    """The floor keeps a mean that is only rounding from being given a direction."""
    return np.sqrt(np.maximum(squares, 0) + 1e-8)
