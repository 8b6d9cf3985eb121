"""What labels mean beyond their values: which are missing, and which look like slips."""

import re
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.io.readers.base import Derived, blocks_of, some, warn
from sft_dask.io.readers.taken import take_column, take_rows
from sft_dask.io.rows import Column, Reader, Rows, flat_values, is_missing
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.numerics.row_blocks import dense

_MARKS = ("NA", "na", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "NULL", "null", "?")
"""How text spells a missing label. "Na" and "None" are classes."""
_BLANK_LETTERS = "\u034f\u115f\u1160\u2800\u3164\uffa0\ufe0e\ufe0f"


class _Gaps(Derived):
    """Labels of which those under a mask are missing."""

    def __init__(self, labels: Reader, mask: np.ndarray) -> None:
        super().__init__(labels, settings=fingerprint(mask))
        self.mask, self.nullable, self.url = mask, True, None
        self.may_have_header = labels.may_have_header

    def read(self, start: int, stop: int) -> Any:
        values = np.asarray(dense(self.parts[0].read(start, stop)))
        gap = np.nan if values.dtype.kind == "f" else np.array(None)
        return np.where(self.mask[start:stop], gap, values.T).T


def with_gaps_at(labels: Column, mask: np.ndarray) -> Column:
    return replace(labels, reader=_Gaps(labels.reader, mask)) if mask.any() else labels


def with_marks_missing(labels: Column) -> Column:
    """Make the labels missing that mark unlabelled rows, as -1 and NA do."""
    reader, marks = labels.reader, labels.missing_marks
    if marks == () or reader.shape[1:] not in ((), (1,)) or (marks is None and reader.dtype.kind in "bu"):
        return labels
    distinct = {value for block in blocks_of(reader) for value in pd.unique(flat_values(block))}
    spelt = {value: _spelling(value) for value in distinct if not pd.isna(value)}
    marks = marks or _usual_marks({*spelt.values()} - {""}, labels.name)
    if not (marked := [value for value, text in spelt.items() if text in marks]):
        return labels
    mask = np.concatenate([pd.Series(flat_values(block)).isin(marked) for block in blocks_of(reader)])
    return replace(with_gaps_at(labels, mask), missing_marks=())


def _spelling(value: Any) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).removesuffix(".0")


def _usual_marks(found: set[str], name: str) -> tuple[str, ...]:
    """-1 is a mark where it is the only negative one among three classes or more, as in scikit-learn."""
    classes = found - {*_MARKS}
    has_minus_one = len(classes) > 2 and [label for label in classes if label.startswith("-")] == ["-1"]
    are_regions = len(classes) > 1 and all(re.fullmatch("[A-Z]{2}", label) for label in classes)
    if classes == {"-1", "0", "1"} or ("NA" in found and are_regions):
        doubt = "NA" if are_regions else "-1"
        raise InputError(
            f"{name} has the labels {some(sorted(found))}, so {doubt} may be a class or may mark unlabelled "
            f"rows. Pass --missing-labels none for a class, or --missing-labels={doubt} for a mark (in "
            f"Python, Input(labels, missing_labels=()) or Input(labels, missing_labels={doubt!r}))"
        )
    return (*_MARKS, "-1") if has_minus_one else _MARKS


def missing_labels(labels: Column) -> np.ndarray | None:
    """Return a mask of the rows with no label, or None if every row has one."""
    reader = labels.reader
    if reader.dtype.kind in "biu" and not reader.nullable:
        return None
    gaps = (is_missing(flat_values(dense(block))).reshape(block.shape[0], -1) for block in blocks_of(reader))
    # A row of several values has no label only if it lacks them all.
    missing = np.concatenate([block.all(axis=1) for block in gaps])
    if missing.all():
        raise InputError(f"{labels.name} has no labels: every value is missing (NaN, None or empty)")
    return missing if missing.any() else None


def split_by_labels(rows: Rows, labels: Column, use: str) -> tuple[Rows, Column, Rows | None]:
    """Return the rows that have a label, their labels, and the others. `use` says what becomes of those."""
    if (missing := missing_labels(labels)) is None:
        return rows, labels, None
    warn(
        f"{labels.name} has no label for {missing.sum():,} of its {len(missing):,} rows, "
        f"the first being row {missing.argmax()}. They are {use}"
    )
    rest = take_rows(replace(rows, labels=None), missing, f"{rows.name} (its unlabelled rows)")
    return take_rows(rows, ~missing, f"{rows.name} (its labelled rows)"), take_column(labels, ~missing), rest


def read_with_gaps(labels: Column, missing: np.ndarray | None, start: int, stop: int) -> np.ndarray:
    """Read labels of which some may be `missing`. Those become empty text or NaN."""
    if missing is None:
        return labels.read(start, stop)
    gaps, first = missing[start:stop], int(missing.argmin())
    known = labels.finish(flat_values(labels.reader.read(start, stop))[~gaps], start)
    is_text = (known if len(known) else labels.read(first, first + 1)).dtype.kind == "U"
    values = np.full(len(gaps), "" if is_text else np.nan, object)
    values[~gaps] = known
    return values.astype(str if is_text else np.float64)


def warn_of_odd_classes(classes: np.ndarray, name: str) -> None:
    if classes.dtype.kind != "U":
        return
    seen: dict[str, str] = {}
    for label in classes.tolist():
        if (twin := seen.setdefault(as_seen(label), label)) != label:
            warn(
                f"{name} has the classes {twin!a} and {label!a}, "
                "which differ only in case or spaces, or in invisible characters"
            )
            return


def warn_of_measured_classes(classes: np.ndarray, counts: np.ndarray, name: str) -> None:
    """Codes of classes run without gaps, or have many rows each. Rounded measurements do neither."""
    if classes.dtype.kind not in "iuf" or len(classes) < 10:
        return
    if np.mean(counts == 1) >= 0.25 and float(classes[-1]) - float(classes[0]) >= 1.2 * len(classes):
        warn(
            f"{name} holds whole numbers, which are taken for {len(classes):,} classes in {counts.sum():,} "
            "rows. If they are measured values, pass --task regression (in Python, use TransferRegressor)"
        )


def as_seen(label: str) -> str:
    """Spell labels that a reader would take for one in one way."""
    letters = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    shown = (letter for letter in letters if unicodedata.category(letter) not in ("Cc", "Cf"))
    return " ".join("".join(letter for letter in shown if letter not in _BLANK_LETTERS).split())
