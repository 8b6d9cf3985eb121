"""Exact nearest neighbours among rows in memory.

scikit-learn's search takes half a millisecond to start, which is several times the prediction of one row.
"""

import numpy as np

BLOCK_DISTANCES = 2**19
"""Distances that exist at once: few enough to stay in the cache."""
BUNDLE = 16


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = rows @ others.T
    distances *= -2
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", others, others)
    return np.maximum(distances, 0, out=distances)


def nearest_neighbours(queries: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of each query's `count` nearest `rows`, and their squared Euclidean distances.

    Both have the shape (queries, count), nearest first. A query that is one of the rows finds itself.
    """
    step, half_squares = max(BLOCK_DISTANCES // len(rows), 64), np.vecdot(rows, rows) / 2
    positions = np.empty((len(queries), min(count, len(rows))), np.intp)
    halves = np.empty(positions.shape, np.result_type(queries, rows))
    for start in range(0, len(queries), step):
        block = queries[start : start + step] @ rows.T
        np.subtract(half_squares, block, out=block)
        found, each = _smallest(block, positions.shape[1]), np.arange(len(block))[:, None]
        positions[start : start + step] = found = found[each, block[each, found].argsort(axis=1)]
        halves[start : start + step] = block[each, found]
    return positions, np.maximum(2 * halves + np.vecdot(queries, queries)[:, None], 0)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1, so that distances rank as cosines do. A row of zeros stays one."""
    tiny = np.finfo(rows.dtype).tiny
    rows = rows / (np.abs(rows).max(axis=1, keepdims=True) + tiny)  # or the squares could overflow
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + tiny)


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of each row's smallest values. They lie in the bundles of smallest minimum."""
    (height, width), bundles = values.shape, values.shape[1] // BUNDLE
    if count == 1:
        return values.argmin(axis=1)[:, None]
    if bundles <= 2 * count or height < BUNDLE:
        return values.argpartition(count - 1, axis=1)[:, :count]
    least = values[:, : BUNDLE * bundles].reshape(height, BUNDLE, bundles).min(axis=1)
    columns = least.argpartition(count - 1, axis=1)[:, :count, None] + bundles * np.arange(BUNDLE)
    columns = np.hstack(
        [columns.reshape(height, -1), np.tile(np.arange(BUNDLE * bundles, width), (height, 1))]
    )
    each = np.arange(height)[:, None]
    return columns[each, values[each, columns].argpartition(count - 1, axis=1)[:, :count]]
