"""Means of small groups of similar rows, which a model keeps in place of the rows themselves.

This is microaggregation, with the groups found by principal direction divisive partitioning.

References
----------
Domingo-Ferrer and Mateo-Sanz (2002), "Practical data-oriented microaggregation for statistical disclosure
control", IEEE Transactions on Knowledge and Data Engineering 14(1).
Boley (1998), "Principal direction divisive partitioning", Data Mining and Knowledge Discovery 2(4).
"""

import heapq

import numpy as np

from sft_dask.numerics.duplicates import distinct_rows

MIN_GROUP = 5
"""No model holds a mean of fewer distinct rows than this."""
MANY_FEATURES = 20
"""A plot may keep two coordinates of a row that has this many features, as they tell little of it."""


def microaggregate(
    rows: np.ndarray, most: int, smallest: int = MIN_GROUP, strata: np.ndarray | None = None
) -> list[np.ndarray]:
    """Return the positions of at most `most` groups, each of `smallest` distinct rows or more.

    The group with the most scatter is cut in two, again and again. Too few rows give no group.
    No group crosses `strata`, and each stratum with enough rows has one, even beyond `most`.
    """
    done: list[np.ndarray] = []
    waiting: list[tuple[float, int, np.ndarray, np.ndarray]] = []

    def add(group: np.ndarray) -> None:
        if len(group) >= 2 * smallest:
            centred = rows[group]
            centred -= centred.sum(axis=0) / len(group)
            heapq.heappush(waiting, (-float(np.vdot(centred, centred)), int(group.min()), group, centred))
        elif len(group) >= smallest:
            done.append(group)

    distinct = distinct_rows(rows)
    kinds = np.zeros(len(distinct)) if strata is None else strata[distinct]
    for kind in np.unique(kinds):
        add(distinct[kinds == kind])
    while waiting and len(done) + len(waiting) < most:
        *_, group, centred = heapq.heappop(waiting)
        for half in _halves(centred, smallest):
            add(group[half])
    return sorted([*done, *(item[2] for item in waiting)], key=np.ndarray.min)


def group_means(
    rows: np.ndarray, most: int, smallest: int = MIN_GROUP, strata: np.ndarray | None = None
) -> np.ndarray:
    return means_of(rows, microaggregate(rows, most, smallest, strata))


def means_of(values: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    if not groups:
        return values[:0].copy()
    sizes = np.array([len(group) for group in groups])
    sums = np.add.reduceat(values[np.concatenate(groups)], sizes.cumsum() - sizes)
    return (sums.T / sizes).T.astype(values.dtype)


def _halves(centred: np.ndarray, smallest: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut across the longest axis, where the two sides' means explain most. Each keeps `smallest` rows."""
    squares = np.vecdot(centred, centred)
    farthest, count = squares.argmax(), len(centred)
    centred = centred / (squares[farthest] ** 0.5 or 1.0)  # so that the powers stay in range
    along = centred @ centred[farthest]
    for _ in range(3):  # power iterations
        along = centred @ (along @ centred)
    order, cut = along.argsort(kind="stable"), smallest
    if count > 2 * smallest:
        sizes, sums = np.arange(smallest, count - smallest + 1), along[order].cumsum()
        cut += (abs(sums[smallest - 1 : count - smallest]) / np.sqrt(sizes * (count - sizes))).argmax()
    return order[:cut], order[cut:]
