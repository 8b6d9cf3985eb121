"""The data of one source and target pair in a sweep."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sft_dask.errors import InputError, suggestion
from sft_dask.inputs.opening import Inputs, open_inputs
from sft_dask.inputs.statistics import Statistics
from sft_dask.io.aligning import match_labels
from sft_dask.io.inputs import open_column
from sft_dask.io.labels import missing_labels, read_with_gaps
from sft_dask.io.readers.base import ranges
from sft_dask.io.readers.taken import take_column
from sft_dask.io.rows import Column, Rows
from sft_dask.io.values import Values, open_values
from sft_dask.settings.fit import FitSettings

ONLY_TASK = ""


@dataclass(frozen=True)
class TransferTask:
    """`data` and `names` are those of `open_inputs`, with "target_labels" as one more role.

    `flags` has the flags of `sft-dask fit` that give the same inputs, if any can.
    """

    data: Mapping[str, Any]
    names: Mapping[str, str]
    adjust: Callable[[Inputs], Inputs] | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)

    def open(self, settings: FitSettings) -> Inputs:
        """Open the inputs. The target's rows carry labels only if the user gave those for scoring."""
        inputs = open_inputs(self.data, self.names, settings)
        target, given = inputs.target.unpaired, self.data.get("target_labels")
        name = self.names.get("target_labels", "target_labels")
        if given is not None and (inputs.source.labelled is None or not isinstance(target, Rows)):
            raise InputError(f"{name} scores a model on rows, so it needs source labels and target rows")
        if isinstance(target, Rows):
            labels = None if given is None else match_labels(target, _opened(given, name, inputs))
            inputs = replace(inputs, target=replace(inputs.target, unpaired=replace(target, labels=labels)))
        return self.adjust(inputs) if self.adjust else inputs


def _opened(labels: Any, name: str, inputs: Inputs) -> Column:
    """Open the target's labels as the source's were: as classes, or as values with the same columns."""
    own = inputs.source.labelled and inputs.source.labelled.labels
    if isinstance(own, Values):
        return open_values(labels, name).matched(own.names, own.width, own.name)
    return open_column(labels, name)


def check_tasks(tasks: Any, inputs: Collection[str]) -> dict[str, dict[str, Any]]:
    """Check that each task has a plain name, and sets nothing but `inputs`."""
    if not isinstance(tasks, Mapping) or not tasks or not all(isinstance(t, Mapping) for t in tasks.values()):
        raise InputError("tasks must map at least one name to that task's inputs")
    for name, own in tasks.items():
        if not isinstance(name, str) or not re.fullmatch(r"[^\W_][\w.-]{0,99}", name):
            raise InputError(
                f"tasks: {name!r} goes into a file name, so it must start with a letter or digit, "
                "and may hold only those, _, . and -"
            )
        if unknown := [key for key in own if key not in inputs]:
            hint = suggestion(str(unknown[0]), inputs) or f". It may set {', '.join(inputs)}"
            raise InputError(f"tasks: {name} has the unknown input {unknown[0]!r}{hint}")
    return {name: dict(own) for name, own in tasks.items()}


def target_labels(inputs: Inputs) -> Column | None:
    return inputs.target.unpaired.labels if isinstance(inputs.target.unpaired, Rows) else None


def sampled_labels(column: Column, statistics: Statistics) -> np.ndarray:
    """Return the labels of the statistics' sample of the target. A missing one is empty text or NaN."""
    index = statistics.sufficient.target_sample.index
    missing = missing_labels(column)
    if isinstance(column, Values):
        known = np.ones(len(index), bool) if missing is None else ~missing[index]
        values = np.full((len(index), column.width), np.nan)
        values[known] = take_column(column, index[known]).read(0, int(known.sum()))
        return values
    labels = np.concatenate(
        [
            read_with_gaps(column, missing, start, stop)[index[(start <= index) & (index < stop)] - start]
            for start, stop in ranges(column.reader)
        ]
    )
    classes = statistics.with_labels().labelled.classes.labels
    if (labels.dtype.kind == "U") != (classes.dtype.kind == "U") or not np.isin(labels, classes).any():
        raise InputError(
            f"{column.name} has no class in common with the source: it holds {labels[0].item()!r}, "
            f"and the source {classes[0].item()!r}"
        )
    return labels
