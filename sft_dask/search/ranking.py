"""One ranking of all documents, from the scores of an old index and of a part of a new one.

Each query's scores are standardised in each index. The *common* score is one that all documents have: the
old model's, plus the new query's against new vectors that are predicted from the old ones. It decides which
places go to finished documents. The *refined* score, mostly the new model's, decides who gets those places.
Sorting by the two models' own scores instead, even standardised, lets the wider tail take every place.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.mapping.recall import unit_rows
from sft_dask.numerics.linalg import row_squares
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.numerics.top_k import TopK
from sft_dask.search.backfill import are_made, as_searched
from sft_dask.search.migration import Migration

HALF_TRUST = 300
"""With this many finished documents, the predicted score weighs half as much as the old model's."""
OLD_WEIGHT = 0.35
"""The old score's weight beside the new one. Two models err differently, so the sum often beats both."""
TAIL, OWN_SHARE = 10, 0.5
"""A finished document's score is part its place's, and part its own, scaled so that the best ten of each
have one mean. Its own lets a clear winner pass waiting documents. Half gained 0.8 points of nDCG@10."""
SHORTLIST = 20
"""`merge` predicts whole vectors, its one costly step, for so many finished hits and as many others."""
Ranked = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Scores:
    """`vectors @ weights.T + bias` has a column of standardised scores for each query."""

    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def standardised(cls, queries: np.ndarray, mean: np.ndarray, variances: np.ndarray) -> Scores:
        weights = queries / np.sqrt(np.where(variances > 0, variances, np.inf))[:, None]
        return cls(weights, -weights @ mean)

    def blended(self, other: Scores, weight: float) -> Scores:
        """Return the weighted mean with `other`, as a score of both kinds of vectors side by side."""
        weights = np.hstack([self.weights, weight * other.weights])
        return Scores(weights / (1 + weight), (self.bias + weight * other.bias) / (1 + weight))


@dataclass(frozen=True)
class Queries:
    """The scores of old vectors, of new ones and of `predicted` ones, and the weight of the last.

    `rough` are weights on old vectors that rank them about as their predictions do.
    """

    old: Scores
    new: Scores
    predicted: Scores
    trust: float
    rough: np.ndarray

    @classmethod
    def of(cls, migration: Migration, old: np.ndarray | None, new: np.ndarray) -> Queries:
        """Without `old` queries, the mapped ones stand in."""
        trust = 1.0 if old is None else migration.new.count / (migration.new.count + HALF_TRUST)
        old = migration.map_queries(new) if old is None else old
        ours, theirs, along = migration.old, migration.new, new @ migration.ridge.T
        size = migration.predicted_variance
        spreads = [np.vecdot(rows @ ours.covariance, rows) for rows in (old, along)]
        return cls(
            Scores.standardised(old, ours.mean, spreads[0]),
            Scores.standardised(new, theirs.mean, np.vecdot(new @ theirs.covariance, new)),
            Scores.standardised(new, migration.predicted_mean, spreads[1] / size),
            trust,
            Scores.standardised(along, ours.mean, spreads[1]).weights,
        )


def predicted(migration: Migration, old: np.ndarray, made: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the direction of each centred new vector, as the old one predicts it. `new` has those `made`.

    A finished document's own share is taken out, so that all predictions are equally good.
    """
    rows = (old - migration.centre) @ migration.ridge
    rows[made] -= migration.leverage * (new - migration.new.mean)
    return unit_rows(rows)


def interleave(waiting: Ranked, places: np.ndarray, finished: Ranked, k: int) -> np.ndarray:
    """Return the best `k` rows for each query. All arrays are (queries, depth), sorted best first.

    `waiting` has rows and common scores, `places` the best common scores of finished documents, and
    `finished` their rows and refined scores.
    """
    rows, refined = finished
    sums = [scores[:, :TAIL].clip(0).sum(axis=1, keepdims=True) for scores in (places, refined)]
    scaled = np.where(np.isfinite(refined), refined, 0) * sums[0] / sums[1].clip(1e-6)
    scores = np.hstack([waiting[1], (1 - OWN_SHARE) * places + OWN_SHARE * scaled])
    best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(np.hstack([waiting[0], rows]), best, axis=1)


class MergedSearch:
    """A pass that keeps the three lists which `interleave` needs."""

    def __init__(self, migration: Migration, queries: Queries, k: int) -> None:
        common = queries.old.blended(queries.predicted, queries.trust)
        kinds = common, common, queries.new.blended(queries.old, OLD_WEIGHT)
        self.migration, self.k, self.biases = migration, k, [kind.bias[:, None] for kind in kinds]
        self.lists = [TopK(kind.weights, max(k, TAIL)) for kind in kinds]

    def add(self, start: int, old: Block, new: Block) -> None:
        migration, rows = self.migration, start + np.arange(old.shape[0])
        made = are_made(new := dense(new), start) & migration.has_map
        old, new = as_searched(old, migration.metric), as_searched(new[made], migration.metric)
        common = np.hstack([old, predicted(migration, old, made, new)])
        self.lists[0].add(rows[~made], common[~made])
        self.lists[1].add(rows[made], common[made])
        self.lists[2].add(rows[made], np.hstack([new, old[made]]))

    def merge(self, other: MergedSearch) -> None:
        for ours, theirs in zip(self.lists, other.lists, strict=True):
            ours.merge(theirs)

    def rows(self) -> np.ndarray:
        found = zip((own.best() for own in self.lists), self.biases, strict=True)
        waiting, places, finished = ((rows, scores + bias) for (rows, scores), bias in found)
        return interleave(waiting, places[1], finished, self.k)


def merge_hits(migration: Migration, queries: Queries, hits: dict[str, Any], k: int) -> np.ndarray:
    """Rank the named stores' hits for one query as `MergedSearch` ranks all documents. Return their ids."""
    widths = len(migration.old.mean), len(migration.new.mean)
    given = [_opened(found, name, *widths) for name, found in hits.items()]
    given = [part for part in given if len(part[0])] or given
    ids, old, new = map(np.concatenate, zip(*given, strict=True))
    # Few rows are scaled, as each pass over all the vectors adds to a service's delay.
    squares = [row_squares(rows) for rows in (old, new)]
    if not np.isfinite(squares[0]).all():
        raise InputError("every hit must have an old vector, of finite numbers")
    lengths = np.sqrt(squares).clip(1e-30) if migration.metric == "cosine" else np.ones_like(squares)
    made, distinct = (squares[1] > 0) & migration.has_map, np.unique(ids, return_index=True)[1]
    waiting, finished = distinct[~made[distinct]], distinct[made[distinct]]
    by_old = old @ queries.old.weights[0] / lengths[0] + queries.old.bias
    by_new = new @ queries.new.weights[0] / lengths[1] + queries.new.bias
    refined, depth = (by_new + OLD_WEIGHT * by_old) / (1 + OLD_WEIGHT), max(k, TAIL)
    common = by_old + queries.trust * (old @ queries.rough[0] / lengths[0])
    ours, theirs = (_best(rows, common, max(SHORTLIST, 2 * k))[0][0] for rows in (waiting, finished))
    short = np.concatenate([ours, theirs])
    old, new = old[short] / lengths[0, short, None], new[theirs] / lengths[1, theirs, None]
    vectors = predicted(migration, old, made[short], new)
    by_map = vectors @ queries.predicted.weights[0] + queries.predicted.bias
    common[short] = (by_old[short] + queries.trust * by_map) / (1 + queries.trust)
    lists = _best(ours, common, depth), _best(theirs, common, depth)[1], _best(finished, refined, depth)
    return ids[interleave(*lists, k)[0]]


def _best(rows: np.ndarray, scores: np.ndarray, count: int) -> Ranked:
    chosen = rows[np.argsort(-scores[rows], kind="stable")[None, :count]]
    return chosen, scores[chosen]


def _opened(hits: Any, name: str, *widths: int) -> list[np.ndarray]:
    try:
        ids, *columns = hits
        opened = [np.asarray(ids)]
        for cells, width in zip(columns, widths, strict=True):
            if getattr(cells, "ndim", 1) == 1:
                null = np.full(width, np.nan, np.float32)
                cells = [cell if hasattr(cell, "__len__") else null for cell in cells]
            opened.append(np.asarray(cells, np.float32).reshape(len(ids), width))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be (ids, old vectors, new vectors), of widths {widths[0]} and {widths[1]}: {error}"
        ) from error
    return opened
