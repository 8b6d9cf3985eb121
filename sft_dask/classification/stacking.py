"""The first classifier of target rows: the base learners, stacked on their held-out scores of the pairs.

References
----------
Wolpert (1992), "Stacked generalization", Neural Networks 5(2).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sft_dask.classification.base_learners.inputs import LinearScores
from sft_dask.classification.feature_space import FeatureSpace, Learner, combine
from sft_dask.numerics.ridge import RidgePath
from sft_dask.numerics.stacking import stacking_weights, weighted

EVENNESS = 0.3
"""A pull towards equal weights, which few pairs cannot overcome."""


def stack(
    space: FeatureSpace, linear: Sequence[LinearScores], labels: np.ndarray, proportions: np.ndarray
) -> Learner:
    """Stack the linear learners with a kernel ridge regression. `labels` are the pairs' pseudo-labels."""
    fit, prior = (
        RidgePath(space.features[space.paired]).fit(labels - labels.mean(axis=0)),
        np.log(proportions),
    )
    held_out = [fit.left_out, *(learner.held_out for learner in linear)]
    shares = stacking_weights(held_out, labels, EVENNESS, prior)
    weights = weighted(shares[1:], [learner.weights for learner in linear]) * space.scale.divisor[:, None]
    bias = weighted(shares[1:], [learner.bias for learner in linear])
    total = combine([shares[0], 1], [space.nonlinear(fit.weights, fit.bias), space.linear(weights, bias)])
    return space.with_pairs_left_out(total, weighted(shares, held_out)).shifted(prior)
