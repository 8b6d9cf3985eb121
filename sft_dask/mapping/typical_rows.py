"""Choose rows that stand for all the others: the most typical row of each of as many clusters."""

import numpy as np
from scipy import sparse

from sft_dask.numerics.neighbours import nearest_neighbours, squared_distances
from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.resampling import ESTIMATE_ROWS, some_rows

DIMENSIONS = 48
MIXED_UNITS = 30.0
"""Features whose spreads differ by more than this ratio are taken to be in different units."""
NEIGHBOURS = 5
MAX_OUTLIERS = 0.1
STARTS, ROUNDS = 3, 25
QUICK_WORK = 2e6
"""Up to this many distances between rows and centres, k-means is started several times."""


def pick_typical(rows: np.ndarray, taken: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the positions of `count` of the distinct `rows`, to complement the `taken` rows."""
    scaled = _scaled(np.vstack([rows, taken]))
    rows, taken = scaled[: len(rows)], scaled[len(rows) :]
    usual = _usual(rows, count)
    shaping = rows[some_rows(usual, ESTIMATE_ROWS)]
    directions = principal_axes(shaping - shaping.mean(axis=0))[1][:, :DIMENSIONS]
    rows, taken = rows[usual] @ directions, taken @ directions
    rng = np.random.default_rng(seed)
    starts = STARTS if len(rows) * (count + len(taken)) <= QUICK_WORK else 1
    centres, _ = min((_k_means(rows, taken, count, rng) for _ in range(starts)), key=lambda found: found[1])
    free = np.ones(len(rows), bool)
    for centre in centres:
        distances = squared_distances(centre[None], rows)[0]
        free[np.where(free, distances, np.inf).argmin()] = False
    return usual[~free]


def _scaled(rows: np.ndarray) -> np.ndarray:
    """Centre the rows, and standardise them if their units differ. Outliers set neither."""
    trimmed = np.clip(rows, *np.quantile(some_rows(rows, ESTIMATE_ROWS), [0.025, 0.975], axis=0))
    spreads = np.where(np.ptp(trimmed, axis=0) > 0, trimmed.std(axis=0), 0)
    varying = spreads[spreads > 0]
    centred = rows - trimmed.mean(axis=0)
    if varying.size and varying.max() > MIXED_UNITS * np.quantile(varying, 0.25):
        return centred / np.where(spreads > 0, spreads, varying.max())
    return centred


def _usual(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of rows with near neighbours. A small group far away is a class, and stays."""
    loneliness = np.sqrt(nearest_neighbours(rows, some_rows(rows, ESTIMATE_ROWS), NEIGHBOURS + 1)[1][:, -1])
    middle, upper = np.quantile(loneliness, [0.5, 0.75])
    n_usual = np.sum(loneliness <= max(1.5 * middle, middle + 6 * (upper - middle)))
    n_kept = max(n_usual, count, round((1 - MAX_OUTLIERS) * len(rows)))
    return np.sort(loneliness.argsort(kind="stable")[:n_kept])


def _k_means(
    rows: np.ndarray, fixed: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return `count` centres beside the fixed ones, and the rows' total squared distance to the nearest."""
    to_fixed = nearest_neighbours(rows, fixed, 1)[1][:, 0] if len(fixed) else np.full(len(rows), np.inf)
    centres = _seeds(rows, to_fixed, count, rng)
    for _ in range(ROUNDS):
        nearest, distances = (found[:, 0] for found in nearest_neighbours(rows, centres, 1))
        own = np.flatnonzero(distances < to_fixed)
        members = sparse.csr_array((np.ones(len(own)), (nearest[own], own)), shape=(count, len(rows)))
        sizes = members.sum(axis=1)[:, None]
        moved = np.where(sizes > 0, members @ rows / np.maximum(sizes, 1), centres)
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres, float(np.minimum(distances, to_fixed).sum())


def _seeds(rows: np.ndarray, distances: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: of a few rows drawn by squared distance, take the one that covers most."""
    chosen = []
    for _ in range(count):
        odds = distances if 0 < distances.sum() < np.inf else np.ones(len(rows))
        drawn = rng.choice(len(rows), 2 + int(np.log(count)), p=odds / odds.sum())
        trials = np.minimum(distances, squared_distances(rows[drawn], rows))
        best = trials.sum(axis=1).argmin()
        distances = trials[best]
        chosen.append(drawn[best])
    return rows[chosen]
