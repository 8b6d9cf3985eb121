"""What a base learner is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sft_dask.classification.discriminant import Precision
from sft_dask.classification.source_classifier import Boundaries, PseudoLabels
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Labelled, SufficientStatistics


@dataclass(frozen=True)
class MappedVectors:
    """A vector for each class, taken through the map into the target: by all pairs, and without each fold."""

    vectors: np.ndarray
    folds: Sequence[tuple[np.ndarray, np.ndarray]]  # the positions of the held-out pairs, and the vectors


@dataclass(frozen=True)
class Classes:
    """What is known beside the pseudo-labels. `labelled` and its means need unpaired source rows."""

    proportions: np.ndarray
    labelled: Labelled | None  # in the source's units
    mapped_means: MappedVectors | None  # in the target's units, less its mean


@dataclass(frozen=True)
class BaseScores:
    """Scores of scaled target rows: rows @ weights, (d_t, k), + bias, (k,).

    `held_out`, (pairs, k), scores each pair as if it had been left out. The stack is weighted by those.
    A learner that is not linear gives its scores of `LearnerInputs.rows` as `on_rows`, and zeros as weights.
    """

    weights: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray
    on_rows: np.ndarray | None = None


SHRINKAGE = 0.9
"""Class means from few pairs are noisy, so the target's covariance is trusted only a little."""


@dataclass(frozen=True)
class LearnerInputs:
    """All that is known under one `scaling`. Each learner runs once for each scaling of the fit."""

    sufficient: SufficientStatistics
    classes: Classes
    pseudo_labels: PseudoLabels
    rows: np.ndarray  # the target's sampled, paired and labelled rows, unscaled
    scaling: str
    is_first: bool  # for a learner that no scaling changes

    @cached_property
    def scales(self) -> tuple[Scale, Scale]:
        return self.sufficient.scales(self.scaling)

    @cached_property
    def pairs(self) -> np.ndarray:
        """The pairs' scaled target rows, (pairs, d_t)."""
        return self.scales[1].apply(self.sufficient.pairs.target)

    @cached_property
    def precision(self) -> Precision:
        return Precision(self.sufficient.target, self.scales[1], SHRINKAGE)

    @property
    def boundaries(self) -> Boundaries:
        return self.pseudo_labels.boundaries_under(self.scaling)

    @property
    def source_scores(self) -> np.ndarray:
        """The linear source model's scores of the pairs, without the priors, (pairs, k)."""
        source = self.boundaries.scale.apply(self.sufficient.pairs.source)
        return source @ self.boundaries.weights + self.boundaries.bias - np.log(self.classes.proportions)
