"""Judgements of relevance, and the measures of a ranking against them, as trec_eval defines those.

References
----------
Järvelin and Kekäläinen (2002), "Cumulated gain-based evaluation of IR techniques", ACM TOIS 20(4).
"""

from __future__ import annotations

import os
import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import DataWarning, InputError
from sft_dask.io.options import Input
from sft_dask.io.readers.base import open_unpacked, reading, some
from sft_dask.io.stores.locations import absolute_url
from sft_dask.mapping.recall import DEPTH

DISCOUNTS = 1 / np.log2(np.arange(DEPTH) + 2)
HEADERS = {"query": r"q(uery|id|$)|topic", "document": r"doc|corpus|passage|pid", "grade": r"rel|grade|score"}


@dataclass(frozen=True)
class Judgements:
    """`grades` are indexed by the positions of a query and of a document, which is -1 or less if absent."""

    grades: pd.Series

    @classmethod
    def open(cls, qrels: Any, queries: pd.Index, documents: pd.Index) -> Judgements:
        """Judgements of other queries are passed over. A document that the index lacks counts as missed."""
        table = _table(qrels.data if isinstance(qrels, Input) else qrels)
        for role, ids in (("query", queries), ("document", documents)):
            if not ids.is_unique:
                repeated = some(ids[ids.duplicated()][:1])
                raise InputError(f"qrels cannot name a {role}, as the id {repeated} repeats")
            names = table[role].astype(str)
            table = table.assign(**{role: ids.astype(str).get_indexer(names)})
            if (table[role] < 0).all():
                raise InputError(
                    f"no {role} of qrels, such as {some(names[:3])}, is among ids like {some(ids[:3])}. "
                    "Name the ids with --id-column (in Python, Input(data, id_column=...))"
                )
            table = table[table["query"] >= 0]
        if lost := int((table["document"] < 0).sum()):
            text = f"{lost:,} of the {len(table):,} judgements in qrels are of documents that the index lacks"
            warnings.warn(text, DataWarning, stacklevel=4)
            table.loc[table["document"] < 0, "document"] = -2 - np.arange(lost)
        return cls(table.groupby(["query", "document"])["grade"].last().clip(0))

    def measure(self, ranked: np.ndarray) -> dict[str, np.ndarray]:
        """Return nDCG and recall at the depth of ten for each judged query, from rows (queries, depth)."""
        by_query = self.grades.sort_values(ascending=False).groupby("query")
        ideal = by_query.agg(lambda grades: grades.to_numpy()[:DEPTH] @ DISCOUNTS[: len(grades)])
        ranked, relevant = ranked[ideal.index, :DEPTH], (self.grades > 0).groupby("query").sum().to_numpy()
        keys = pd.MultiIndex.from_arrays([ideal.index.repeat(ranked.shape[1]), ranked.ravel()])
        gains = self.grades.reindex(keys, fill_value=0).to_numpy().reshape(ranked.shape)
        return {
            "ndcg": gains @ DISCOUNTS[: gains.shape[1]] / ideal.to_numpy().clip(1e-12),
            "recall": (gains > 0).sum(axis=1) / relevant.clip(1),
        }


def _table(qrels: Any) -> pd.DataFrame:
    table = _read(absolute_url(qrels)) if isinstance(qrels, str | os.PathLike) else qrels
    table = table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)
    named = [[name for name in table if re.match(start, str(name), re.I)] for start in HEADERS.values()]
    if all(len(names) == 1 for names in named):
        table = table[[names[0] for names in named]]
    elif table.shape[1] == 4:  # TREC's second column is not used
        table = table.iloc[:, [0, 2, 3]]
    if table.shape[1] == 3 and len(table):
        table = table.set_axis(list(HEADERS), axis=1).convert_dtypes()
        table["grade"] = pd.to_numeric(table["grade"], errors="coerce").astype(float)
        if table.notna().all(axis=None):
            return table
    raise InputError("each row of qrels must have a query, a document and a number as its grade")


def _read(url: str) -> Any:
    kind = url.lower().removesuffix(".gz").rpartition(".")[2]
    with reading(url), open_unpacked(url) as file:
        if reader := {"parquet": pd.read_parquet, "npy": np.load}.get(kind):
            return reader(file)
        if kind == "jsonl":
            return pd.read_json(file, lines=True, dtype=False)
        separator = {"csv": "[,;]", "tsv": "\t"}.get(kind, r"\s+")
        table = pd.read_csv(file, sep=separator, header=None, dtype=str, na_filter=False, engine="python")
    table = table.map(lambda cell: cell.strip('" \ufeff'), na_action="ignore")
    has_header = not re.fullmatch(r"[-+.\d]+", str(table.iloc[0, -1]))
    return table[1:].set_axis(table.iloc[0], axis=1) if has_header else table
