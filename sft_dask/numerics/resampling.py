"""Seeded subsamples and folds of rows."""

import numpy as np

PROBE_ROWS = 256
"""Enough rows to read a column's scale or a batch's faults from."""
ESTIMATE_ROWS = 1000
"""Enough rows for a quantile, an axis or a trial fit, and few enough to compare each with every other."""


def subsample(count: int, most: int) -> np.ndarray:
    """Return at most `most` of `count` positions, with no period that sorted or cyclic rows could share."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def some_rows(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[subsample(len(rows), most)] if len(rows) > most else rows


def split_folds(count: int, n_folds: int, seed: int, strata: np.ndarray | None = None) -> list[np.ndarray]:
    """Return the positions in each fold. Rows with the same value of `strata` are dealt out evenly."""
    order, n_folds = np.random.default_rng(seed).permutation(count), min(n_folds, count)
    if strata is None:
        return np.array_split(order, n_folds)
    order = order[np.argsort(strata[order], kind="stable")]
    return [order[fold::n_folds] for fold in range(n_folds)]
