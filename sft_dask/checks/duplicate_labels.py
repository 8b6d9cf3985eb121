"""Keep one copy of each labelled row, such as one scan of a sample, so that no copy vouches for it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sft_dask.checks.duplicates import first_copies
from sft_dask.checks.screening import MANY_REPEATS
from sft_dask.numerics.duplicates import row_hashes
from sft_dask.settings.needs import MIN_REGRESSION_ROWS
from sft_dask.stats.summary import Labelled
from sft_dask.stats.values import Measured

ROWS_PER_CLASS = 3
"""Classes that would shrink to fewer rows are tight, not repeated."""
SAME_VALUE = 0.1
"""Two measurements of one sample differ by at most this share of the values' standard deviation."""


def distinct_labelled(labelled: Labelled, samples: np.ndarray | None = None) -> Labelled:
    """Drop the source rows that repeat another with its label, if they are many. Ids may name `samples`."""
    objects = first_copies([labelled.rows], [None]) if samples is None else samples
    repeated = _with_same_label(objects, labelled.labels)
    least = 1 if samples is not None else ROWS_PER_CLASS
    if repeated.mean() < MANY_REPEATS or np.sum(~repeated) < least * len(labelled.classes.labels):
        return labelled
    rows, labels = labelled.rows[~repeated], labelled.labels[~repeated]
    if len(repeated) < labelled.moments.count:
        return Labelled(labelled.moments, labelled.classes, rows, labels)
    return Labelled.of(rows, labels)


def repeated_target_labels(rows: np.ndarray, labels: np.ndarray, unlabelled: np.ndarray | None) -> np.ndarray:
    """Mark every repeat among labelled target rows. `unlabelled` rows tell a repeat from a tight class."""
    near = _with_same_label(first_copies([rows], [unlabelled]), labels)
    if unlabelled is None and np.sum(~near) < ROWS_PER_CLASS * len(np.unique(labels)):
        near[:] = False
    return near | _with_same_label(row_hashes(rows), labels)


def distinct_measured(measured: Measured, unlabelled: np.ndarray | None = None) -> Measured:
    """Drop the rows that repeat another with its values, if they are many and no ids have named them."""
    if measured.samples is not None:
        return measured
    first, values = first_copies([measured.rows], [unlabelled]), measured.values
    agrees = np.abs(values[first] - values) <= SAME_VALUE * pd.DataFrame(values).std().to_numpy()
    agrees |= np.isnan(values)
    kept = (first == np.arange(len(first))) | ~agrees.all(axis=1)
    if 1 - kept.mean() < MANY_REPEATS or kept.sum() < MIN_REGRESSION_ROWS:
        return measured
    rows, values = measured.rows[kept], values[kept]
    return replace(measured, rows=rows, values=values) if measured.sampled else Measured.of(rows, values)


def _with_same_label(objects: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.array(pd.DataFrame({"object": objects, "label": labels}).duplicated())
