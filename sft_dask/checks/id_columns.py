"""Find a column of ids that was read as a feature. It tells each held-out pair its own partner."""

import numpy as np

from sft_dask.checks.findings import CheckInputs, Finding
from sft_dask.numerics.resampling import PROBE_ROWS, some_rows

MIN_PAIRS = 12
MAX_SHARED = 2
"""More such columns than this are features that both spaces have."""
DENSE = 20
"""Ids count the objects, so they span at most this many times the number of rows."""


def ids_as_features(given: CheckInputs) -> list[Finding]:
    """Look for a source column that gives each pair a whole number of its own, as a target column does."""
    pairs, (source, target) = given.pairs, given.paired
    if len(pairs.source) < MIN_PAIRS:
        return []
    n_rows = pairs.count + sum(given.read[role].kept.moments.count for role in given.references)
    ours, theirs = (_numberings(some_rows(side, PROBE_ROWS), n_rows) for side in (pairs.source, pairs.target))
    shared = [column for values, column in ours.items() if values in theirs]
    if not 0 < len(shared) <= min(MAX_SHARED, pairs.source.shape[1] // 3):
        return []
    names, column = source.feature_names, shared[0]
    text = (
        f"Column {names[column] if names else column!r} of {source.name} looks like ids: it "
        f"gives each pair a whole number of its own, and {target.name} has the same numbers. As a feature "
        "it spoils the fit. Name it with --id-column (in Python, Input(data, id_column=...)), or leave it out"
    )
    return [Finding(text, 1.0, fatal=True)]


def _numberings(rows: np.ndarray, n_rows: int) -> dict[bytes, int]:
    columns = np.flatnonzero((rows[:MIN_PAIRS] % 1 == 0).all(axis=0) & (rows[0] != rows[1]))
    ordered = np.sort(rows[:, columns], axis=0)
    counts = (ordered % 1 == 0).all(axis=0) & (np.diff(ordered, axis=0) > 0).all(axis=0)
    columns = columns[counts & (ordered[-1] - ordered[0] <= DENSE * n_rows)]
    return {rows[:, column].tobytes(): column for column in columns.tolist()}
