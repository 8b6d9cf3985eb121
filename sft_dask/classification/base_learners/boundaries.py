"""The source's linear boundaries, carried into the target. They hold as far as the spaces are rotations."""

from __future__ import annotations

import numpy as np

from sft_dask.classification.base_learners.inputs import BaseScores, LearnerInputs
from sft_dask.numerics.plain_maps import procrustes
from sft_dask.numerics.resampling import split_folds

ROTATION_FOLDS, ROTATED_PAIRS = 5, 500
"""A rotation is of most use with few pairs, and is dear with many."""


def rotated_boundaries(inputs: LearnerInputs) -> list[BaseScores]:
    """Turn the weights by the orthogonal Procrustes rotation, which is found within the span of the pairs."""
    source, target = inputs.boundaries.scale.apply(inputs.sufficient.pairs.source), inputs.pairs
    if len(target) > ROTATED_PAIRS:
        return []
    source_basis, ours = np.linalg.qr((source - source.mean(axis=0)).T)
    target_basis, theirs = np.linalg.qr((target - target.mean(axis=0)).T)
    weights, scores = source_basis.T @ inputs.boundaries.weights, inputs.source_scores
    held_out, bias = np.zeros_like(scores), scores.mean(axis=0)
    for held in split_folds(len(target), ROTATION_FOLDS, 0):
        rotation = procrustes(np.delete(theirs, held, axis=1) @ np.delete(ours, held, axis=1).T)
        held_out[held] = theirs[:, held].T @ rotation @ weights
    gain = max(np.vdot(held_out, scores - bias), 0) / (np.vdot(held_out, held_out) + 1e-30)
    whole = gain * target_basis @ (procrustes(theirs @ ours.T) @ weights)
    return [BaseScores(whole, bias - target.mean(axis=0) @ whole, gain * held_out + bias)]


def mapped_boundaries(inputs: LearnerInputs) -> list[BaseScores]:
    """Carry the weights by the sparse map."""
    if (mapped := inputs.classes.mapped_boundaries) is None or not inputs.is_first:
        return []
    centre, divisor = inputs.pairs.mean(axis=0), inputs.scales[1].divisor
    held_out = np.zeros((len(inputs.pairs), len(mapped.vectors)))
    for held, vectors in mapped.folds:
        held_out[held] = (inputs.pairs[held] - centre) @ (vectors * divisor).T
    weights = (mapped.vectors * divisor).T
    return [BaseScores(weights, -centre @ weights, held_out)]
