"""Decide which columns of a table are features, labels and ids."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sft_dask.errors import InputError
from sft_dask.storage.options import IfPresent
from sft_dask.storage.readers.base import Opened, Request, some
from sft_dask.storage.readers.trees import given_names
from sft_dask.storage.rows import Reader

_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_POSITION = re.compile(r"-?\d+")
_NOT_FEATURES = ("id", "index", "label", "labels", "class")


@dataclass(frozen=True)
class Roles:
    """Positions of columns."""

    features: tuple[int, ...]
    feature_names: tuple[str, ...] | None
    label: int | None
    id: int | None


def assign_roles(names: Sequence[str], request: Request, index: Sequence[int] = ()) -> Roles:
    """Give each column its role. Those in `index`, and pandas' unnamed ones, have none unless asked for."""
    index = [*index, *(place for place, name in enumerate(names) if _INDEX.fullmatch(name))]
    options = request.options
    label = _find(names, index, "label_column", options.label_column)
    id_ = _find(names, index, "id_column", options.id_column)
    ignored = [_find(names, index, "ignore_columns", name) for name in options.ignore_columns]
    if id_ is None and options.id_column is not None and not request.want_labels:
        request.warn(f"it has no column {options.id_column!r}, so its rows have no ids")
    guessed = isinstance(options.label_column, IfPresent) and _POSITION.fullmatch(options.label_column)
    if guessed and label is not None and not request.want_labels:
        request.warn(f"column {options.label_column} is taken as labels here too, and is not a feature")
    if label is not None and label == id_:
        raise InputError(f"label_column and id_column are both {names[label]!r}")
    rest = tuple(place for place in range(len(names)) if place not in (label, id_, *index, *ignored))
    if request.want_labels:
        if label is None and not rest:
            raise InputError(f"it has no column of labels, only {some(names)}")
        if label is None and len(rest) > 1:
            raise InputError(
                f"it has {len(rest)} columns ({some(names[place] for place in rest)}). Name the labels with "
                "--label-column, or the ids with --id-column (in Python, Input(data, label_column=...))"
            )
        return Roles((), None, rest[0] if label is None else label, id_)
    if not rest and names:
        raise InputError(f"it has no column of features, only {some(names)}")
    return Roles(rest, given_names([names[place] for place in rest]), label, id_)


def open_table(
    roles: Roles, request: Request, column: Callable[[int], Reader], features: Callable[[], Reader]
) -> Opened:
    """Assemble a table of any format, given the readers of one column and of the features."""
    labels, ids = (None if place is None else column(place) for place in (roles.label, roles.id))
    if request.want_labels and labels is not None:
        return Opened(labels, ids=ids)
    odd = [name for name in roles.feature_names or () if name.lower() in _NOT_FEATURES]
    if odd and len(roles.features) > 1:
        request.warn(
            f"{some(odd)} is used as a feature. If it holds ids or labels, name it with --id-column or "
            "--label-column (in Python, Input(data, id_column=..., label_column=...))"
        )
    return Opened(features(), roles.feature_names, labels, ids)


def not_numbers(column: str, detail: str) -> InputError:
    return InputError(
        f"column {column!r} is not numeric: {detail}. If it is not a feature, name it with --label-column, "
        "--id-column or --ignore-columns (in Python, Input(data, label_column=...) and so on)"
    )


def _find(names: Sequence[str], index: Sequence[int], option: str, wanted: str | int | None) -> int | None:
    if wanted is None:
        return None
    if isinstance(wanted, str):
        for spelling in (str, lambda name: name.strip().casefold()):
            places = [place for place, name in enumerate(names) if spelling(name) == spelling(wanted)]
            if len(places) > 1:
                raise InputError(f"{option} is {wanted!r}, but {len(places)} columns have that name")
            if places:
                return places[0]
        if wanted == "index" and index:
            return index[0]
    if _POSITION.fullmatch(str(wanted)) and -len(names) <= int(wanted) < len(names):
        return int(wanted) % len(names)
    if not isinstance(wanted, IfPresent):
        raise InputError(f"{option} is {wanted!r}, but the columns are {some(names)}")
    return None
