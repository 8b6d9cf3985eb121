"""A fitted classifier, and what it says of a block of target rows."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from sft_dask.checks.watching import lies_outside
from sft_dask.classification.calibration import Calibration
from sft_dask.classification.familiarity import Familiarity
from sft_dask.classification.heads import Head, KernelHead
from sft_dask.errors import InputError
from sft_dask.execution.row_map import RowMap
from sft_dask.models.map import FittedMap
from sft_dask.models.regressor import STATUS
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

    def label_map(self) -> RowMap:
        return self._map(partial(_labels, self._placed_head(), self.classes), (), self.classes.dtype)

    def probability_map(self) -> RowMap:
        model = self._placed_head() if self.calibration is None else self._confidence()
        return self._map(model.probabilities, self.classes.shape, FLOAT)

    def set_map(self, coverage: float) -> RowMap:
        return self._map(partial(self._confidence().sets, check_coverage(coverage)), self.classes.shape, bool)

    def familiarity_map(self) -> RowMap:
        if self.familiarity is None:
            raise InputError(f"this model has no measure of familiarity. {REFIT}")
        return self._map(self.familiarity, (), FLOAT)

    def status_map(self) -> RowMap:
        return self._map(self._status(), (), STATUS)

    def table_map(self) -> RowMap:
        """Return a table of each row's label and status. Unless that is "ok", the label is only a `guess`."""
        columns = np.dtype([("label", self.classes.dtype), *self._status_columns])
        return self._map(
            partial(_label_table, self.label_map().function, self._status(), columns), (), columns
        )

    def confidence_map(self, coverage: float) -> RowMap:
        """Return that table with each row's confidence, familiarity and set, the last as a JSON list."""
        more = ("confidence", FLOAT), ("familiarity", FLOAT), ("set", object)
        columns = np.dtype([("label", self.classes.dtype), *more, *self._status_columns])
        return self._map(partial(self._confidence().table, check_coverage(coverage), columns), (), columns)

    @property
    def _status_columns(self) -> list[tuple[str, Any]]:
        return [("status", STATUS), ("guess", self.classes.dtype)]

    def _map(self, function: Callable[[Block], np.ndarray], shape: tuple[int, ...], dtype: Any) -> RowMap:
        """A row has a few scores for each class on its way."""
        return RowMap(
            function, shape, np.dtype(dtype), STAGE, 32 * len(self.classes) + np.dtype(dtype).itemsize
        )

    def _placed_head(self) -> Head:
        """Only a kernel head multiplies enough for each row to repay sending the row to a GPU."""
        return self.head.on(self.map.settings.device) if isinstance(self.head, KernelHead) else self.head

    def _status(self) -> Callable[[Block], np.ndarray]:
        target = self.map.target
        projected = not all(step.keeps_columns for step in target.preparation.steps)
        return partial(_status, partial(lies_outside, target.reference, projected), self.familiarity)

    def _confidence(self) -> _Confidence:
        if self.familiarity is None or self.calibration is None:
            why = REFIT if self.familiarity is None else "Its fit held no pairs out, and its verdict says why"
            raise InputError(f"this model has no calibration for sets of labels. {why}")
        return _Confidence(
            self._placed_head(), self.classes, self.calibration, self.familiarity, self._status()
        )


@dataclass(frozen=True)
class _Confidence:
    head: Head
    classes: np.ndarray
    calibration: Calibration
    familiarity: Familiarity
    status: Callable[[Block], np.ndarray]

    def probabilities(self, block: Block) -> np.ndarray:
        factors = self.calibration.factor * self.familiarity.damping(block)
        return softmax(self.head.scores(block) * factors[:, None], axis=1)

    def sets(self, coverage: float, block: Block) -> np.ndarray:
        return (
            self.calibration.sets(self.probabilities(block), coverage) & (self.status(block) == "ok")[:, None]
        )

    def table(self, coverage: float, columns: np.dtype, block: Block) -> np.ndarray:
        probabilities, table = self.probabilities(block), np.empty(block.shape[0], columns)
        table["label"], table["confidence"] = (
            self.classes[probabilities.argmax(axis=1)],
            probabilities.max(axis=1),
        )
        table["familiarity"], table["status"], table["guess"] = (
            self.familiarity(block),
            self.status(block),
            table["label"],
        )
        sizes = self.calibration.sets(probabilities, coverage).sum(axis=1) * (table["status"] == "ok")
        names = np.array([json.dumps(label, ensure_ascii=False) for label in self.classes.tolist()], object)
        ranked = np.argsort(-probabilities, axis=1, kind="stable")
        table["set"] = [f"[{', '.join(names[row[:size]])}]" for row, size in zip(ranked, sizes, strict=True)]
        return table


def _status(
    outside: Callable[[Block], np.ndarray], familiarity: Familiarity | None, block: Block
) -> np.ndarray:
    unknown = familiarity is not None and familiarity.is_unknown(block)
    return np.where(outside(block), "outside", np.where(unknown, "unknown", "ok")).astype(STATUS)


def _label_table(
    label: Callable[[Block], np.ndarray],
    status: Callable[[Block], np.ndarray],
    columns: np.dtype,
    block: Block,
) -> np.ndarray:
    return np.rec.fromarrays([labels := label(block), status(block), labels], columns).view(np.ndarray)


def _labels(head: Head, classes: np.ndarray, block: Block) -> np.ndarray:
    return classes[head.codes(block)]
