"""The first classifier of target rows: the base learners, stacked on their held-out scores of the pairs.

References
----------
Wolpert (1992), "Stacked generalization", Neural Networks 5(2).
Menon et al. (2021), "Long-tail learning via logit adjustment", ICLR.
"""

from collections.abc import Sequence

import numpy as np

from sft_dask.classification.base_learners.inputs import BaseScores
from sft_dask.classification.feature_space import Learner, combine
from sft_dask.classification.self_training import Smoothers
from sft_dask.numerics.ridge import RidgePath
from sft_dask.numerics.stacking import stacking_weights, weighted

EVENNESS = 0.3
"""A pull towards equal weights, which few pairs cannot overcome."""


def stack(
    smoothers: Smoothers, learners: Sequence[BaseScores], labels: np.ndarray, proportions: np.ndarray
) -> Learner:
    """Stack the base learners with a kernel ridge regression. `labels` are the pairs' pseudo-labels."""
    space, prior = smoothers.space, np.log(proportions)
    fit = RidgePath(space.features[space.paired]).fit(labels - labels.mean(axis=0))
    held_out = [fit.left_out, *(learner.held_out for learner in learners)]
    own, *shares = found = stacking_weights(held_out, labels, EVENNESS, prior)
    weights = weighted(shares, [learner.weights for learner in learners]) * space.scale.divisor[:, None]
    bias = weighted(shares, [learner.bias for learner in learners])
    parts = [(own, space.nonlinear(fit.weights, fit.bias)), (1, space.linear(weights, bias))]
    for share, learner in zip(shares, learners, strict=True):
        if learner.on_rows is not None:  # the kernel stands in for it, as a model holds no row
            smooth = smoothers.ridge.fit(learner.on_rows)
            parts.append((share, space.nonlinear(smooth.weights, smooth.bias)))
    return space.with_pairs_left_out(combine(*zip(*parts, strict=True)), weighted(found, held_out)).shifted(
        prior
    )


def prior_adjustment(held_out: np.ndarray, labels: np.ndarray) -> float:
    """Return the share of the log prior to take off the scores, from 0 to 1: a partial logit adjustment.

    A pseudo-label in doubt leans to the common classes, so a learner of pseudo-labels loses the rare ones
    even where the target shows them clearly. A prior is right only for the target's own doubt. So the share
    is that of the disagreement with the pseudo-labels which a perfect classifier would have too.
    """
    agreement = labels[np.arange(len(labels)), held_out.argmax(axis=1)].mean()
    return float(np.clip((1 - np.vecdot(labels, labels).mean()) / (1 - agreement + 1e-9), 0, 1))
