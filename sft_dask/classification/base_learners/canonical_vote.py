"""Ridge CCA of the pairs, and a vote among the labelled rows that lie nearest in the canonical space.

It is the one learner that takes its labels from the labelled rows alone, and none from the pseudo-labels.

References
----------
Vinod (1976), "Canonical ridge and econometrics of joint production", Journal of Econometrics 4(2).
"""

import numpy as np

from sft_dask.classification.base_learners.inputs import BaseScores, LearnerInputs
from sft_dask.numerics.cca import canonical_axes
from sft_dask.numerics.neighbours import nearest_neighbours, unit_rows
from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.resampling import ESTIMATE_ROWS, split_folds

MAX_AXES, FOLDS, VOTERS = 64, 4, 20
UNHEARD = 0.03
"""Added to each class's share of a vote, so that its logarithm is finite."""


def canonical_vote(inputs: LearnerInputs) -> list[BaseScores]:
    if (labelled := inputs.classes.labelled) is None or not inputs.is_first:
        return []
    labelled, source = labelled.thinned(3 * ESTIMATE_ROWS), inputs.scales[0]
    pairs = source.apply(inputs.sufficient.pairs.source), inputs.pairs
    axes = [principal_axes(side - side.mean(axis=0))[1][:, :MAX_AXES] for side in pairs]
    if not (axes[0].size and axes[1].size):
        return []
    rows, ours, theirs = source.apply(labelled.rows) @ axes[0], pairs[0] @ axes[0], pairs[1] @ axes[1]
    held_out = np.zeros_like(inputs.pseudo_labels.probabilities)
    for held in split_folds(len(ours), FOLDS, 0):
        held_out[held] = _vote(
            rows, labelled.codes, np.delete(ours, held, 0), np.delete(theirs, held, 0), theirs[held]
        )
    on_target = _vote(rows, labelled.codes, ours, theirs, inputs.scales[1].apply(inputs.rows) @ axes[1])
    return [BaseScores(np.zeros((len(axes[1]), held_out.shape[1])), 0 * held_out[0], held_out, on_target)]


def _vote(
    rows: np.ndarray, codes: np.ndarray, source: np.ndarray, target: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Score target `queries` by the log odds of each class among their nearest source `rows`."""
    means = source.mean(axis=0), target.mean(axis=0)
    of_source, correlations, of_target = canonical_axes(source - means[0], target - means[1], 1.0)
    rows, queries = (
        (rows - means[0]) @ of_source * correlations,
        (queries - means[1]) @ of_target * correlations,
    )
    shares = np.bincount(codes) / len(codes)
    near = nearest_neighbours(
        unit_rows(queries), unit_rows(rows), min(VOTERS, max(len(rows) // len(shares) // 2, 1))
    )[0]
    votes = np.zeros((len(queries), len(shares)))
    np.add.at(votes, (np.arange(len(queries))[:, None], codes[near]), 1 / near.shape[1])
    return np.log((votes + UNHEARD) / (shares + UNHEARD))
