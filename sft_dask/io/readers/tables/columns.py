"""Decide which columns of a table are features, labels and ids."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from sft_dask.errors import InputError
from sft_dask.io.options import IfPresent
from sft_dask.io.readers.base import Opened, Request, given_names, some
from sft_dask.io.rows import Reader

_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
NAMES_AN_AXIS = re.compile(
    r"(wave ?(length|number)|raman ?shift|frequency|band|channel|gene|feature|probe)s?([ _.(\[].*)?"
    r"|nm|cm-1|m/?z|ppm|id|name",
    re.IGNORECASE,
)
"""The header of the column that names the features, in a table with one sample in each column."""
_POSITION = re.compile(r"-?\d+")
_NOT_FEATURES = ("id", "index", "label", "labels", "class")


@dataclass(frozen=True)
class Roles:
    """Positions of columns."""

    features: tuple[int, ...]
    feature_names: tuple[str, ...] | None
    label: int | None
    id: int | None
    held_id: int | None
    """The column that holds ids although nobody named it."""
    held_name: str


def assign_roles(
    names: Sequence[str], request: Request, index: Sequence[int] = (), aside: Collection[int] = ()
) -> Roles:
    """Give each column its role. Those in `index` or `aside`, and pandas' unnamed ones, are not features."""
    index = [*index, *(place for place, name in enumerate(names) if _INDEX.fullmatch(name))]
    options = request.options
    if options.transpose and not request.want_labels and names and NAMES_AN_AXIS.fullmatch(names[0]):
        index.insert(0, 0)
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
    taken = {label, id_, *index, *aside, *ignored}
    rest = tuple(place for place in range(len(names)) if place not in taken)
    spare = range(len(names)) if request.want_labels and label is not None else aside
    held = [*index, *(place for place in spare if names[place].lower() == "id")]
    held.sort(key=lambda place: not names[place] or bool(_INDEX.fullmatch(names[place])))  # named ones first
    held_id = next((place for place in held if id_ is None and place not in (label, *ignored)), None)
    held_name = "" if held_id is None or _INDEX.fullmatch(names[held_id]) else names[held_id]
    if request.want_labels:
        if label is None and not rest:
            raise InputError(f"it has no column of labels, only {some(names)}")
        if label is None and len(rest) > 1:
            raise InputError(
                f"it has {len(rest)} columns ({some(names[place] for place in rest)}). Name the labels with "
                "--label-column, or the ids with --id-column (in Python, Input(data, label_column=...))"
            )
        return Roles((), None, rest[0] if label is None else label, id_, held_id, held_name or "index")
    if not rest and names:
        raise InputError(f"it has no column of features, only {some(names)}")
    return Roles(
        rest, given_names([names[place] for place in rest]), label, id_, held_id, held_name or "index"
    )


def open_table(
    roles: Roles, request: Request, column: Callable[[int], Reader], features: Callable[[], Reader]
) -> Opened:
    """Assemble a table of any format, given the readers of one column and of the features."""
    labels, ids, held = (None if at is None else column(at) for at in (roles.label, roles.id, roles.held_id))
    if request.want_labels and labels is not None:
        return Opened(labels, ids=ids, held_ids=held, held_name=roles.held_name)
    if request.options.transpose:
        if labels is not None:
            raise InputError("its samples are its columns, so no column can hold labels. Give them apart")
        return Opened(features(), roles.feature_names, held_ids=ids or held)
    odd = [name for name in roles.feature_names or () if name.lower() in _NOT_FEATURES]
    if odd and len(roles.features) > 1:
        request.warn(
            f"{some(odd)} is used as a feature. If it holds ids or labels, name it with --id-column or "
            "--label-column (in Python, Input(data, id_column=..., label_column=...))"
        )
    return Opened(features(), roles.feature_names, labels, ids, held, roles.held_name)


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
