"""A fitted classifier, and what it says of a block of target rows."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from sft_dask.classification.calibration import Calibration
from sft_dask.classification.familiarity import Familiarity
from sft_dask.classification.heads import Head, KernelHead
from sft_dask.errors import InputError
from sft_dask.execution.row_map import RowMap
from sft_dask.models.map import FittedMap
from sft_dask.numerics.row_blocks import Block
from sft_dask.settings.allowed import check_coverage
from sft_dask.settings.fit import ClassifierSettings
from sft_dask.verdict.transfer import Verdict

STAGE, FLOAT = "Predicting", np.dtype(np.float64)
REFIT = "Fit it again"


@dataclass(frozen=True)
class FittedClassifier:
    """`verdict` and `calibration` need held-out pairs. A migrated model may lack `familiarity`."""

    settings: ClassifierSettings
    map: FittedMap
    classes: np.ndarray
    head: Head
    verdict: Verdict | None = None
    calibration: Calibration | None = None
    familiarity: Familiarity | None = None

    @property
    def _work_bytes(self) -> int:
        """A row has a few scores for each class on its way."""
        return 32 * len(self.classes)

    def label_map(self) -> RowMap:
        return RowMap(
            partial(_labels, self._placed_head(), self.classes),
            (),
            self.classes.dtype,
            STAGE,
            self._work_bytes,
        )

    def probability_map(self) -> RowMap:
        if self.calibration is None:
            return RowMap(
                self._placed_head().probabilities, self.classes.shape, FLOAT, STAGE, self._work_bytes
            )
        return RowMap(self._confidence().probabilities, self.classes.shape, FLOAT, STAGE, self._work_bytes)

    def set_map(self, coverage: float) -> RowMap:
        function = partial(self._confidence().sets, check_coverage(coverage))
        return RowMap(function, self.classes.shape, np.dtype(bool), STAGE, self._work_bytes)

    def familiarity_map(self) -> RowMap:
        if self.familiarity is None:
            raise InputError(f"this model has no measure of familiarity. {REFIT}")
        return RowMap(self.familiarity, (), FLOAT, STAGE)

    def confidence_map(self, coverage: float) -> RowMap:
        """Return a table of each row's label, confidence, familiarity and set, the last as a JSON list."""
        columns = np.dtype(
            [("label", self.classes.dtype), ("confidence", FLOAT), ("familiarity", FLOAT), ("set", object)]
        )
        function = partial(self._confidence().table, check_coverage(coverage), columns)
        return RowMap(function, (), columns, STAGE, self._work_bytes + columns.itemsize)

    def _placed_head(self) -> Head:
        """Only a kernel head multiplies enough for each row to repay sending the row to a GPU."""
        return self.head.on(self.map.settings.device) if isinstance(self.head, KernelHead) else self.head

    def _confidence(self) -> _Confidence:
        if self.familiarity is None:
            raise InputError(f"this model has no calibration for sets of labels. {REFIT}")
        if self.calibration is None:
            raise InputError(
                "this model has no calibration for sets of labels, as its fit held no pairs out. "
                "Its verdict's warnings say why"
            )
        return _Confidence(self._placed_head(), self.classes, self.calibration, self.familiarity)


@dataclass(frozen=True)
class _Confidence:
    head: Head
    classes: np.ndarray
    calibration: Calibration
    familiarity: Familiarity

    def probabilities(self, block: Block) -> np.ndarray:
        factors = self.calibration.factor * self.familiarity.damping(block)
        return softmax(self.head.scores(block) * factors[:, None], axis=1)

    def sets(self, coverage: float, block: Block) -> np.ndarray:
        return self.calibration.sets(self.probabilities(block), coverage)

    def table(self, coverage: float, columns: np.dtype, block: Block) -> np.ndarray:
        probabilities, table = self.probabilities(block), np.empty(block.shape[0], columns)
        table["label"], table["confidence"] = (
            self.classes[probabilities.argmax(axis=1)],
            probabilities.max(axis=1),
        )
        table["familiarity"] = self.familiarity(block)
        sizes = self.calibration.sets(probabilities, coverage).sum(axis=1)
        names = np.array([json.dumps(label, ensure_ascii=False) for label in self.classes.tolist()], object)
        ranked = np.argsort(-probabilities, axis=1, kind="stable")
        table["set"] = [f"[{', '.join(names[row[:size]])}]" for row, size in zip(ranked, sizes, strict=True)]
        return table


def _labels(head: Head, classes: np.ndarray, block: Block) -> np.ndarray:
    return classes[head.codes(block)]
