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
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.settings.allowed import check_coverage
from sft_dask.settings.fit import ClassifierSettings
from sft_dask.verdict.transfer import Verdict

STAGE, FLOAT = "Predicting", np.dtype(np.float64)
REFIT = "Fit it again"
WIDEST_EMBEDDING = 512
"""Wider rows were not reduced, and would only repeat the input."""
OfRows = Callable[[Block], np.ndarray]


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

    def table_map(
        self, coverage: float | None = None, probabilities: bool = False, cells: bool = False
    ) -> RowMap:
        """Return a table of each row's label, or else its `probabilities`, and its status.

        A `coverage` adds each row's confidence, familiarity and set, the last as a JSON list. For `cells`,
        two matrices follow: the probabilities, and the prepared row as an embedding.
        """
        label, scores = ("label", self.classes.dtype), (FLOAT, self.classes.shape)
        columns: list[tuple[Any, ...]] = [("features", *scores)] if probabilities else [label]
        if coverage is not None:
            columns += [("confidence", FLOAT), ("familiarity", FLOAT), ("set", object)]
        columns += [("status", STATUS)] + [("guess", self.classes.dtype)] * (not probabilities)
        if cells:
            columns.append(("probabilities", np.float32, self.classes.shape))
        if cells and (width := self.map.affine.mapping.shape[1]) <= WIDEST_EMBEDDING:
            columns.append(("embedding", np.float32, (width,)))
        parts = self.label_map().function, self.probability_map().function, self._status()
        sets = None if coverage is None else partial(self._confidence().fill, check_coverage(coverage))
        return self._map(partial(_table, np.dtype(columns), *parts, sets), (), columns)

    def notes(self) -> dict[str, Any]:
        """Return the classes and the verdict as plain values, to store beside the labels."""
        notes: dict[str, Any] = {
            "classes": self.classes.astype(object if self.classes.dtype.kind == "U" else self.classes.dtype)
        }
        if verdict := self.verdict:
            figures = {
                name: vars(part) for name in ("accuracy", "unknown") if (part := getattr(verdict, name))
            }
            notes |= {"verdict": str(verdict), **figures} | (
                {} if verdict.macro_f1 is None else {"macro_f1": verdict.macro_f1}
            )
        return notes

    def _map(self, function: OfRows, shape: tuple[int, ...], dtype: Any) -> RowMap:
        """A row has a few scores for each class on its way."""
        return RowMap(
            function, shape, np.dtype(dtype), STAGE, 32 * len(self.classes) + np.dtype(dtype).itemsize
        )

    def _placed_head(self) -> Head:
        """Only a kernel head multiplies enough for each row to repay sending the row to a GPU."""
        return self.head.on(self.map.settings.device) if isinstance(self.head, KernelHead) else self.head

    def _status(self) -> OfRows:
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
    status: OfRows

    def probabilities(self, block: Block) -> np.ndarray:
        factors = self.calibration.factor * self.familiarity.damping(block)
        return softmax(self.head.scores(block) * factors[:, None], axis=1)

    def sets(self, coverage: float, block: Block) -> np.ndarray:
        return (
            self.calibration.sets(self.probabilities(block), coverage) & (self.status(block) == "ok")[:, None]
        )

    def fill(self, coverage: float, block: Block, probabilities: np.ndarray, table: np.ndarray) -> None:
        table["confidence"], table["familiarity"] = probabilities.max(axis=1), self.familiarity(block)
        sizes = self.calibration.sets(probabilities, coverage).sum(axis=1) * (table["status"] == "ok")
        names = np.array([json.dumps(label, ensure_ascii=False) for label in self.classes.tolist()], object)
        ranked = np.argsort(-probabilities, axis=1, kind="stable")
        table["set"] = [f"[{', '.join(names[row[:size]])}]" for row, size in zip(ranked, sizes, strict=True)]


def _status(outside: OfRows, familiarity: Familiarity | None, block: Block) -> np.ndarray:
    unknown = familiarity is not None and familiarity.is_unknown(block)
    return np.where(outside(block), "outside", np.where(unknown, "unknown", "ok")).astype(STATUS)


def _table(
    columns: Any,
    label: OfRows,
    probability: OfRows,
    status: OfRows,
    fill: Callable[..., None] | None,
    block: Block,
) -> np.ndarray:
    table, names = np.empty(block.shape[0], columns), set(columns.names)
    table["status"] = status(block)
    if "label" in names:
        table["label"] = table["guess"] = label(block)
    if "embedding" in names:
        table["embedding"] = dense(block)
    if (matrices := names & {"features", "probabilities"}) or fill:
        probabilities = probability(block)
        for name in matrices:
            table[name] = probabilities
        if fill:
            fill(block, probabilities, table)
    return table


def _labels(head: Head, classes: np.ndarray, block: Block) -> np.ndarray:
    return classes[head.codes(block)]
