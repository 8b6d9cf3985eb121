"""The base learners of the stack. Each takes `LearnerInputs`, and returns no scores if it does not apply."""

from collections.abc import Callable
from dataclasses import replace

from sft_dask.classification.base_learners.canonical_vote import canonical_vote
from sft_dask.classification.base_learners.class_means import averaged_means, mapped_means
from sft_dask.classification.base_learners.distillation import distilled
from sft_dask.classification.base_learners.inputs import BaseScores, Classes, LearnerInputs
from sft_dask.classification.self_training import Smoothers
from sft_dask.classification.source_classifier import PseudoLabels
from sft_dask.stats.summary import SufficientStatistics

BASE_LEARNERS: dict[str, Callable[[LearnerInputs], list[BaseScores]]] = {
    "distilled": distilled,
    "averaged_means": averaged_means,
    "mapped_means": mapped_means,
    "canonical_vote": canonical_vote,
}


def base_learners(
    sufficient: SufficientStatistics,
    classes: Classes,
    pseudo_labels: PseudoLabels,
    smoothers: Smoothers,
    scaling: str,
    is_first: bool,
) -> list[BaseScores]:
    """Return every learner under one scaling, with its weights on rows that are only centred."""
    inputs = LearnerInputs(sufficient, classes, pseudo_labels, smoothers.space.unscaled, scaling, is_first)
    found = [scores for learner in BASE_LEARNERS.values() for scores in learner(inputs)]
    return [replace(scores, weights=scores.weights / inputs.scales[1].divisor[:, None]) for scores in found]
