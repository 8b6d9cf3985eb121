"""A domain's steps, fitted in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np

from sft_dask.errors import InputError
from sft_dask.io.aligning import match_features
from sft_dask.io.inputs import open_rows
from sft_dask.io.options import IfPresent, Input
from sft_dask.io.rows import Rows
from sft_dask.preprocessing.batch import Mnn
from sft_dask.preprocessing.external import External, open_through, through
from sft_dask.preprocessing.features import Features
from sft_dask.preprocessing.spec import STEPS, parse_steps
from sft_dask.preprocessing.steps import Step, held


@dataclass(frozen=True, eq=False)
class Preparation:
    """Fitted steps. With none, it changes nothing and is false.

    A `spec` is anything that `parse_steps` takes or gives. Rows and widths are those of `open_for`.
    """

    steps: tuple[Step, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.steps)

    @classmethod
    def fit_with_pairs(
        cls, spec: Any, own: Sequence[Rows], pairs: Rows | None = None, guide: np.ndarray | None = None
    ) -> tuple[Preparation, np.ndarray | None]:
        """Fit on a domain's own rows and its side of the pairs, so that the axes favour neither.

        The prepared pairs come back too if a step sets them apart, as a batch correction does.
        """
        steps = parse_steps(spec)
        fitted = steps[: _leads(steps)]
        own, pairs = [cls(fitted).apply(rows) for rows in own], pairs and cls(fitted).apply(pairs)
        try:
            cls.output_width(steps, own[0].n_columns)
        except InputError as error:
            raise InputError(f"preparing {own[0].name}: {error}") from error
        for step in steps[len(fitted) :]:
            step, pairs = step.fitted_with_pairs(own, pairs, guide) if pairs else (step.fitted(own), None)
            fitted, own = (*fitted, step), [step.applied(rows) for rows in own]
        apart = any(step.sets_pairs_apart for step in steps)
        return cls(fitted), held(pairs, "Preparing the pairs") if pairs and apart else None

    def apply(self, rows: Rows) -> Rows:
        """Return rows that are prepared as they are read."""
        if _leads(self.steps):
            rows = through(cast(External, self.steps[0]), rows)
        for step in self.steps[_leads(self.steps) :]:
            rows = step.applied(rows)
        return rows

    def matched(self, rows: Rows, names: tuple[str, ...] | None, width: int, against: str) -> Rows:
        """Give new rows the columns of the fit. Those of cells are matched as they come."""
        if self.steps and isinstance(first := self.steps[0], Features):
            return first.matched(rows, names, width, against)
        return match_features(rows, names, width, against)

    @staticmethod
    def output_width(spec: Any, width: int) -> int:
        for step, given in _with_widths(spec, width):
            width = step.output_width(given)
        return width

    @staticmethod
    def passes(spec: Any, width: int) -> int:
        """Return the most passes over the rows that fitting makes."""
        return sum(step.passes(given) for step, given in _with_widths(spec, width))

    @staticmethod
    def fit_bytes(spec: Any, width: int) -> int:
        """Return about the most that fitting holds in one task, beside its block of rows."""
        return max((step.fit_bytes(given) for step, given in _with_widths(spec, width)), default=0)

    @property
    def moved_pairs(self) -> bool:
        """Whether the pairs had a batch effect. What is left of it can look like a class of their own."""
        return any(isinstance(step, Mnn) and step.moved_pairs for step in self.steps)

    def describe(self) -> str:
        return ", ".join(step.describe() for step in self.steps) or "none"

    def check_storable(self) -> None:
        for step in self.steps:
            if isinstance(step, External):
                raise InputError(
                    f"the preparation holds a {step.describe()}, which cannot be saved without pickle. "
                    "Transform the data before fitting, or keep the whole estimator with joblib and load "
                    "only files that you trust"
                )

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return JSON attributes and plain arrays. Only a pickle can hold a scikit-learn transformer."""
        steps = []
        arrays: dict[str, np.ndarray] = {}
        for place, step in enumerate(self.steps):
            state = {field.name: getattr(step, field.name) for field in fields(step)}
            keys = [key for key, value in state.items() if isinstance(value, np.ndarray)]
            arrays |= {f"{place}_{key}": state.pop(key) for key in keys}
            steps.append({"step": step.name, "settings": state, "arrays": keys})
        return {"steps": steps}, arrays

    @classmethod
    def from_state(cls, attrs: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Preparation:
        kinds: dict[str, Any] = STEPS | {External.name: External, Features.name: Features}
        steps = []
        for place, entry in enumerate(attrs["steps"]):
            if entry["step"] not in kinds:
                raise InputError(f"the model prepares with {entry['step']!r}: upgrade sft-dask to use it")
            kept = {key: np.asarray(arrays[f"{place}_{key}"]) for key in entry["arrays"]}
            steps.append(kinds[entry["step"]](**entry["settings"], **kept))
        return cls(tuple(steps))


def open_for(spec: Any, data: Any, name: str) -> Rows:
    """Open data for a `Preparation` or a spec. Calling it again on its result changes nothing.

    A leading scikit-learn transformer is applied here, since only it can read text and dates.
    """
    steps = spec.steps if isinstance(spec, Preparation) else parse_steps(spec)
    if steps and isinstance(steps[0], External):
        return open_through(steps[0], data, name)
    options = data if isinstance(data, Input) else Input(data)
    for step in steps:
        if isinstance(step, Mnn) and step.column and options.batch_column is None:
            data = replace(options, batch_column=IfPresent(step.column))
    return open_rows(data, name)


def _leads(steps: Sequence[Step]) -> bool:
    return bool(steps) and isinstance(steps[0], External)


def _with_widths(spec: Any, width: int) -> Iterator[tuple[Step, int]]:
    steps = parse_steps(spec)
    for step in steps[_leads(steps) :]:
        yield step, width
        width = step.output_width(width)
