"""Seeded samples of rows, for a quick first look at a large data set."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.io.readers.base import ranges
from sft_dask.io.readers.taken import take_rows
from sft_dask.io.rows import Column, Rows
from sft_dask.io.values import Values


def sample_rows(rows: Rows, n: int, seed: int, labels: Column | None = None) -> Rows:
    """Draw `n` rows without replacement, in their original order, whatever the chunking.

    Given `labels`, one for each row, any classes keep their shares, none is lost, and the result's
    `labels` are those of the sample. All rows are returned if there are no more than `n`.
    """
    if not isinstance(n, Integral) or n < 1:
        raise InputError(f"sample must be a positive number of rows, not {n!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be an integer from 0, not {seed!r}")
    if labels is not None:
        if labels.n_rows != rows.n_rows:
            raise InputError(f"{rows.name} has {rows.n_rows} rows, but {labels.name} has {labels.n_rows}")
        rows = replace(rows, labels=labels)
    if n >= rows.n_rows:
        return rows
    rng = np.random.default_rng(seed)
    classes = None if isinstance(labels, Values) else labels
    chosen = _stratified(classes, n, rng) if classes else rng.choice(rows.n_rows, n, replace=False)
    return take_rows(rows, np.sort(chosen), f"the sample of {rows.name}")


def _stratified(labels: Column, n: int, rng: np.random.Generator) -> np.ndarray:
    counts: Counter[Any] = Counter()
    for label, places in _places_by_class(labels):
        counts[label] += len(places)
    if n < len(counts):
        raise InputError(f"a sample of {n} rows cannot hold all {len(counts)} classes of {labels.name}")
    classes = sorted(counts)
    quotas = zip(classes, _quotas(np.array([counts[label] for label in classes]), n), strict=True)
    ranks = {label: np.sort(rng.choice(counts[label], quota, replace=False)) for label, quota in quotas}
    chosen = []
    for label, places in _places_by_class(labels):
        now, later = np.split(ranks[label], [ranks[label].searchsorted(len(places))])
        chosen.append(places[now])
        ranks[label] = later - len(places)
    return np.concatenate(chosen)


def _places_by_class(labels: Column) -> Iterator[tuple[Any, np.ndarray]]:
    for start, stop in ranges(labels.reader):
        classes, codes, counts = np.unique(labels.read(start, stop), return_inverse=True, return_counts=True)
        places = np.split(start + np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
        yield from zip(classes.tolist(), places, strict=True)


def _quotas(counts: np.ndarray, n: int) -> np.ndarray:
    """Share out `n` in proportion, with at least one row for each class."""
    exact = counts * (n / counts.sum())
    quotas = np.maximum(1, np.floor(exact).astype(np.int64))
    while (excess := int(quotas.sum()) - n) != 0:
        if excess < 0:
            quotas[np.argmax(exact - quotas)] += 1
        else:
            quotas[np.argmax(np.where(quotas > 1, quotas - exact, -np.inf))] -= 1
    return quotas
