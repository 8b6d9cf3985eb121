"""What labels mean beyond their values: which are missing, and which look like slips."""

from __future__ import annotations

import unicodedata
import warnings
from dataclasses import replace

import numpy as np

from sft_dask.errors import DataWarning, InputError
from sft_dask.io.readers.base import ranges
from sft_dask.io.readers.taken import take_column, take_rows
from sft_dask.io.rows import Column, Rows, flat_values, is_missing
from sft_dask.numerics.row_blocks import dense

_SPELLINGS_OF_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?", "")
_BLANK_LETTERS = "\u034f\u115f\u1160\u2800\u3164\uffa0\ufe0e\ufe0f"


def missing_labels(labels: Column) -> np.ndarray | None:
    """Return a mask of the rows with no label, or None if every row has one."""
    reader = labels.reader
    if reader.dtype.kind in "biu" and not reader.nullable:
        return None
    blocks = (dense(reader.read(*span)) for span in ranges(reader))
    # A row of several values has no label only if it lacks them all.
    missing = np.concatenate(
        [is_missing(flat_values(rows)).reshape(len(rows), -1).all(axis=1) for rows in blocks]
    )
    if missing.all():
        raise InputError(f"{labels.name} has no labels: every value is missing (NaN, None or empty)")
    return missing if missing.any() else None


def split_by_labels(rows: Rows, labels: Column, use: str) -> tuple[Rows, Column, Rows | None]:
    """Return the rows that have a label, their labels, and the others. `use` says what becomes of those."""
    if (missing := missing_labels(labels)) is None:
        return rows, labels, None
    _warn(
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
    found = classes.tolist()
    numbers = {str(label).removesuffix(".0") for label in found}
    if len(numbers) > 2 and [label for label in numbers if label.startswith("-")] == ["-1"]:
        _warn(f"{name} has the class -1. If it marks rows with no label, make those values missing")
    if classes.dtype.kind != "U":
        return
    seen: dict[str, str] = {}
    for label in found:
        if (plain := as_seen(label)) in _SPELLINGS_OF_MISSING:
            _warn(f"{name} has the class {label!r}. If it marks rows with no label, leave those cells empty")
        if (twin := seen.setdefault(plain, label)) != label:
            _warn(
                f"{name} has the classes {twin!a} and {label!a}, "
                "which differ only in case or spaces, or in invisible characters"
            )
            return


def warn_of_measured_classes(classes: np.ndarray, counts: np.ndarray, name: str) -> None:
    """Codes of classes run without gaps, or have many rows each. Rounded measurements do neither."""
    if classes.dtype.kind not in "iuf" or len(classes) < 10:
        return
    if np.mean(counts == 1) >= 0.25 and float(classes[-1]) - float(classes[0]) >= 1.2 * len(classes):
        _warn(
            f"{name} holds whole numbers, which are taken for {len(classes):,} classes in {counts.sum():,} "
            "rows. If they are measured values, pass --task regression (in Python, use TransferRegressor)"
        )


def as_seen(label: str) -> str:
    """Spell labels that a reader would take for one in one way."""
    letters = unicodedata.normalize("NFKC", label).casefold()
    shown = (
        letter
        for letter in letters
        if letter.isspace()
        or (unicodedata.category(letter) not in ("Cc", "Cf") and letter not in _BLANK_LETTERS)
    )
    return " ".join("".join(shown).split())


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
