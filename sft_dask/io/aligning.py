"""Line inputs up with each other: features by name, and pairs and labels by id."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sft_dask.errors import DataWarning, InputError
from sft_dask.io.ids import comparable_ids, has_named_ids
from sft_dask.io.readers.base import some
from sft_dask.io.readers.taken import take_column, take_rows
from sft_dask.io.readers.text.svmlight import Indexed
from sft_dask.io.rows import Column, Rows
from sft_dask.numerics.row_blocks import Block


@dataclass(frozen=True, eq=False)
class _Reorder:
    order: np.ndarray

    def __call__(self, block: Block) -> Block:
        return block[:, self.order]


def match_features(rows: Rows, feature_names: Sequence[str] | None, width: int, against: str) -> Rows:
    """Return `rows` with the columns of `against`: by name if both have names, else by position."""
    if isinstance(rows.reader, Indexed) and not rows.steps and rows.n_columns != width:
        rows = _resized(rows, rows.reader, width, against)
    if feature_names is not None and rows.feature_names is not None:
        wanted, have = tuple(map(str, feature_names)), rows.feature_names
        if have == wanted:
            return rows
        ours, theirs = spelt_as_numbers(have), spelt_as_numbers(wanted)
        if (ours is None) != (theirs is None) and len(have) == width and set(have).isdisjoint(wanted):
            _warn(f"{rows.name} and {against} are matched by position: only one numbers its features")
            return replace(rows, feature_names=wanted)
        names = (ours, theirs) if ours and theirs and set(have) != set(wanted) else (have, wanted)
        if names[0] == names[1]:
            return replace(rows, feature_names=wanted)
        return rows.then(_Reorder(_order_by_name(*names, rows.name, against)), width, wanted)
    given = rows.feature_names or feature_names
    if given and given[0].isdigit() and set(given) == set(map(str, range(width))):
        _warn(
            f"{rows.name} and {against} are matched by position, though one has numbered columns out of order"
        )
    if rows.n_columns != width:
        raise InputError(
            f"{rows.name} has {rows.n_columns} features, but {against} is expecting {width} features as input"
        )
    return rows


def match_domain(*inputs: Rows) -> list[Rows]:
    """Give all inputs of one domain the same columns: those of the first that has names."""
    indexed = [rows.reader for rows in inputs if isinstance(rows.reader, Indexed)]
    if indexed and (len(indexed) == len(inputs) or any(reader.sure for reader in indexed)):
        # svmlight files of one domain count their features in the same way.
        base = next((reader.base for reader in indexed if reader.sure), 1)
        inputs = tuple(
            replace(rows, reader=Indexed(rows.reader.parts[0], base, sure=True))
            if isinstance(rows.reader, Indexed) and not rows.reader.sure
            else rows
            for rows in inputs
        )
    fixed = [rows for rows in inputs if not isinstance(rows.reader, Indexed)]
    named = [rows for rows in fixed if rows.feature_names is not None]
    model = (named or fixed or [max(inputs, key=lambda rows: rows.n_columns)])[0]
    return [match_features(rows, model.feature_names, model.n_columns, model.name) for rows in inputs]


def match_pairs(source: Rows, target: Rows) -> tuple[Rows, Rows]:
    """Return both so that row i is the same object in each: by id if both have ids, else by position."""
    if (ids := comparable_ids(source, target)) is None:
        if source.n_rows != target.n_rows:
            raise InputError(
                f"{source.name} has {source.n_rows} rows, but {target.name} has {target.n_rows}. "
                "Row i of each must describe the same object, unless both have ids"
            )
        for having, other in ((source, target), (target, source)):
            if has_named_ids(having) and not other.ids:
                _warn(f"only {having.name} has ids, so the pairs are matched by position")
        return source, target
    ours, theirs = ids
    if ours.equals(theirs):
        return source, target
    _check_unique(ours, source.name)
    _check_unique(theirs, target.name)
    places = theirs.get_indexer(ours)
    found = places >= 0
    if not found.any():
        raise InputError(
            f"{source.name} and {target.name} have no id in common: "
            f"one has {some(ours[:3])} and the other {some(theirs[:3])}"
        )
    for rows, ids, others in ((source, ours, theirs), (target, theirs, ours)):
        if found.sum() < len(ids):
            alone = ids[~ids.isin(others)]
            _warn(f"{len(alone)} rows of {rows.name} have no partner and are left out, as {some(alone[:3])}")
    if not found.all():
        source = take_rows(source, np.flatnonzero(found), f"{source.name} (less its unpaired rows)")
    return source, take_rows(target, places[found], f"{target.name} (in the order of the pairs)")


def match_labels(rows: Rows, column: Column) -> Column:
    """Return the label of each of `rows`: by id if both have ids, else by position."""
    if (ids := comparable_ids(rows, column)) is not None:
        ours, theirs = ids
        if ours.equals(theirs):
            return column
        _check_unique(theirs, column.name)
        places = theirs.get_indexer(ours)
        if len(absent := ours[places < 0]):
            raise InputError(
                f"{column.name} has no label for {len(absent)} ids of {rows.name}, such as {some(absent[:3])}"
            )
        return take_column(column, places, f"{column.name} (in the order of {rows.name})")
    if column.n_rows == rows.n_rows + 1 and column.reader.may_have_header:
        _warn(
            f"{column.name} has one row too many, so its first line, 0, is taken as the header pandas writes"
        )
        return take_column(column, np.arange(1, column.n_rows))
    if column.n_rows != rows.n_rows:
        near = abs(column.n_rows - rows.n_rows) == 1 and column.reader.origin
        raise InputError(
            f"{rows.name} has {rows.n_rows} rows, but {column.name} has {column.n_rows}"
            + (". If a text file's first line was misjudged, pass --header or --no-header" if near else "")
        )
    if has_named_ids(column) and not rows.ids:
        _warn(f"{rows.name} has no ids, so {column.name} is matched to it by position")
    return column


def spelt_as_numbers(names: tuple[str, ...]) -> tuple[str, ...] | None:
    """Spell wavelengths in one way, so that 1100 is 1100.0, and single precision is as good as double."""
    try:
        values = [float(name.replace(",", ".")) for name in names]
    except ValueError:
        return None
    return tuple(f"{value:.0f}" if value.is_integer() else f"{value:.6g}" for value in values)


def _order_by_name(have: tuple[str, ...], wanted: tuple[str, ...], name: str, against: str) -> np.ndarray:
    places, known = {feature: place for place, feature in enumerate(have)}, set(wanted)
    missing = [feature for feature in wanted if feature not in places]
    extra = [feature for feature in have if feature not in known]
    if missing or extra:
        problems = [f"it lacks {some(missing)}"] * bool(missing) + [f"it adds {some(extra)}"] * bool(extra)
        remedy = (
            ". If those are not features, name them with --id-column, --label-column or --ignore-columns "
            "(in Python, Input(data, id_column=...) and so on)"
        ) * (not missing or not extra)
        raise InputError(
            f"the features of {name} are not those of {against}: {', and '.join(problems)}{remedy}"
        )
    for names, owner in ((have, name), (wanted, against)):
        if len(repeated := pd.Index(names)[pd.Index(names).duplicated()]):
            raise InputError(
                f"{owner} repeats the feature {repeated[0]!r}, so columns cannot be matched by name"
            )
    return np.array([places[feature] for feature in wanted])


def _resized(rows: Rows, reader: Indexed, width: int, against: str) -> Rows:
    """Fit an svmlight file, which ends at the last feature that it happens to use, to a known width."""
    if not reader.sure and rows.n_columns < width:
        raise InputError(
            f"{rows.name} uses neither index 0 nor index {width}, so it is unclear where its indices start. "
            "Pass --index-base 0 or 1 (in Python, Input(data, index_base=...))"
        )
    if rows.n_columns > width:
        raise InputError(f"{rows.name} uses {rows.n_columns} features, but {against} has only {width}")
    return replace(rows, reader=Indexed(reader.parts[0], reader.base, sure=True, width=width))


def _check_unique(ids: pd.Index, name: str) -> None:
    if not ids.is_unique:
        raise InputError(
            f"{name} repeats the id {some(ids[ids.duplicated()][:1])}, so rows cannot be matched"
        )


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
