"""The arguments of a classifier's `fit`, by the roles that a job knows them by."""

from __future__ import annotations

from typing import Any

from sft_dask.errors import InputError

ARGUMENTS = {"labelled": "X_source", "labels": "y", "source": "X_unlabeled", "target": "X_target"}


def paired_inputs(paired: Any) -> dict[str, Any]:
    if not isinstance(paired, tuple | list) or len(paired) != 2:
        raise InputError("paired must be (paired_source, paired_target): the same rows seen in both spaces")
    return {"paired_source": paired[0], "paired_target": paired[1]}


def classifier_inputs(X_source: Any, y: Any, X_target: Any, paired: Any, X_unlabeled: Any) -> dict[str, Any]:
    if X_source is None:
        raise InputError("X_source is missing: a classifier needs labelled source rows")
    return paired_inputs(paired) | {
        "labelled": X_source,
        "labels": y,
        "source": X_unlabeled,
        "target": X_target,
    }
