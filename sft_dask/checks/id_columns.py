"""Find a column of ids that was read as a feature. It tells each held-out pair its own partner."""

from __future__ import annotations

import numpy as np

from sft_dask.checks.findings import CheckInputs, Finding
from sft_dask.numerics.resampling import PROBE_ROWS, some_rows

MIN_PAIRS = 12
MAX_SHARED = 2
"""More such columns than this are features that both spaces have."""
DENSE = 20
"""Ids count the objects, so they span at most this many times the number of rows."""


def ids_as_features(given: CheckInputs) -> list[Finding]:
    pairs, (source, target) = given.pairs, given.paired
    n_rows = pairs.count + sum(given.read[role].kept.moments.count for role in given.references)
    if (column := shared_id_column(pairs.source, pairs.target, n_rows)) is None:
        return []
    names = source.feature_names
    text = (
        f"Column {names[column] if names else column!r} of {source.name} looks like ids: it "
        f"gives each pair a whole number of its own, and {target.name} has the same numbers. As a feature "
        "it spoils the fit. Name it with --id-column (in Python, Input(data, id_column=...)), or leave it out"
    )
    return [Finding(text, 1.0, fatal=True)]


def shared_id_column(source: np.ndarray, target: np.ndarray, n_rows: int) -> int | None:
    """Return a source column that gives each pair a whole number of its own, as a target column does too.

    `n_rows` is the number of all the rows of the fit.
    """
    if len(source) < MIN_PAIRS:
        return None
    ours, theirs = (_numberings(some_rows(side, PROBE_ROWS), n_rows) for side in (source, target))
    shared = [column for values, column in ours.items() if values in theirs]
    return shared[0] if 0 < len(shared) <= min(MAX_SHARED, source.shape[1] // 3) else None


def _numberings(rows: np.ndarray, n_rows: int) -> dict[bytes, int]:
    columns = np.flatnonzero((rows[:MIN_PAIRS] % 1 == 0).all(axis=0) & (rows[0] != rows[1]))
    ordered = np.sort(rows[:, columns], axis=0)
    counts = (ordered % 1 == 0).all(axis=0) & (np.diff(ordered, axis=0) > 0).all(axis=0)
    columns = columns[counts & (ordered[-1] - ordered[0] <= DENSE * n_rows)]
    return {rows[:, column].tobytes(): column for column in columns.tolist()}
