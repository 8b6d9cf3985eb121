"""Compare the ways to search a half-migrated index, on judged queries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.execution.passes import fold
from sft_dask.io.aligning import match_features
from sft_dask.io.inputs import open_rows
from sft_dask.io.rows import Rows
from sft_dask.mapping.recall import DEPTH, half_width
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.numerics.top_k import TopK
from sft_dask.search.backfill import Backfill, are_made, as_searched, ids_of
from sft_dask.search.migration import Migration, fit_migration
from sft_dask.search.ranking import MergedSearch, Queries
from sft_dask.search.relevance import Judgements
from sft_dask.stats.moments import Moments
from sft_dask.stats.sampling import priorities

WAYS = "old model", "mapped queries", "moved index", "merged search", "new model"
OLD, MAPPED, MOVED, MERGED, NEW = WAYS
EARLIER = (0.1, 0.25, 0.5, 0.75)
"""The parts of today's finished documents at which the backfill is replayed."""


@dataclass(frozen=True)
class Searches:
    """An index and queries, opened and checked against a migration. `old` is None if that model is gone."""

    migration: Migration
    backfill: Backfill
    old: np.ndarray | None
    new: np.ndarray
    query_ids: pd.Index

    @classmethod
    def open(cls, migration: Migration, old: Any, new: Any, old_queries: Any, new_queries: Any) -> Searches:
        def matched(rows: Rows, side: Moments) -> Rows:
            return match_features(rows, side.feature_names, len(side.mean), "the migration")

        def vectors(rows: Rows, side: Moments) -> np.ndarray:
            return as_searched(matched(rows, side).read(0, rows.n_rows), migration.metric)

        index, asked = Backfill.open(old, new), open_rows(new_queries, "new_queries")
        index = Backfill(matched(index.old, migration.old), matched(index.new, migration.new))
        if old_queries is not None:
            both = Backfill.open(asked, old_queries, ("new_queries", "old_queries"))
            if np.isnan(old_queries := vectors(both.new, migration.old)).any():
                raise InputError("old_queries lacks a vector for some of the rows of new_queries")
        return cls(migration, index, old_queries, vectors(asked, migration.new), ids_of(asked))

    def search(self, k: int) -> np.ndarray:
        queries, k = Queries.of(self.migration, self.old, self.new), min(k, self.backfill.old.n_rows)
        make = partial(MergedSearch, self.migration, queries, k)
        return fold([self.backfill.old, self.backfill.new], make, "Searching").rows()

    def judgements(self, qrels: Any) -> Judgements:
        return Judgements.open(qrels, self.query_ids, ids_of(self.backfill.old))

    def evaluate(self, judgements: Judgements) -> pd.DataFrame:
        """Return a row for each of `WAYS`. Gains are over the first way that could be measured."""
        make = partial(_EveryWay, self.migration, self.old, self.new)
        searched = fold([self.backfill.old, self.backfill.new], make, "Searching")
        if searched.waiting:
            del searched.lists[NEW]
        found = {way: own.best()[0] for way, own in searched.lists.items()} | {MERGED: searched.merged.rows()}
        scores = {way: judgements.measure(found[way]) for way in WAYS if way in found}
        first, table = next(iter(scores.values())), {}
        for way, measures in scores.items():
            table[way] = {name: values.mean() for name, values in measures.items()}
            for name, values in measures.items():
                gain, half = (gains := values - first[name]).mean(), half_width(gains)
                table[way] |= {f"{name}_gain": gain, f"{name}_low": gain - half, f"{name}_high": gain + half}
        frame = pd.DataFrame(table).T.reindex(list(WAYS)).rename_axis("search")
        frame.attrs["finished"] = 1 - searched.waiting / self.backfill.old.n_rows
        return frame

    def replay(self, judgements: Judgements) -> Iterator[pd.DataFrame]:
        """Evaluate at earlier shares too, each fitted afresh on a random part of the finished documents."""
        order = priorities(np.arange(self.backfill.old.n_rows), 0)
        for part in EARLIER:
            migration = fit_migration(earlier := self.backfill.keeping(order < part), self.migration.metric)
            if migration.has_map:
                yield replace(self, migration=migration, backfill=earlier).evaluate(judgements)


class _EveryWay:
    def __init__(self, migration: Migration, old: np.ndarray | None, new: np.ndarray) -> None:
        self.migration, self.waiting = migration, 0
        self.merged = MergedSearch(migration, Queries.of(migration, old, new), DEPTH)
        mapped = {MAPPED: migration.map_queries(new), MOVED: new} if migration.has_map else {}
        queries = {OLD: old, NEW: new, **mapped}
        self.lists = {way: TopK(rows, DEPTH) for way, rows in queries.items() if rows is not None}

    def add(self, start: int, old: Block, new: Block) -> None:
        self.merged.add(start, old, new)
        self.waiting += int(np.sum(~are_made(dense(new))))
        searched = partial(as_searched, metric=self.migration.metric)
        index = dict.fromkeys((OLD, MAPPED), old := searched(old))
        if MOVED in self.lists:
            index[MOVED] = searched(self.migration.backward(old))
        if not self.waiting:
            index[NEW] = searched(new)
        for way in self.lists.keys() & index:
            self.lists[way].add(start + np.arange(len(old)), index[way])

    def merge(self, other: _EveryWay) -> None:
        self.merged.merge(other.merged)
        self.waiting += other.waiting
        for way, found in self.lists.items():
            found.merge(other.lists[way])
