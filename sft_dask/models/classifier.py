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

FLOAT, REFIT = np.dtype(np.float64), "Fit it again"
WIDEST_EMBEDDING = 512
"""Wider rows were not reduced, and would only repeat the input."""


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
        return self._map(_Answers(self._placed_head(), self.classes).labels, (), self.classes.dtype)

    def probability_map(self) -> RowMap:
        return self._map(self._answers().probabilities, self.classes.shape, FLOAT)

    def set_map(self, coverage: float) -> RowMap:
        return self._map(self._answers(check_coverage(coverage)).sets, self.classes.shape, bool)

    def familiarity_map(self) -> RowMap:
        if self.familiarity is None:
            raise InputError(f"this model has no measure of familiarity. {REFIT}")
        return self._map(self.familiarity, (), FLOAT)

    def status_map(self) -> RowMap:
        return self._map(self._answers().status, (), STATUS)

    def table_map(self, coverage: float | None, probabilities: bool, cells: bool) -> RowMap:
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
        answers = self._answers(None if coverage is None else check_coverage(coverage))
        return self._map(partial(answers.table, np.dtype(columns)), (), columns)

    def notes(self) -> dict[str, Any]:
        """Return the classes and the verdict as plain values, to store beside the labels."""
        is_text = self.classes.dtype.kind == "U"
        notes: dict[str, Any] = {"classes": self.classes.astype(object) if is_text else self.classes}
        if verdict := self.verdict:
            notes["verdict"] = str(verdict)
            notes |= {key: vars(part) for key in ("accuracy", "unknown") if (part := getattr(verdict, key))}
            notes |= {} if verdict.macro_f1 is None else {"macro_f1": verdict.macro_f1}
        return notes

    def _map(self, function: Callable[[Block], np.ndarray], shape: tuple[int, ...], dtype: Any) -> RowMap:
        """A row has a few scores for each class on its way."""
        dtype = np.dtype(dtype)
        return RowMap(function, shape, dtype, "Predicting", 32 * len(self.classes) + dtype.itemsize)

    def _placed_head(self) -> Head:
        """Only a kernel head multiplies enough for each row to repay sending the row to a GPU."""
        return self.head.on(self.map.settings.device) if isinstance(self.head, KernelHead) else self.head

    def _answers(self, coverage: float | None = None) -> _Answers:
        if coverage is not None and (self.familiarity is None or self.calibration is None):
            why = REFIT if self.familiarity is None else "Its fit held no pairs out, and its verdict says why"
            raise InputError(f"this model has no calibration for sets of labels. {why}")
        projected = not all(step.keeps_columns for step in self.map.target.preparation.steps)
        outside = partial(lies_outside, self.map.target.reference, projected)
        head = self._placed_head()
        return _Answers(head, self.classes, self.calibration, self.familiarity, outside, coverage)


@dataclass(frozen=True)
class _Answers:
    """The parts of a classifier that a task needs for its blocks. Labels need only the first two."""

    head: Head
    classes: np.ndarray
    calibration: Any = None  # a `Calibration`, which a `coverage` needs
    familiarity: Any = None  # a `Familiarity`, which a calibration needs
    outside: Any = None  # a function of blocks
    coverage: float | None = None

    def labels(self, block: Block) -> np.ndarray:
        return self.classes[self.head.codes(block)]

    def probabilities(self, block: Block) -> np.ndarray:
        if self.calibration is None:
            return self.head.probabilities(block)
        factors = self.calibration.factor * self.familiarity.damping(block)
        return softmax(self.head.scores(block) * factors[:, None], axis=1)

    def status(self, block: Block) -> np.ndarray:
        unknown = self.familiarity is not None and self.familiarity.is_unknown(block)
        return np.where(self.outside(block), "outside", np.where(unknown, "unknown", "ok")).astype(STATUS)

    def sets(self, block: Block) -> np.ndarray:
        sets = self.calibration.sets(self.probabilities(block), self.coverage)
        return sets & (self.status(block) == "ok")[:, None]

    def table(self, columns: Any, block: Block) -> np.ndarray:
        table, names = np.empty(block.shape[0], columns), set(columns.names)
        table["status"] = self.status(block)
        if "label" in names:
            table["label"] = table["guess"] = self.labels(block)
        if "embedding" in names:
            table["embedding"] = dense(block)
        if names & {"features", "probabilities", "set"}:
            probabilities = self.probabilities(block)
        for name in names & {"features", "probabilities"}:
            table[name] = probabilities
        if "set" in names:
            table["confidence"], table["familiarity"] = probabilities.max(axis=1), self.familiarity(block)
            sizes = self.calibration.sets(probabilities, self.coverage).sum(axis=1)
            sizes[table["status"] != "ok"] = 0
            texts = np.array([json.dumps(own, ensure_ascii=False) for own in self.classes.tolist()], object)
            ranked = zip(np.argsort(-probabilities, axis=1, kind="stable"), sizes, strict=True)
            table["set"] = [f"[{', '.join(texts[row[:size]])}]" for row, size in ranked]
        return table
