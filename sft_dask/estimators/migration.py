"""Search a vector index while its documents are embedded again, as an estimator."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from sft_dask.errors import InputError, TransferWarning
from sft_dask.estimators.base import StoredEstimator
from sft_dask.mapping.recall import unit_rows
from sft_dask.search.backfill import Backfill, as_searched
from sft_dask.search.evaluation import Searches
from sft_dask.search.migration import Migration, fit_migration
from sft_dask.search.ranking import Queries, merge_hits
from sft_dask.settings.allowed import Allowed
from sft_dask.verdict.migration import MigrationVerdict

COUNT = Allowed((), Integral, 1)


class IndexMigration(StoredEstimator):
    """Search an index in which only some documents have the new embedding model's vectors yet.

    The old model's scores, and those of new vectors that a ridge map predicts, decide which places in a
    ranking go to the finished documents. The new model then decides which of those documents get them.
    Work runs on the current `distributed.Client`, or in this process when there is none.

    *Data* is an array, a table with a column of vectors, or a path or URL such as "index.parquet:column".

    Parameters
    ----------
    metric : {"cosine", "dot"}, default="cosine"
        The similarity by which both indexes are searched.

    Attributes
    ----------
    n_documents_, n_finished_ : int
        The documents of the fit, and those among them that had a new vector.
    verdict_ : MigrationVerdict
        What can be known without judged queries.

    See Also
    --------
    SparseFeatureTransformer : Maps queries into the old space, for an index that is never embedded again.

    Examples
    --------
    >>> import numpy as np
    >>> from sft_dask import IndexMigration
    >>> rng = np.random.default_rng(0)
    >>> old = rng.normal(size=(500, 16))
    >>> new = old @ rng.normal(size=(16, 24))
    >>> queries = {"old_queries": old[[7, 400]], "new_queries": new[[7, 400]]}
    >>> new[200:] = np.nan
    >>> migration = IndexMigration().fit(old, new)
    >>> migration.search(old, new, **queries, k=1).tolist()
    [[7], [400]]
    """

    def __init__(self, metric: str = "cosine") -> None:
        self.metric = metric

    def fit(self, old: Any, new: Any) -> Self:
        """Learn from the index as it stands, in one pass. Fit again as the backfill goes on.

        Parameters
        ----------
        old : data of shape (n, d_old)
            Every document's old vector.
        new : data of shape (n, d_new)
            The new vectors: null, NaN or zero until they are made. If both have ids, this needs
            only the finished rows.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._adopt(fit_migration(Backfill.open(old, new), self.metric))
        for text in self.verdict_.warnings:
            warnings.warn(text, TransferWarning, stacklevel=2)
        return self

    def search(
        self, old: Any, new: Any, *, old_queries: Any = None, new_queries: Any, k: int = 10
    ) -> np.ndarray:
        """Rank all documents for each query, exactly and in one pass.

        Parameters
        ----------
        old, new : data
            The index, as for `fit`.
        old_queries : data of shape (n_queries, d_old), default=None
            The queries under the old model. If that model is gone, the map stands in for it.
        new_queries : data of shape (n_queries, d_new)
            The same queries under the new model.
        k : int, default=10
            How many documents to return for each query.

        Returns
        -------
        rows : ndarray of shape (n_queries, min(k, n))
            Positions in `old`, best first.
        """
        COUNT.check("k", k)
        return Searches.open(self._result(), old, new, old_queries, new_queries).search(k)

    def merge(
        self, old_hits: Any, new_hits: Any, *, old_query: Any = None, new_query: Any, k: int = 10
    ) -> np.ndarray:
        """Make one ranking from each store's best hits for one query.

        Parameters
        ----------
        old_hits, new_hits : (ids, old vectors, new vectors)
            About the 100 nearest documents by each model, in any order. The vectors are arrays, lists or
            pandas columns, and a new one is None or NaN if it is not yet made.
        old_query : array of shape (d_old,), default=None
            The query under the old model. If that is gone, only `map_query` can find `old_hits`.
        new_query : array of shape (d_new,)
            The query under the new model.
        k : int, default=10
            How many documents to return.

        Returns
        -------
        ids : ndarray of shape (k,)
            Best first, and fewer if the hits are fewer.
        """
        COUNT.check("k", k)
        queries = self._queries(old_query, new_query)
        return merge_hits(self.result_, queries, {"old_hits": old_hits, "new_hits": new_hits}, k)

    def map_query(self, new_query: Any, old_query: Any = None) -> np.ndarray:
        """Return the vector with which to ask the old index for the hits of a query.

        Parameters
        ----------
        new_query : array of shape (d_new,)
            The query under the new model.
        old_query : array of shape (d_old,), default=None
            The query under the old model, unless that is gone. Together they find better hits than it alone.

        Returns
        -------
        vector : float32 ndarray of shape (d_old,)
            It has length 1.
        """
        queries = self._queries(old_query, new_query)
        return unit_rows(queries.old.weights + queries.trust * queries.rough)[0]

    def evaluate(
        self, old: Any, new: Any, *, old_queries: Any = None, new_queries: Any, qrels: Any
    ) -> pd.DataFrame:
        """Measure each way to search the index against judgements of relevance.

        Parameters
        ----------
        old, new, old_queries, new_queries : data
            As for `search`.
        qrels : table, array or path
            Rows of a query, a document and a grade, or a file in TREC's format. They name rows by id,
            or by position from 0 where the data has no ids.

        Returns
        -------
        scores : DataFrame
            Its rows are "old model", "mapped queries", "moved index", "merged search" and "new model", which
            is NaN until every document is finished. `ndcg` and `recall` are means at a depth of ten.
            `ndcg_gain` is the difference from the old model, or without that from the mapped queries, and
            `ndcg_low` and `ndcg_high` are its paired 90% interval. Recall has the same three columns.
        """
        searches = Searches.open(self._result(), old, new, old_queries, new_queries)
        return searches.evaluate(searches.judgements(qrels))

    def _queries(self, old_query: Any, new_query: Any) -> Queries:
        fitted: Migration = self._result()
        old = None if old_query is None else self._query(old_query, "old_query", fitted.old.mean)
        return Queries.of(fitted, old, self._query(new_query, "new_query", fitted.new.mean))

    def _query(self, query: Any, name: str, like: np.ndarray) -> np.ndarray:
        row = np.asarray(query, np.float32).reshape(1, -1)
        if row.size != len(like) or not np.isfinite(row).all():
            raise InputError(f"{name} must be one vector of {len(like)} finite numbers")
        return as_searched(row, self.result_.metric)

    @classmethod
    def from_result(cls, result: Migration) -> Self:
        return cls(result.metric)._adopt(result)

    def _attributes(self, result: Migration) -> dict[str, Any]:
        counts = {"n_documents_": result.old.count, "n_finished_": result.new.count}
        return counts | {"verdict_": MigrationVerdict.of(result)}
