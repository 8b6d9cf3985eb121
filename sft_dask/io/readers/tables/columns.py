"""Decide which columns of a table are features, labels and ids."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from sft_dask.errors import InputError
from sft_dask.io.options import IfPresent
from sft_dask.io.readers.base import Opened, Request, given_names, some
from sft_dask.io.readers.tables.wavelengths import SPECTRAL_AXIS, wavelengths
from sft_dask.io.rows import Reader

_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
NAMES_AN_AXIS = re.compile(
    rf"{SPECTRAL_AXIS}|(frequency|band|channel|gene|feature|probe)s?([ _.(\[].*)?|m/?z|ppm|id|name", re.I
)
"""The header of the column that names the features, in a table with one sample in each column."""
_POSITION = re.compile(r"-?\d+")
_RANGE = re.compile(r"\s*(\d+\.?\d*)?\s*:\s*(\d+\.?\d*)?\s*")
_ROW_IDS = re.compile(r"_?id|sample([ _.-]?(id|name|no\.?|number|code))?", re.I)
_NOT_FEATURES = re.compile(r"(?i:index|labels?|class|row([ _]?(no|number))?|.*[ _.]id)|.*[a-z]I[Dd]")
_CENSORED = re.compile(r"[<>≤≥].*|(below |b)?(lod|loq|dl)|n\.?d\.?|not detected|traces?", re.I)


@dataclass(frozen=True)
class Roles:
    """Positions of columns."""

    names: Sequence[str]
    features: tuple[int, ...]
    label: int | None
    id: int | None
    batch: int | None
    held_id: int | None
    """The column that holds ids although nobody named it."""
    of_vectors: bool = False
    """The features are one column, with a vector in each cell."""
    left_out: tuple[str, ...] = ()
    """The columns that are not features although the user did not say so."""

    def beside(self) -> list[int]:
        """Return the columns that are read beside the features."""
        return [at for at in (self.label, self.id, self.held_id, self.batch) if at is not None]

    def title(self, place: int | None) -> str | None:
        name = "" if place is None else self.names[place]
        return None if not name or _INDEX.fullmatch(name) or name.isdecimal() else name


def assign_roles(
    names: Sequence[str],
    request: Request,
    index: Sequence[int] = (),
    aside: Collection[int] = (),
    vectors: Collection[int] = (),
) -> Roles:
    """Give each column its role. Those in `index` or `aside`, and pandas' unnamed ones, are not features.

    `vectors` are the columns that have a vector in each cell.
    """
    index = [*index, *(place for place, name in enumerate(names) if _INDEX.fullmatch(name))]
    options, is_turned = request.options, request.options.transpose and not request.want_labels
    if is_turned:
        index = [at for at, name in enumerate(names[:2]) if NAMES_AN_AXIS.fullmatch(name)][:1] + index
    label, id_, batch = (
        _find(names, index, option, getattr(options, option))
        for option in ("label_column", "id_column", "batch_column")
    )
    ignored = [_find(names, index, "ignore_columns", name) for name in options.ignore_columns]
    if id_ is None and options.id_column is not None and not request.want_labels:
        request.warn(f"it has no column {options.id_column!r}, so its rows have no ids")
    guessed = isinstance(options.label_column, IfPresent) and _POSITION.fullmatch(options.label_column)
    if guessed and label is not None and not request.want_labels:
        request.warn(f"column {options.label_column} is taken as labels here too, and is not a feature")
    if label is not None and label == id_:
        raise InputError(f"label_column and id_column are both {names[label]!r}")
    taken = {label, id_, batch, *index, *aside, *ignored}
    rest = [place for place in range(len(names)) if place not in taken]
    named = [] if is_turned else named_columns(names, request)
    id_like = [at for at, name in enumerate(names) if _ROW_IDS.fullmatch(name) and at not in named]
    id_like = [] if is_turned or (id_like == rest and label is None) else id_like
    held = sorted([*index, *id_like], key=lambda place: _rank_as_ids(names[place]))
    held_id = next((place for place in held if id_ is None and place not in (label, *ignored)), None)
    rest = sorted({*rest} & {*named} if named else {*rest} - {*id_like})
    roles = Roles(names, (), label, id_, batch, held_id)
    if request.want_labels:
        if label is None and len(rest) != 1:
            raise InputError(
                f"it has {len(rest)} columns ({some(names[place] for place in rest)}). Name the labels with "
                "--label-column, or the ids with --id-column (in Python, Input(data, label_column=...))"
                if rest
                else f"it has no column of labels, only {some(names)}"
            )
        return replace(roles, label=rest[0] if label is None else label, batch=None)
    if not rest and names:
        raise InputError(f"it has no column of features, only {some(names)}")
    features = rest if named or is_turned else _plain_features(names, rest, vectors)
    if len(features) > 1 and (several := [names[at] for at in features if at in vectors]):
        raise InputError(
            f"it has vectors in {some(several)}, and one column must be named: end the path with "
            f":{several[0]} (in Python, Input(data, columns={several[0]!r}))"
        )
    if left_out := [names[at] for at in sorted({*rest} - {*features})]:
        request.warn(
            f"left out of the features: {some(left_out)}. To choose the features, pass --columns "
            "(in Python, Input(data, columns=...))"
        )
    left_out += [] if named else [names[at] for at in id_like]
    of_vectors = bool(features) and features[0] in vectors
    return replace(roles, features=tuple(features), of_vectors=of_vectors, left_out=tuple(left_out))


def _rank_as_ids(name: str) -> int:
    """A sample's name comes before the number of a scan, and that before an unnamed index."""
    return 2 if not name or _INDEX.fullmatch(name) else int(not name.lower().startswith("sample"))


def _plain_features(names: Sequence[str], places: list[int], vectors: Collection[int]) -> list[int]:
    """Vectors, or wavelengths if they are most of the columns, or else all but ids and labels."""
    bands = wavelengths(names)
    spectrum = [at for at in places if at in bands]
    return (
        [at for at in places if at in vectors]
        or (spectrum if 2 * len(spectrum) > len(places) else [])
        or [at for at in places if not _NOT_FEATURES.fullmatch(names[at])]
        or places
    )


def named_columns(names: Sequence[str], request: Request) -> list[int]:
    """Return the places that `columns` selects, in the table's order. Empty if it does not apply."""
    wanted = request.options.columns
    if wanted is None or (request.want_labels and isinstance(wanted, IfPresent)):
        return []
    places = {name: at for at, name in enumerate(names)}
    items = ([wanted] if wanted in places else wanted.split(",")) if isinstance(wanted, str) else wanted
    bands, chosen = wavelengths(names), set()
    for item in map(str, items):
        if item in places:
            found = {places[item]}
        elif ends := _RANGE.fullmatch(item) or _RANGE.fullmatch(f"{item}:{item}"):
            low, high = sorted((float(ends[1] or 0), float(ends[2] or "inf")))
            found = {at for at, band in bands.items() if low <= band <= high}
        else:
            first, last = (
                _find(names, (), "columns", IfPresent(end.strip())) for end in (item.split(":") * 2)[:2]
            )
            found = set() if first is None or last is None else set(range(first, last + 1))
        if not found and not isinstance(wanted, IfPresent):
            raise InputError(f"it has no column {item!r}. It has {some(names)}")
        chosen |= found
    if not chosen:
        request.warn(f"it has none of the columns {wanted!r}, so they are not applied to it")
    return sorted(chosen)


def kept_columns(names: Sequence[str], request: Request) -> list[int]:
    """Apply `columns` and `ignore_columns` to the named features of an array."""
    ignored = {_find(names, (), "ignore_columns", name) for name in request.options.ignore_columns}
    return [at for at in named_columns(names, request) or range(len(names)) if at not in ignored]


def with_member(request: Request, member: str) -> Request:
    """The name after a table's path is that of its labels, or else of its features."""
    option = "label_column" if request.want_labels else "columns"
    return request.with_options(**{option: member}) if member else request


def open_table(
    roles: Roles, request: Request, column: Callable[[int], Reader], features: Callable[[], Reader]
) -> Opened:
    """Assemble a table of any format, given the readers of one column and of the features."""
    places = roles.label, roles.id, roles.held_id, roles.batch
    labels, ids, held, batches = (None if at is None else column(at) for at in places)
    names = None if roles.of_vectors else given_names(roles.names[at] for at in roles.features)
    if request.options.transpose and not request.want_labels:
        if labels is not None:
            raise InputError("its samples are its columns, so no column can hold labels. Give them apart")
        return Opened(features(), names, held_ids=ids or held, is_table=True)
    reader, labels = (labels, None) if request.want_labels and labels else (features(), labels)
    if roles.of_vectors and 0 in reader.shape:
        raise InputError(f"every vector of {roles.names[roles.features[0]]!r} is null or empty")
    reader.of_vectors = roles.of_vectors
    return Opened(
        reader,
        names,
        labels,
        ids,
        held,
        roles.title(roles.held_id) or "index",
        label_name=roles.title(roles.label),
        batches=batches,
        left_out=roles.left_out,
        is_table=True,
    )


def is_censored(cell: str) -> bool:
    """Say whether a cell reports a limit of detection in place of a value, as <LOD does."""
    return bool(_CENSORED.fullmatch(cell.strip()))


CENSORED = "is not a number but a limit. Empty the cell to leave it out, or write one, such as half the limit"


def not_numbers(column: str, detail: str, cell: str = "") -> InputError:
    if is_censored(cell):
        return InputError(f"column {column!r} is not numeric: {detail}, which {CENSORED}")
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
    if _POSITION.fullmatch(str(wanted)):
        # An index is stored after the columns, and is not the last of them.
        places = [place for place in range(len(names)) if int(wanted) >= 0 or place not in index]
        if -len(places) <= int(wanted) < len(places):
            return places[int(wanted)]
    if not isinstance(wanted, IfPresent):
        raise InputError(f"{option} is {wanted!r}, but the columns are {some(names)}")
    return None
