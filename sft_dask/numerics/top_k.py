"""A running top k: the best candidates for each of some queries, without ever holding all the scores."""

from __future__ import annotations

from typing import Any

import numpy as np

from sft_dask.numerics.devices import Array, beside, device_or_cpu, namespace, to_device, to_numpy

TILE_SCORES = 2**21
"""Scores that exist at once: enough for a fast product, and few enough to stay in the cache."""
HUB_GROUPS = 8


class TopK:
    """The `k` candidates of highest dot product with each query, among those added so far.

    With `discount_hubs`, a candidate's scores are lowered by how near it is to its nearest queries: the
    mean of its best score in each of `HUB_GROUPS` groups of them. So one in a crowd does not win every match.
    """

    def __init__(self, queries: np.ndarray, k: int, discount_hubs: bool = False, device: str = "cpu") -> None:
        self._queries: Any = queries.astype(np.float32, copy=False)
        self._discount_hubs, self._device = discount_hubs, device
        self._scores = np.full((len(queries), k), -np.inf, np.float32)
        self._rows = np.full((len(queries), k), -1, np.int64)
        self._floor = self._scores[:, -1].copy()  # no score below it can be among the best
        self._hits: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._n_hits = 0

    def add(self, rows: np.ndarray, candidates: np.ndarray) -> None:
        """Search `candidates`, whose row numbers are `rows`."""
        device = device_or_cpu(self._device)
        queries = to_device(self._queries, device)
        candidates = to_device(candidates.astype(np.float32, copy=False), device)
        step = max(TILE_SCORES // len(self._scores), 1)
        for start in range(0, len(rows), step):
            stop = min(start + step, len(rows))
            self._add_scores(rows[start:stop], candidates[start:stop, :] @ queries.T)

    def offer(self, queries: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> None:
        """Take `scores` that were computed elsewhere, between the queries and the rows of these numbers."""
        floor, k = self._floor[queries], self._scores.shape[1]
        if len(rows) > k and (new := np.isinf(floor)).any():
            floor[new] = self._floor[queries[new]] = np.nextafter(np.sort(scores[new])[:, -k], -np.inf)
        query, row = np.divmod(np.flatnonzero(scores > floor[:, None]), len(rows))
        self._add_hits(queries[query], rows[row], scores[query, row])

    def merge(self, other: TopK) -> None:
        rows, scores = other.best()
        self._hits.append((np.arange(rows.size) // rows.shape[1], rows.ravel(), scores.ravel()))
        self._settle()

    def best(self) -> tuple[np.ndarray, np.ndarray]:
        """Return row numbers and scores of shape (queries, k), best first. A place not filled has row -1."""
        self._settle()
        return self._rows, self._scores

    def __getstate__(self) -> dict[str, Any]:
        # A search is only ever sent on to be merged, which needs no queries.
        self._settle()
        return self.__dict__ | {"_queries": None}

    def _add_scores(self, rows: np.ndarray, scores: Array) -> None:
        xp, (n_queries, k) = namespace(scores), self._scores.shape
        if self._discount_hubs:
            size = max(n_queries // HUB_GROUPS, 1)
            groups = xp.reshape(scores[:, : n_queries // size * size], (len(rows), -1, size))
            scores -= xp.mean(xp.max(groups, axis=2), axis=1, keepdims=True)
        if len(rows) >= 4 * k and np.isinf(self._floor[0]):
            # The kth best of some groups' maxima is a floor that spares sorting the whole first tile.
            groups = xp.reshape(scores[: len(rows) // (4 * k) * 4 * k, :], (-1, 4 * k, n_queries))
            self._floor = np.nextafter(np.sort(to_numpy(xp.max(groups, axis=0)), axis=0)[-k], -np.inf)
        found = xp.nonzero(xp.reshape(scores > beside(self._floor, scores), (-1,)))[0]
        candidate, query = np.divmod(to_numpy(found), n_queries)
        self._add_hits(query, rows[candidate], to_numpy(xp.take(xp.reshape(scores, (-1,)), found)))

    def _add_hits(self, queries: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> None:
        self._hits.append((queries, rows, scores))
        self._n_hits += len(queries)
        if self._n_hits > 1.5 * self._scores.size:
            self._settle()

    def _settle(self) -> None:
        """Sort the hits into the best so far. Of equal scores, the one that came first stays first."""
        if not self._hits:
            return
        k = self._scores.shape[1]
        held = (np.arange(self._scores.size) // k, self._rows.ravel(), self._scores.ravel())
        query, rows, scores = (np.concatenate(parts) for parts in zip(held, *self._hits, strict=True))
        # One sort of integers does it all: a float's bits order as it does once negative ones are flipped.
        bits = scores.view(np.int32)
        keys = (query << 32) + 2**31 - 1 - np.where(bits < 0, bits ^ np.int32(2**31 - 1), bits)
        counts = np.bincount(query)
        chosen = _stable_order(keys)[(np.cumsum(counts) - counts)[:, None] + np.arange(k)]
        self._rows, self._scores, self._hits, self._n_hits = rows[chosen], scores[chosen], [], 0
        self._floor = np.maximum(self._floor, self._scores[:, -1])


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of keys that are not negative. Sorting values is several times as fast."""
    shift = len(keys).bit_length()
    if int(keys.max()).bit_length() + shift > 64:
        return np.argsort(keys, kind="stable")
    return np.sort((keys << shift | np.arange(len(keys))).view(np.uint64)).view(np.int64) & (1 << shift) - 1
