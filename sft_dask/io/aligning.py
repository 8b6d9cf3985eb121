"""Line inputs up with each other: features by name, and pairs and labels by id."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.io.ids import comparable_ids, has_named_ids
from sft_dask.io.labels import with_gaps_at, with_marks_missing
from sft_dask.io.readers.base import blocks_of, some, warn
from sft_dask.io.readers.tables.wavelengths import wavelengths
from sft_dask.io.readers.taken import take_column, take_rows
from sft_dask.io.readers.text.svmlight import Indexed
from sft_dask.io.rows import Column, Rows
from sft_dask.numerics.row_blocks import Block, dense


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
        if rows.reopen and not rows.steps and (again := rows.reopen(wanted)):
            rows = replace(rows, reader=again.reader, feature_names=again.feature_names, reopen=None)
            return match_features(rows, wanted, width, against)
        ours, theirs = spelt_as_numbers(have), spelt_as_numbers(wanted)
        if (ours is None) != (theirs is None) and len(have) == width and set(have).isdisjoint(wanted):
            warn(f"{rows.name} and {against} are matched by position: only one numbers its features")
            return replace(rows, feature_names=wanted)
        names = (ours, theirs) if ours and theirs and set(have) != set(wanted) else (have, wanted)
        if names[0] == names[1]:
            return replace(rows, feature_names=wanted)
        return rows.then(_Reorder(_order_by_name(*names, rows.name, against)), width, wanted)
    given = rows.feature_names or feature_names
    if given and given[0].isdigit() and set(given) == set(map(str, range(width))):
        warn(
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
    """Return both so that row i is the same object in each: by id if both have ids, else by position.

    Rows that share an id are scans of one sample. Each scan of the side that has more meets a scan of the
    other in turn. A pair that lacks a vector is left out, unless that side allows missing values.
    """
    source, target = _pair_up(source, target)
    whole = _has_vector(source) & _has_vector(target)
    return _with_vectors(source, whole), _with_vectors(target, whole)


def without_null_vectors(rows: Rows) -> Rows:
    """Leave out the rows of a half-filled column that have no vector yet. This costs a pass if any may."""
    return _with_vectors(rows, _has_vector(rows))


def _has_vector(rows: Rows) -> np.ndarray:
    if rows.allow_missing or not rows.reader.has_null_rows:
        return np.ones(1, bool)
    return np.concatenate([~np.isnan(block).all(axis=1) for block in blocks_of(rows.reader)])


def _with_vectors(rows: Rows, whole: np.ndarray) -> Rows:
    if whole.all():
        return rows
    if not whole.any():
        raise InputError(f"{rows.name} has no row left once those with a null vector are left out")
    kept = take_rows(rows, whole, f"{rows.name} (less the rows with a null vector)")
    kept.reader.has_null_rows = False
    return kept


def _pair_up(source: Rows, target: Rows) -> tuple[Rows, Rows]:
    if (ids := comparable_ids(source, target)) is None:
        if source.n_rows != target.n_rows:
            raise InputError(
                f"{source.name} has {source.n_rows} rows, but {target.name} has {target.n_rows}. "
                "Row i of each must describe the same object, unless both have ids"
            )
        for having, other in ((source, target), (target, source)):
            if has_named_ids(having) and not other.ids:
                warn(f"only {having.name} has ids, so the pairs are matched by position")
        return source, target
    ours, theirs = ids
    if ours.equals(theirs):
        return source, target
    partners, back = _partners(source, target, ours, theirs), _partners(target, source, theirs, ours)
    for rows, alone in ((source, ours[partners < 0]), (target, theirs[back < 0])):
        if len(alone):
            warn(f"{len(alone)} rows of {rows.name} have no partner and are left out, as {some(alone[:3])}")
    spare = np.setdiff1d(np.flatnonzero(back >= 0), partners)  # the target's scans beyond the source's
    first, second = np.r_[np.flatnonzero(partners >= 0), back[spare]], np.r_[partners[partners >= 0], spare]
    order = np.argsort(first, kind="stable")
    if len(spare) or len(first) < len(ours):
        source = take_rows(source, first[order], f"{source.name} (its paired rows)")
    return source, take_rows(target, second[order], f"{target.name} (in the order of the pairs)")


def _partners(one: Rows, other: Rows | Column, ours: pd.Index, theirs: pd.Index) -> np.ndarray:
    """Return, for each of our rows, one of theirs with its id, or -1. Those with one id are taken in turn."""
    their_codes, distinct = theirs.factorize(use_na_sentinel=False)
    codes = distinct.get_indexer(ours)
    if (codes < 0).all():
        raise InputError(
            f"{one.name} and {other.name} have no id in common: "
            f"one has {some(ours[:3])} and the other {some(theirs[:3])}"
        )
    counts, turns = np.bincount(their_codes), pd.Series(codes).groupby(codes).cumcount().to_numpy()
    places = (np.cumsum(counts) - counts)[codes] + turns % counts[codes]
    return np.where(codes < 0, -1, np.argsort(their_codes, kind="stable")[places])


def match_labels(rows: Rows, column: Column) -> Column:
    """Return the label of each of `rows`: by id if both have ids, else by position.

    A label goes to every scan of its sample. It is missing if `column` lacks the id, or marks it so.
    """
    ids = comparable_ids(rows, column)
    column = with_marks_missing(column)
    if ids is not None:
        ours, theirs = ids
        if ours.equals(theirs):
            return column
        places = _partners(rows, column, ours, theirs)
        _refuse_rival_labels(column, ours, theirs)
        taken = take_column(column, places.clip(0), f"{column.name} (in the order of {rows.name})")
        return with_gaps_at(replace(taken, ids=rows.ids, held_ids=rows.held_ids), places < 0)
    if column.n_rows == rows.n_rows + 1 and column.reader.may_have_header:
        warn(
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
        warn(f"{rows.name} has no ids, so {column.name} is matched to it by position")
    return column


def _refuse_rival_labels(column: Column, ours: pd.Index, theirs: pd.Index) -> None:
    """Labels may repeat an id if they agree, or if there is one for each scan."""
    if theirs.is_unique:
        return
    n_labels, n_scans = (ids.value_counts().reindex(theirs).to_numpy() for ids in (theirs, ours))
    labels = pd.DataFrame(dense(column.reader.read(0, column.n_rows)))
    variants = labels.groupby(theirs.factorize()[0]).transform("nunique", dropna=False).max(axis=1).to_numpy()
    if len(rivals := theirs[(variants > 1) & (n_scans > 0) & (n_scans != n_labels)]):
        raise InputError(
            f"{column.name} repeats the id {some(rivals[:1])} with different labels. Keep one row for each "
            "sample, such as the mean of its analyses"
        )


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
    if extra and not missing and len(wavelengths(have)) == len(have):
        # A model of a range of wavelengths takes it from whole spectra, but not from a finer grid.
        order = np.array([places[feature] for feature in wanted])
        extra = [] if np.mean(np.abs(np.diff(order, prepend=order[0])) == 1) > 0.5 else extra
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
        if repeated := [feature for feature, count in Counter(names).items() if count > 1]:
            raise InputError(f"{owner} repeats the feature {repeated[0]!r}, so it cannot be matched by name")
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
