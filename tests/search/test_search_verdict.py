"""A plain map between embeddings, and its verdict."""

import warnings

import numpy as np
import pytest
from embeddings import NEW, OLD, QUERIES, collection
from sklearn.preprocessing import normalize

from sft_dask import SparseFeatureTransformer, TransferWarning


def best(queries, index):
    return np.argsort(-queries @ index.T, axis=1)[:, :10]


def recall(found, wanted):
    return (found[:, :, None] == wanted[:, None]).any(axis=2).mean()


def fit(index, **settings):
    model = SparseFeatureTransformer(match_rows=0, **settings)
    return model.fit(NEW[200:500], index[200:500], X_source=NEW[200:], X_target=index[200:])


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_the_verdict_is_of_the_metric_that_it_names(metric):
    old = OLD * np.random.default_rng(0).lognormal(0, 0.3, (1500, 1))
    model, index = fit(old, metric=metric), normalize(old[200:]) if metric == "cosine" else old[200:]
    truth = recall(best(model.transform(NEW[:200]), index), best(old[:200], index))
    assert model.verdict_.recall.estimate == pytest.approx(truth, abs=0.06)
    assert f"by {metric}" in str(model.verdict_)
    assert "no better than that model's own" in str(model.verdict_)


def test_the_verdict_covers_the_moved_index():
    model, others = fit(OLD), slice(1000, 1300)
    moved = normalize(model.inverse_transform(OLD[others]))
    truth = recall(best(NEW[:200], moved), best(NEW[:200], NEW[others]))
    assert model.verdict_.recall.inverse.estimate == pytest.approx(truth, abs=0.06)


def test_an_index_that_is_all_pairs_has_a_recall():
    assert (
        SparseFeatureTransformer().fit(NEW[:200], OLD[:200], X_target=OLD[:200]).verdict_.recall.index_rows
        == 160
    )


@pytest.mark.parametrize("count", [60, 1000])
def test_queries_find_their_documents_as_well_as_by_procrustes(count):
    index, source, queries = collection(n_queries=1000)
    new, old, asked = source[-count:], index[-count:], queries["new_queries"]
    left, _, right = np.linalg.svd((new - new.mean(axis=0)).T @ (old - old.mean(axis=0)), full_matrices=False)
    peer = (asked - new.mean(axis=0)) @ left @ right + old.mean(axis=0)
    ours = (
        SparseFeatureTransformer(match_rows=0).fit(new, old, X_source=source, X_target=index).transform(asked)
    )
    found = [(best(mapped, index) == np.arange(1000)[:, None]).sum() for mapped in (ours, peer)]
    assert found[0] >= found[1] - 10


def test_pairs_of_queries_are_sound_but_those_of_another_model_are_not():
    shift = 0.15 * np.random.default_rng(0).normal(size=32)
    queries, rows = normalize(QUERIES["old_queries"] + shift), {"X_source": NEW, "X_target": OLD}
    model = SparseFeatureTransformer(match_rows=0, on_failed_check="warn")
    with warnings.catch_warnings(action="error"):
        model.fit(QUERIES["new_queries"], queries, **rows)
    with pytest.warns(TransferWarning, match="are unlike those of"):
        model.fit(QUERIES["new_queries"], queries[:, ::-1], **rows)
