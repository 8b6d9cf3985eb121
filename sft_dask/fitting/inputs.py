"""The inputs of one fit, opened and checked against each other without reading their rows."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sft_dask.core.moments import Moments
from sft_dask.errors import InputError
from sft_dask.fitting.preparation import open_for
from sft_dask.storage import archive
from sft_dask.storage.fingerprints import fingerprint
from sft_dask.storage.inputs import Input, open_column
from sft_dask.storage.matching import match_domain, match_labels, match_pairs
from sft_dask.storage.rows import Column, Rows

MOMENTS = "moments"


@dataclass(frozen=True)
class Side:
    """One domain's inputs, with the same columns in the same order."""

    paired: Rows
    unpaired: Rows | Moments | None = None
    labelled: Rows | None = None
    prepare: Any = None

    def own_rows(self) -> list[Rows]:
        """Return the rows that stand for the domain: the unpaired ones, or else the pairs."""
        return [rows for rows in (self.labelled, self.unpaired) if isinstance(rows, Rows)] or [self.paired]


@dataclass(frozen=True)
class Job:
    source: Side
    target: Side
    labels: Column | None = None

    def identity(self) -> dict[str, Any]:
        """Return a fingerprint of each input, under a name that errors can quote."""
        found: dict[str, Any] = {"labels": self.labels and self.labels.fingerprint()}
        for name, side in (("source", self.source), ("target", self.target)):
            for role in ("paired", "unpaired", "labelled"):
                data = getattr(side, role)
                found[f"{role} {name}"] = data.fingerprint() if isinstance(data, Rows) else fingerprint(data)
            found[f"{name}_prepare"] = fingerprint(side.prepare)
        return found


def open_job(
    data: Mapping[str, Any], prepare: tuple[Any, Any], names: Mapping[str, str] | None = None
) -> Job:
    """Open the inputs of a fit.

    `data` has "paired_source" and "paired_target", and any of "labelled", "labels", "source" (unlabelled)
    and "target". `names` gives the name that the user knows each by, where that differs.
    """

    def name(role: str) -> str:
        return (names or {}).get(role, role)

    def opened(role: str, spec: Any, may_be_moments: bool = False) -> Any:
        given = data.get(role)
        if given is None and not role.startswith("paired"):
            return None
        if (moments := as_moments(given)) is None:
            return open_for(spec, given, name(role))
        if not may_be_moments:
            raise InputError(
                f"{name(role)} must be rows: moments do not say which row has which label or partner"
            )
        if spec is not None:
            raise InputError(f"{name(role)} holds moments, which cannot be prepared. Give its rows")
        return moments

    found = {
        role: opened(role, prepare[0], role == "source") for role in ("labelled", "source", "paired_source")
    }
    found |= {role: opened(role, prepare[1], role == "target") for role in ("target", "paired_target")}
    _refuse_crossed_widths(found, name("paired_source"), name("paired_target"))
    paired = match_pairs(found["paired_source"], found["paired_target"])
    source = _side(paired[0], found["source"], found["labelled"], prepare[0], name("source"))
    target = _side(paired[1], found["target"], None, prepare[1], name("target"))
    labels = None
    if source.labelled is not None:
        if data.get("labels") is None and source.labelled.labels is None:
            raise InputError(f"a classifier requires {name('labels')} to be passed, but the target y is None")
        given = source.labelled.labels if data.get("labels") is None else data["labels"]
        labels = match_labels(source.labelled, open_column(given, name("labels")))
    return Job(source, target, labels)


def as_moments(data: Any) -> Moments | None:
    """Return `data` if it is moments, the stored moments if it is their path, and otherwise None."""
    data = data.data if isinstance(data, Input) else data
    if isinstance(data, str | os.PathLike) and os.fspath(data) and _may_hold_moments(data):
        return archive.load(data, MOMENTS, [Moments])[MOMENTS]
    return data if isinstance(data, Moments) else None


def _may_hold_moments(path: str | os.PathLike[str]) -> bool:
    try:
        return archive.header(path) is not None
    except OSError:
        return False  # opening it as rows gives the better message


def _side(paired: Rows, unpaired: Any, labelled: Rows | None, prepare: Any, name: str) -> Side:
    given = {"labelled": labelled, "unpaired": unpaired, "paired": paired}
    rows = {role: data for role, data in given.items() if isinstance(data, Rows)}
    matched: dict[str, Any] = given | dict(zip(rows, match_domain(*rows.values()), strict=True))
    if isinstance(unpaired, Moments):
        matched["unpaired"] = unpaired.matched(
            matched["paired"].feature_names, matched["paired"].n_columns, name
        )
    side = Side(**matched, prepare=prepare)
    own = [data for data in (side.labelled, side.unpaired) if data is not None] or [side.paired]
    if sum(data.n_rows if isinstance(data, Rows) else data.count for data in own) < 2:
        culprit = own[0].name if isinstance(own[0], Rows) else name
        raise InputError(f"{culprit} has 1 sample, and a covariance needs at least 2 rows")
    return side


def _refuse_crossed_widths(found: Mapping[str, Any], first: str, second: str) -> None:
    def width(data: Any) -> int | None:
        return len(data.mean) if isinstance(data, Moments) else data and data.n_columns

    paired = width(found["paired_source"]), width(found["paired_target"])
    own = width(found["labelled"] or found["source"]), width(found["target"])
    if paired[0] != paired[1] and own == paired[::-1]:
        raise InputError(
            f"{first} has {paired[0]} features and {second} has {paired[1]}, but the source has {own[0]} "
            f"and the target {own[1]}. The pairs, or the source and the target, look swapped"
        )
