"""The paper's method: a classifier of the mapped source rows, and of any labelled target rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.classification.discriminant import mapped_discriminant
from sft_dask.classification.heads import Head, LinearHead
from sft_dask.classification.target_labels import TargetLabels
from sft_dask.classification.user_classifiers import train_given
from sft_dask.numerics.plain_maps import FactoredMap
from sft_dask.numerics.resampling import ESTIMATE_ROWS
from sft_dask.stats.scaling import AffineMap, Scale
from sft_dask.stats.summary import Labelled

MAPPED_WORTH, MAX_REPEATS = 5.0, 100
"""Labelled target rows are repeated until so many of them weigh as much as a class of mapped rows."""


@dataclass(frozen=True)
class MappedTraining:
    """What such a classifier is trained on. `classifier` is None for discriminant analysis."""

    labelled: Labelled
    given: TargetLabels
    affine: AffineMap
    classifier: Any
    seed: int

    def head(self, mapping: FactoredMap | None = None) -> Head:
        """Train on the rows as `mapping`, by default the fitted one, moves them between the scaled spaces."""
        labelled, given, affine = self.labelled, self.given, self.affine
        mapping = mapping or FactoredMap(affine.mapping)
        if self.classifier is None and not len(given.codes):
            return LinearHead(affine.target, *mapped_discriminant(labelled, affine.source, mapping))
        return self._trained(mapping(affine.source.apply(labelled.rows)), labelled.labels)

    def scores(self, mapping: FactoredMap, rows: np.ndarray) -> np.ndarray:
        return self.head(mapping).scores(rows)

    def head_of_guesses(self, rows: np.ndarray, codes: np.ndarray) -> Head:
        """Train on target rows with guessed classes, and on mapped rows of the classes that those skip."""
        labels, source = self.given.classes[codes], self.labelled.thinned(ESTIMATE_ROWS)
        missing = ~np.isin(source.labels, labels)
        scaled = self.affine.target.apply(np.vstack([rows, self.affine(source.rows[missing])]))
        return self._trained(scaled, np.concatenate([labels, source.labels[missing]]))

    def without(self, held: np.ndarray) -> MappedTraining:
        """Return the training of one fold, which lacks the labelled target rows that `held` marks."""
        labelled = self.labelled if self.classifier is None else self.labelled.thinned(ESTIMATE_ROWS)
        given = replace(self.given, rows=self.given.rows[~held], codes=self.given.codes[~held])
        return replace(self, labelled=labelled, given=given)

    def _trained(self, scaled: np.ndarray, labels: np.ndarray) -> Head:
        given, scale = self.given, self.affine.target
        repeats = int(np.clip(len(labels) / len(given.classes) / MAPPED_WORTH, 1, MAX_REPEATS))
        repeats = min(repeats, max(1, len(labels) // max(len(given.codes), 1)))
        scaled = np.vstack([scaled, *[scale.apply(given.rows)] * repeats])
        labels = np.concatenate([labels, *[given.classes[given.codes]] * repeats])
        if self.classifier is not None:
            return train_given(self.classifier, scaled, labels, scale, self.seed)
        unchanged = Scale(np.zeros(scaled.shape[1]), np.ones(scaled.shape[1]))
        identity = FactoredMap(np.eye(scaled.shape[1]))
        return LinearHead(scale, *mapped_discriminant(Labelled.of(scaled, labels), unchanged, identity))
