"""The inputs of one fit, opened and checked against each other without reading their features."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sft_dask.errors import InputError
from sft_dask.io.aligning import match_domain, match_labels, match_pairs, without_null_vectors
from sft_dask.io.archives import archive
from sft_dask.io.inputs import open_column
from sft_dask.io.labels import split_by_labels
from sft_dask.io.options import Input
from sft_dask.io.readers.taken import join_rows
from sft_dask.io.rows import Column, Rows
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.io.stores.guard import keep_apart
from sft_dask.io.stores.locations import absolute_url
from sft_dask.io.values import Values, open_values
from sft_dask.preprocessing.assays import choose_steps
from sft_dask.preprocessing.external import already_transformed
from sft_dask.preprocessing.preparation import Preparation, open_for
from sft_dask.preprocessing.spec import AUTO, parse_steps, recipe_of
from sft_dask.settings.fit import BaselineSettings, FitSettings
from sft_dask.settings.needs import MIN_REGRESSION_ROWS
from sft_dask.stats.moments import Moments

MOMENTS = "moments"
ARGUMENTS = {
    "labelled": "X_source",
    "labels": "y",
    "source": "X_unlabeled",
    "target": "X_target",
    "labelled_target": "labeled_target",
    "labelled_target_labels": "the labels of labeled_target",
}
"""What the `fit` of a labelled estimator calls each role."""
ROWS = "labelled", "source", "paired_source", "target", "paired_target", "labelled_target"


@dataclass(frozen=True)
class LabelledRows:
    rows: Rows
    labels: Column


@dataclass(frozen=True)
class Side:
    """One domain's inputs, with the same columns in the same order. `prepare` is never "auto"."""

    paired: Rows
    unpaired: Rows | Moments | None = None
    labelled: LabelledRows | None = None
    prepare: Any = None
    chosen: bool = False  # "auto" or an assay's name gave the steps

    def own_rows(self) -> list[Rows]:
        """Return the rows that are not pairs."""
        given = self.labelled and self.labelled.rows, self.unpaired
        return [rows for rows in given if isinstance(rows, Rows)]


@dataclass(frozen=True)
class Inputs:
    source: Side
    target: Side
    labelled_target: LabelledRows | None = None

    def by_name(self) -> dict[str, Rows | Column | Moments | None]:
        """Stored sweeps are keyed by these names, so one that is added must be left out when absent."""
        labelled, given = self.source.labelled, self.labelled_target
        return {
            "the labelled rows": labelled.rows if labelled else None,
            "the labels": labelled.labels if labelled else None,
            "the source rows": self.source.unpaired,
            "the target rows": self.target.unpaired,
            "the paired source rows": self.source.paired,
            "the paired target rows": self.target.paired,
            **({"the labelled target rows": given.rows, "their labels": given.labels} if given else {}),
        }

    def streamed(self) -> list[Rows | Column]:
        return [data for data in self.by_name().values() if isinstance(data, Rows | Column)]

    def fingerprints(self) -> dict[str, str | None]:
        """Return a fingerprint of each input, under the name that errors give it."""
        marks = {
            name: fingerprint(data) if isinstance(data, Moments) else data.fingerprint() if data else None
            for name, data in self.by_name().items()
        }
        for name, side in (("the paired source rows", self.source), ("the paired target rows", self.target)):
            if side.chosen:
                marks[name] = fingerprint(marks[name], side.prepare)
        return marks


def paired_roles(paired: Any) -> dict[str, Any]:
    if not isinstance(paired, tuple | list) or len(paired) != 2:
        raise InputError("paired must be (paired_source, paired_target): the same rows seen in both spaces")
    return {"paired_source": paired[0], "paired_target": paired[1]}


def labelled_roles(
    X_source: Any, y: Any, X_target: Any, paired: Any, X_unlabeled: Any, source_model: Any = None
) -> dict[str, Any]:
    if source_model is not None:
        if y is not None:
            raise InputError("source_model takes the place of labelled source rows: give it or y, not both")
        if X_source is not None and X_unlabeled is not None:
            raise InputError("with source_model, X_source and X_unlabeled mean the same. Give one of them")
        X_source, X_unlabeled = None, X_unlabeled if X_source is None else X_source
    elif X_source is None:
        raise InputError("X_source is missing: give labelled source rows, or a fitted source_model")
    return paired_roles(paired) | {
        "labelled": X_source,
        "labels": y,
        "source": X_unlabeled,
        "target": X_target,
    }


def labelled_target_roles(labeled_target: Any) -> dict[str, Any]:
    """Rows alone will do if they have a label column."""
    if not isinstance(labeled_target, tuple | list):
        return {"labelled_target": labeled_target}
    if len(labeled_target) != 2:
        raise InputError("labeled_target must be (rows, labels): some target rows, and the label of each")
    return {"labelled_target": labeled_target[0], "labelled_target_labels": labeled_target[1]}


def open_inputs(
    data: Mapping[str, Any], names: Mapping[str, str], settings: FitSettings | BaselineSettings
) -> Inputs:
    """Check the settings, and open the inputs of a fit.

    `data` has "paired_source" and "paired_target", and any of "labelled", "labels", "source" (unlabelled),
    "target", "labelled_target" and its "labelled_target_labels". `names` gives the name that the user
    knows each by, where that differs.
    """
    settings.check()
    names = {role: names.get(role, role) for role in (*ARGUMENTS, *ROWS)}
    prepare = settings.map.source_prepare, settings.map.target_prepare
    found = {role: _opened(role, data.get(role), prepare["target" in role], names[role]) for role in ROWS}

    def labels_of(rows: Rows, role: str, if_missing: str) -> Column:
        if (given := rows.labels if data.get(role) is None else data[role]) is None:
            raise InputError(if_missing)
        return match_labels(rows, (open_values if settings.needs.values else open_column)(given, names[role]))

    _refuse_crossed_widths(found, names["paired_source"], names["paired_target"])
    paired = match_pairs(found["paired_source"], found["paired_target"])
    found["paired_source"], found["paired_target"] = paired
    as_given = getattr(settings, "source_model", None) is not None  # it was trained on such rows
    source, labelled = _side(found, "source", prepare[0], names["source"], as_given)
    if labelled is not None:
        missing = f"this estimator requires {names['labels']} to be passed, but the target y is None"
        source = _with_labels(source, labelled, labels_of(labelled, "labels", missing))
    target = _side(found, "target", prepare[1], names["target"], False)[0]
    if settings.needs.values:
        _refuse_too_few(source)
    if (rows := found["labelled_target"]) is None:
        return Inputs(source, target)
    steps, like = Preparation(parse_steps(target.prepare)), target.paired
    rows = steps.matched(rows, like.feature_names, like.n_columns, like.name)
    missing = f"{rows.name} has no labels: give {names['labelled_target_labels']}, or name a label column"
    labels = labels_of(rows, "labelled_target_labels", missing)
    if isinstance(labels, Values) and source.labelled and isinstance(own := source.labelled.labels, Values):
        labels = labels.matched(own.names, own.width, own.name)
    return Inputs(source, target, LabelledRows(*split_by_labels(rows, labels, "left out")[:2]))


def as_moments(data: Any) -> Moments | None:
    """Return `data` if it is moments, the stored moments if it is their path, and otherwise None."""
    data = data.data if isinstance(data, Input) else data
    if isinstance(data, str | os.PathLike) and os.fspath(data) and _may_hold_moments(data):
        keep_apart(absolute_url(data), replaceable=True)
        return archive.load(data, MOMENTS)[MOMENTS]
    return data if isinstance(data, Moments) else None


def _may_hold_moments(path: str | os.PathLike[str]) -> bool:
    try:
        return archive.header(path) is not None
    except OSError:
        return False  # opening it as rows gives the better message


def _opened(role: str, given: Any, spec: Any, name: str) -> Any:
    if given is None and not role.startswith("paired"):
        return None
    if (moments := as_moments(given)) is None:
        rows = open_for(spec, given, name)
        return without_null_vectors(rows) if role in ("source", "target") else rows
    if role not in ("source", "target"):
        raise InputError(f"{name} must be rows: moments do not say which row has which label or partner")
    if spec is not None and recipe_of(spec) != AUTO:
        raise InputError(f"{name} holds moments, which cannot be prepared. Give its rows")
    return moments


def _side(
    found: dict[str, Any], which: str, spec: Any, name: str, as_given: bool
) -> tuple[Side, Rows | None]:
    """Put one domain's columns in one order. The labelled rows come apart, to be given their labels."""
    labelled, unpaired = found["labelled"] if which == "source" else None, found[which]
    matched = {"labelled": labelled, "unpaired": unpaired, "paired": found[f"paired_{which}"]}
    rows = {role: data for role, data in matched.items() if isinstance(data, Rows)}
    if as_given or isinstance(unpaired, Moments):
        prepare, aligned = None, match_domain(*rows.values())
    else:
        prepare, aligned = choose_steps(spec, list(rows.values()), which == "source")
    matched.update(zip(rows, aligned, strict=True))
    if isinstance(unpaired, Moments):
        matched["unpaired"] = unpaired.matched(aligned[-1].feature_names, aligned[-1].n_columns, name)
    labelled = matched.pop("labelled")
    side = Side(**matched, prepare=prepare, chosen=prepare is not None and bool(recipe_of(spec)))
    own = [data for data in (labelled, side.unpaired) if data is not None] or [side.paired]
    if sum(data.n_rows if isinstance(data, Rows) else data.count for data in own) < 2:
        culprit = own[0].name if isinstance(own[0], Rows) else name
        raise InputError(f"{culprit} has 1 sample, and a covariance needs at least 2 rows")
    return side, labelled


def _with_labels(side: Side, rows: Rows, labels: Column) -> Side:
    """Rows whose label is missing join the unlabelled ones, unless only moments stand for those."""
    unpaired = side.unpaired
    use = "left out" if isinstance(unpaired, Moments) else "used as unlabelled rows"
    rows, labels, rest = split_by_labels(rows, labels, use)
    if rest and isinstance(unpaired, Rows):
        marks = tuple(step for step in unpaired.steps if step is already_transformed)
        unpaired = replace(join_rows(unpaired, rest), steps=marks)
    return replace(side, unpaired=unpaired or rest, labelled=LabelledRows(rows, labels))


def _refuse_too_few(source: Side) -> None:
    for rows in (source.paired, source.labelled and source.labelled.rows):
        if rows and rows.n_rows < MIN_REGRESSION_ROWS:
            raise InputError(
                f"{rows.name} has {rows.n_rows} sample(s), but a regression needs at least "
                f"{MIN_REGRESSION_ROWS} pairs and as many labelled rows. Give 10 or more of each"
            )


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
