"""An inverted file search, in which a row is compared only with the queries that probe its cell.

The rows stream past, so it is the queries that are indexed.

References
----------
Jégou, Douze and Schmid (2011), "Product quantization for nearest neighbor search", IEEE Transactions on
Pattern Analysis and Machine Intelligence 33(1).
"""

from itertools import pairwise

import numpy as np
from scipy import sparse

from sft_dask.matching.self_learning import directions
from sft_dask.numerics.top_k import HUB_GROUPS, TILE_SCORES, TopK

PROBES, CELL_QUERIES = 8, 96
"""A query probes this many cells, each of which is the nearest one of about that many queries."""
KMEANS_ROUNDS = 3


class InvertedFile:
    """Cells of `queries`, which have unit length, by spherical k-means."""

    def __init__(self, queries: np.ndarray) -> None:
        count, n_cells = len(queries), max(len(queries) // CELL_QUERIES, PROBES)
        self.queries, self.centres = queries, queries[np.arange(n_cells) * count // n_cells]
        for _ in range(KMEANS_ROUNDS):
            members = np.ones(count, np.float32), (self._cells(queries), np.arange(count))
            self.centres = directions(sparse.csr_array(members, (n_cells, count)) @ queries)
        cosines = queries @ self.centres.T
        self.probing = [np.flatnonzero(own) for own in np.sort(cosines)[:, -PROBES] <= cosines.T]

    def search(self, rows: np.ndarray, candidates: np.ndarray, found: TopK) -> None:
        """Offer `candidates`, numbered `rows`, to the queries of their cells, with hubs discounted."""
        cells, groups = self._cells(candidates), np.arange(HUB_GROUPS + 1) * len(self.queries) // HUB_GROUPS
        for cell, asking in enumerate(self.probing):
            inside, step = np.flatnonzero(cells == cell), TILE_SCORES // max(len(asking), 1)
            queries, edges = self.queries[asking], np.searchsorted(asking, groups)
            for start in range(0, len(inside), step):
                own = inside[start : start + step]
                scores = queries @ candidates[own].T
                scores -= np.mean(
                    [scores[slice(*ends)].max(axis=0, initial=0) for ends in pairwise(edges)], 0
                )
                found.offer(asking, rows[own], scores)

    def _cells(self, rows: np.ndarray) -> np.ndarray:
        return (rows @ self.centres.T).argmax(axis=1)
