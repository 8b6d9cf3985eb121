"""Decide whether the ids of two inputs say which rows belong together."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.io.readers.base import ranges, some, warn
from sft_dask.io.rows import Column, Rows, flat_values

_UNNAMED = ("index", "dim_0")
MAX_SCANS = 20
"""Ids that nobody named, and that have more rows each than this on average, name classes and not samples."""


def has_named_ids(data: Rows | Column) -> bool:
    return data.ids is not None and data.held_ids is None


def sample_groups(rows: Rows) -> np.ndarray | None:
    """Number the samples from 0, and return the number of each row. Rows that share an id are its scans.

    Returns None if no id repeats. Ids that the data holds unasked count too, unless they are row numbers.
    """
    if (column := rows.ids or rows.held_ids) is None:
        return None
    ids = _values(column)
    codes, distinct = pd.factorize(ids.where(ids != "") if ids.dtype.kind == "O" else ids)
    codes[codes < 0] = len(distinct) + np.arange(np.sum(codes < 0))  # a row with no id is a sample of its own
    n_samples = codes.max() + 1
    are_no_names = _are_row_numbers(rows, ids) or len(ids) > MAX_SCANS * n_samples
    return None if n_samples == len(ids) or (are_no_names and not has_named_ids(rows)) else codes


def comparable_ids(first: Rows | Column, second: Rows | Column) -> tuple[pd.Index, pd.Index] | None:
    """Return the ids by which to match two inputs, or None if their rows go by position.

    Ids that the user named always count. Those that the data merely holds may be row numbers, or may
    follow two schemes, so they count only where they plainly name the same things.
    """
    one, other = first.ids or first.held_ids, second.ids or second.held_ids
    if one is None or other is None:
        return None
    if has_named_ids(first) and has_named_ids(second):
        return _alike(_values(one, checked=True), _values(other, checked=True))
    if one.reader is other.reader:
        return None
    if one.reader.url and one.reader.url == other.reader.url and one.fingerprint() == other.fingerprint():
        return None  # the same array of the same file
    ours, theirs = _alike(_values(one), _values(other))
    if ours.equals(theirs):
        return None
    shared = ours.isin(theirs)
    is_same_size = len(ours) == len(theirs)
    are_same = shared.all() and theirs.isin(ours).all()
    if _are_row_numbers(first, ours) or _are_row_numbers(second, theirs):
        if not (are_same and is_same_size and ours.is_unique):
            return None
        both = f"{first.name} and {second.name} have the same index in another order"
        # As when labels are put in a fresh Series.
        if (_counts(ours) or _counts(theirs)) and isinstance(second, Column):
            raise InputError(
                f"{both}, and one may merely count its rows. To match by it, pass --id-column index (in "
                "Python, Input(data, id_column='index')). To match by position, drop it with to_numpy()"
            )
        warn(f"{both}, and go by it. To match by position, drop it")
        return ours, theirs
    mostly_shared = shared.mean() >= 0.5 and not _are_numbers(ours)
    overlap = shared.any() and not is_same_size and not (_counts(ours) and _counts(theirs))
    is_plain = are_same or mostly_shared or overlap
    if is_plain and all(len(ids) <= MAX_SCANS * ids.nunique() for ids in (ours, theirs)):
        return ours, theirs
    if is_same_size:
        at = int(np.argmax(ours != theirs))
        warn(
            f"{first.name} and {second.name} are matched by position, though they hold different ids: "
            f"in row {at}, {some([ours[at]])} and {some([theirs[at]])}"
        )
    return None


def warn_of_dropped_ids(data: Rows | Column) -> None:
    """A copy without the ids that its original holds would be matched by position, unnoticed."""
    if data.ids is None and (held := data.held_ids) and not _are_row_numbers(data, _first_values(held)):
        warn(f"{data.name} holds ids, which are left out. To keep them, pass --id-column {held.name}")


def with_text_ids(rows: Rows) -> Rows:
    """Use the ids that the data holds unasked, such as barcodes, unless they look like positions."""
    if rows.ids or not (held := rows.held_ids):
        return rows
    first = _first_values(held)
    are_text = all(isinstance(value, str) for value in first) and not _are_numbers(first)
    return replace(rows, ids=held) if are_text else rows


def _first_values(column: Column) -> pd.Index:
    return pd.Index(flat_values(column.reader.read(0, min(100, column.n_rows))), tupleize_cols=False)


def _values(column: Column, checked: bool = False) -> pd.Index:
    """Read ids exactly. Text becomes objects block by block, so that one long id pads no others."""
    blocks = []
    for span in ranges(column.reader):
        block = column.read(*span) if checked else flat_values(column.reader.read(*span))
        block = np.char.decode(block, "utf-8", "replace") if block.dtype.kind == "S" else block
        blocks.append(block.astype(object) if block.dtype.kind == "U" else block)
    ids = pd.Index(np.concatenate(blocks), tupleize_cols=False).infer_objects()
    is_whole = ids.dtype.kind == "f" and np.all((np.abs(ids) < 2**63) & (np.trunc(ids) == ids))
    return ids.astype(np.int64) if is_whole else ids


def _alike(ours: pd.Index, theirs: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Compare as text if one holds numbers where the other holds text, or pandas would round to compare."""
    if ours.inferred_type == theirs.inferred_type == "string" and not ours.isin(theirs).any():
        # Some tools drop the -1 with which Cell Ranger ends each barcode.
        for one, other, step in ((ours, theirs, 1), (theirs, ours, -1)):
            if one.str.endswith("-1").all() and (bare := one.str.removesuffix("-1")).isin(other).any():
                return (bare, other)[::step]  # type: ignore[return-value]
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if len(kinds) > 1 and kinds != {"i", "f"}:
        return ours.astype(str), theirs.astype(str)
    return ours, theirs


def _counts(ids: pd.Index) -> bool:
    return ids.dtype.kind == "i" and ids[0] in (0, 1) and bool(np.all(np.diff(ids) == 1))


def _are_numbers(ids: pd.Index) -> bool:
    return ids.dtype.kind != "O" or all(str(value).isdigit() for value in ids[:100])


def _are_row_numbers(data: Rows | Column, ids: pd.Index) -> bool:
    """An unnamed index of whole numbers names no sample: pandas gives one to every table."""
    is_unnamed = data.held_ids is not None and data.held_ids.name in _UNNAMED
    return is_unnamed and ids.dtype.kind in "iuO" and _are_numbers(ids)
