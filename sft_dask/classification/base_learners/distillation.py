"""Distillation: ridge regression, from a target row, of the scores that its source row would get."""

import numpy as np

from sft_dask.classification.base_learners.inputs import BaseScores, LearnerInputs
from sft_dask.numerics.ridge import RidgePath


def distilled(inputs: LearnerInputs) -> list[BaseScores]:
    """Return one learner of the pseudo-labels' log odds, and one of the linear source model's scores."""
    odds = np.log((inputs.pseudo_labels.probabilities + 1e-8) / inputs.classes.proportions)
    ridge = RidgePath(inputs.pairs)
    fits = [ridge.fit(wanted - wanted.mean(axis=1, keepdims=True)) for wanted in (odds, inputs.source_scores)]
    return [BaseScores(fit.weights, fit.bias, fit.left_out) for fit in fits]
