"""nDCG@10 of an index during a backfill, against a collection's own judgements.

FOLDER holds COLLECTION_MODEL.npz, with the arrays docs_MODEL, queries_MODEL and qrels, whose rows are a
query, a document and a grade. A job is COLLECTION:OLD:NEW. The documents are finished in a random order.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import record

from sft_dask import IndexMigration
from sft_dask.search.relevance import Judgements

JOBS = "squad:minilm:e5 squad:lsa:minilm squad:static:minilm cranfield:lsa:minilm"
SHARES, HITS = (0.1, 0.25, 0.5, 0.75, 1.0), 100


def best(scores, count):
    return np.argsort(-scores, axis=1)[:, :count]


def served(migration, old, new, finished, old_queries, new_queries):
    """Return what `merge` makes of each index's best hits, and the median seconds of a call."""
    old_queries = [None] * len(new_queries) if old_queries is None else old_queries
    asked = np.array([*map(migration.map_query, new_queries, old_queries)])
    hits = best(asked @ old.T, HITS), finished[best(new_queries @ new[finished].T, HITS)]
    ranked, seconds = [], []
    for at, found in enumerate(zip(*hits, strict=True)):
        given = [(rows, old[rows], new[rows]) for rows in found]
        began = time.thread_time()
        ranked.append(migration.merge(*given, old_query=old_queries[at], new_query=new_queries[at]))
        seconds.append(time.thread_time() - began)
    return np.array(ranked), float(np.median(seconds))


def by_z_score(old_scores, new_scores, finished):
    """The usual way to merge two indexes: each document's own score, standardised for each query."""
    merged, own = (
        (scores - scores.mean(axis=1, keepdims=True)) / scores.std(axis=1, keepdims=True)
        for scores in (old_scores, new_scores[:, finished])
    )
    merged[:, finished] = own
    return best(merged, 10)


def run(folder, job, seed):
    collection, *models = job.split(":")
    files = [np.load(folder / f"{collection}_{model}.npz") for model in models]
    (old, old_queries), (new, new_queries) = (
        [file[f"{part}_{model}"].astype(np.float32) for part in ("docs", "queries")]
        for file, model in zip(files, models, strict=True)
    )
    judgements = Judgements.open(files[0]["qrels"], pd.RangeIndex(len(old_queries)), pd.RangeIndex(len(old)))
    scores, order = (
        (old_queries @ old.T, new_queries @ new.T),
        np.random.default_rng(seed).permutation(len(old)),
    )
    table, earlier = {}, None
    for share in SHARES:
        finished, part = order[: int(share * len(old))], np.full_like(new, np.nan)
        part[finished] = new[finished]
        migration = IndexMigration().fit(old, part)
        merged, seconds = served(migration, old, part, finished, old_queries, new_queries)
        both = {"old_queries": old_queries, "new_queries": new_queries}
        rankings = {
            "old model": best(scores[0], 10),
            "new model": best(scores[1], 10),
            "by z-score": by_z_score(*scores, finished),
            "search": migration.search(old, part, **both),
            "merge": merged,
            "search, fitted at the last share": (earlier or migration).search(old, part, **both),
            "search, old model gone": migration.search(old, part, new_queries=new_queries),
            "merge, old model gone": served(migration, old, part, finished, None, new_queries)[0],
        }
        found = {way: 100 * judgements.measure(rows)["ndcg"].mean() for way, rows in rankings.items()}
        table[f"{share:.0%}"], earlier = found | {"ms in merge": 1000 * seconds}, migration
    return pd.DataFrame(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=JOBS.split())
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for job in arguments.jobs:
        table = sum(run(arguments.folder, job, seed) for seed in range(arguments.runs)) / arguments.runs
        print(job, table.round(2), sep="\n")
        record("backfill", {f"{job}, {share}": found for share, found in table.to_dict().items()})
