"""A domain's steps, fitted in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.io.inputs import open_rows
from sft_dask.io.rows import Rows
from sft_dask.preprocessing.external import Blamed, External, open_through, through
from sft_dask.preprocessing.spec import STEPS, parse_steps
from sft_dask.preprocessing.steps import Impute, Step


@dataclass(frozen=True, eq=False)
class Preparation:
    """Fitted steps. With none, it changes nothing and is false.

    A `spec` is anything that `parse_steps` takes or gives. Rows and widths are those of `open_for`.
    """

    steps: tuple[Step, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.steps)

    @classmethod
    def fit(cls, spec: Any, rows: Sequence[Rows]) -> Preparation:
        """Fit on all of `rows` together, which must have the same columns."""
        steps = parse_steps(spec)
        try:
            cls.output_width(steps, cls(steps[:1] if _leads(steps) else ()).apply(rows[0]).n_columns)
        except InputError as error:
            raise InputError(f"preparing {rows[0].name}: {error}") from error
        fitted: tuple[Step, ...] = ()
        for step in steps:
            inputs = [cls(fitted).apply(data) for data in rows]
            if isinstance(step, Impute):
                inputs = [replace(data, allow_missing=True) for data in inputs]
            fitted = (*fitted, step.fitted(inputs))
        return cls(fitted)

    def apply(self, rows: Rows) -> Rows:
        """Return rows that are prepared as they are read."""
        steps = self.steps
        if steps and isinstance(steps[0], External):
            rows, steps = through(steps[0], rows), steps[1:]
        for step in steps:
            # Only impute and transformers pass NaN through the checks, and neither lets any out.
            if isinstance(step, Impute):
                rows = replace(rows, allow_missing=True)
            names = rows.feature_names if step.keeps_columns else None
            rows = rows.then(Blamed(step, rows.name), step.output_width(rows.n_columns), names)
        return rows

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

    def describe(self) -> str:
        return ", ".join(step.describe() for step in self.steps) or "none"

    def check_storable(self) -> None:
        for step in self.steps:
            if isinstance(step, External):
                step.check_storable()

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return JSON attributes and plain arrays. Only a pickle can hold a scikit-learn transformer."""
        steps = []
        arrays: dict[str, np.ndarray] = {}
        for place, step in enumerate(self.steps):
            state = step.state()
            held = {key: value for key, value in state.items() if isinstance(value, np.ndarray)}
            arrays |= {f"{place}_{key}": value for key, value in held.items()}
            settings = {key: value for key, value in state.items() if key not in held}
            steps.append({"step": step.name, "settings": settings, "arrays": list(held)})
        return {"steps": steps}, arrays

    @classmethod
    def from_state(cls, attrs: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Preparation:
        kinds: dict[str, Any] = STEPS | {External.name: External}
        steps = []
        for place, entry in enumerate(attrs["steps"]):
            if entry["step"] not in kinds:
                raise InputError(f"the model prepares with {entry['step']!r}: upgrade sft-dask to use it")
            held = {key: np.asarray(arrays[f"{place}_{key}"]) for key in entry["arrays"]}
            steps.append(kinds[entry["step"]](**entry["settings"], **held))
        return cls(tuple(steps))


def open_for(spec: Any, data: Any, name: str) -> Rows:
    """Open data for a `Preparation` or a spec. Calling it again on its result changes nothing.

    A leading scikit-learn transformer is applied here, since only it can read text and dates.
    """
    steps = spec.steps if isinstance(spec, Preparation) else parse_steps(spec)
    if steps and isinstance(steps[0], External):
        return open_through(steps[0], data, name)
    return open_rows(data, name)


def _leads(steps: Sequence[Step]) -> bool:
    return bool(steps) and isinstance(steps[0], External)


def _with_widths(spec: Any, width: int) -> Iterator[tuple[Step, int]]:
    steps = parse_steps(spec)
    for step in steps[_leads(steps) :]:
        yield step, width
        width = step.output_width(width)
