import pickle

import dask.array as da
import ir_measures
import numpy as np
import pandas as pd
import pytest
from embeddings import NEW, OLD, QRELS, QUERIES, partly, table
from scipy.stats import ttest_rel

import sft_dask
from sft_dask import DataWarning, IndexMigration, Input, InputError, TransferWarning

HALF = partly(0.5)
FITTED = IndexMigration().fit(OLD, HALF)
RANKED = FITTED.search(OLD, HALF, **QUERIES)


def best(queries, index, count=10):
    return np.argsort(-np.nan_to_num(queries @ index.T, nan=-9), axis=1)[:, :count]


def test_search_improves_as_the_backfill_goes_on():
    scores = [
        IndexMigration().fit(OLD, new).evaluate(OLD, new, **QUERIES, qrels=QRELS)["ndcg"]
        for new in map(partly, (0, 0.1, 0.5, 1))
    ]
    merged, (old, new) = [found["merged search"] for found in scores], scores[-1][["old model", "new model"]]
    assert merged[0] == old
    assert merged == sorted(merged)
    assert merged[2] > old + (new - old) / 3
    assert np.isnan(scores[2]["new model"])


def test_without_the_old_model_the_merged_search_beats_either_map_alone():
    ndcg = FITTED.evaluate(OLD, HALF, new_queries=QUERIES["new_queries"], qrels=QRELS)["ndcg"]
    assert np.isnan(ndcg["old model"])
    assert ndcg["merged search"] > max(ndcg["mapped queries"], ndcg["moved index"]) + 0.03


@pytest.mark.parametrize("is_gone", [False, True])
def test_merging_each_stores_hits_gives_the_exact_search(is_gone):
    new_queries, frame = QUERIES["new_queries"][:40], table(HALF)
    old_queries = None if is_gone else QUERIES["old_queries"][:40]
    exact = FITTED.search(OLD, HALF, old_queries=old_queries, new_queries=new_queries)
    agreed = []
    for at, query in enumerate(new_queries):
        old_query = None if is_gone else old_queries[at]
        asked = (FITTED.map_query(query, old_query), OLD), (query, HALF)
        hits = [frame.iloc[best(vector[None], index, 100)[0]] for vector, index in asked]
        found = FITTED.merge(
            *((h["id"], h["old"], h["new"]) for h in hits), old_query=old_query, new_query=query
        )
        agreed.append(found == frame["id"].to_numpy()[exact[at]])
    assert np.mean(agreed) > 0.97


def test_merge_takes_few_hits_or_none_and_names_bad_ones():
    query = {"old_query": OLD[0], "new_query": NEW[0]}
    some, none = ([5, 0], OLD[[5, 0]], [None, NEW[0].tolist()]), ([], [], [])
    assert FITTED.merge(some, none, **query).tolist() == [0, 5]
    assert FITTED.merge(none, none, **query).tolist() == []
    with pytest.raises(InputError, match=r"new_hits must be .* widths 32 and 48"):
        FITTED.merge(some, ([0], NEW[:1], OLD[:1]), **query)
    with pytest.raises(InputError, match="old_query must be one vector of 32"):
        FITTED.merge(some, some, old_query=NEW[0], new_query=NEW[0])


def test_every_form_of_the_index_gives_one_ranking(tmp_path):
    (frame := table(HALF)).to_parquet(path := tmp_path / "index.parquet", row_group_size=400)
    finished = frame[["id", "new"]].dropna().sample(frac=1, random_state=0)
    for old, new in [
        (f"{path}:old", f"{path}:new"),
        (Input(frame[["id", "old"]], id_column="id"), Input(finished, id_column="id")),
        (da.from_array(OLD, chunks=(100, 32)), da.from_array(HALF, chunks=(700, 48))),
        (OLD * np.arange(1, 1501)[:, None], np.nan_to_num(HALF)),
    ]:
        assert np.mean(IndexMigration().fit(old, new).search(old, new, **QUERIES) == RANKED) > 0.995


def test_the_dot_product_keeps_the_lengths():
    old = OLD * np.random.default_rng(0).uniform(0.5, 2, (1500, 1))
    found = IndexMigration("dot").fit(old, partly(0)).search(old, partly(0), **QUERIES)
    np.testing.assert_array_equal(found, best(QUERIES["old_queries"], old))


def test_it_is_saved_and_pickled_without_rows(tmp_path):
    FITTED.save(tmp_path / "m.zarr")
    for again in (sft_dask.load(tmp_path / "m.zarr"), pickle.loads(pickle.dumps(FITTED))):
        np.testing.assert_array_equal(again.search(OLD, HALF, **QUERIES), RANKED)
    one = IndexMigration().fit(OLD, np.where(np.arange(1500)[:, None] == 3, NEW, np.nan))
    assert one.n_finished_ == 1
    assert not one.result_.new.mean.any()
    assert not one.result_.centre.any()
    with pytest.raises(InputError, match="needs 20 documents with both vectors"):
        one.map_query(NEW[0])


def test_bad_indexes_are_named():
    broken = HALF.copy()
    broken[7] = np.where(np.arange(48) == 5, np.nan, NEW[7])
    for new, message in [
        (broken, "row 7 .* some columns only"),
        (NEW[:100], "has 1,500 rows, but new has 100"),
    ]:
        with pytest.raises(InputError, match=message):
            IndexMigration().fit(OLD, new)
    with pytest.raises(InputError, match="expecting 32 features"):
        FITTED.search(OLD, HALF, old_queries=NEW[:3], new_queries=NEW[:3])
    with pytest.warns(TransferWarning, match="no better than shuffled"):
        IndexMigration().fit(OLD, HALF[::-1])


def test_the_measures_are_those_of_ir_measures(tmp_path):
    """Grades of 0 to 3, more than ten relevant documents, unjudged queries, and a document that is absent."""
    rng = np.random.default_rng(0)
    judged = [
        (query, f"d{document}", rng.integers(4) * (query != 9))
        for query in range(0, 200, 3)
        for document in [*best(QUERIES["new_queries"][[query]], NEW, 1 + query % 25)[0], 9999]
    ]
    (path := tmp_path / "qrels.txt").write_text("".join(f"{q} 0 {d} {grade}\n" for q, d, grade in judged))
    with pytest.warns(DataWarning, match="documents that the index lacks"):
        found = FITTED.evaluate(table(HALF)[["id", "old"]], HALF, **QUERIES, qrels=path)
    measures, each = {"ndcg": ir_measures.nDCG @ 10, "recall": ir_measures.R @ 10}, {}
    for way, ranked in {"merged search": RANKED, "old model": best(QUERIES["old_queries"], OLD)}.items():
        run = {
            str(q): {f"d{d}": -float(rank) for rank, d in enumerate(rows)} for q, rows in enumerate(ranked)
        }
        for name, measure in measures.items():
            values = ir_measures.iter_calc([measure], ir_measures.read_trec_qrels(str(path)), run)
            each[way, name] = [value.value for value in values]
            assert found.loc[way, name] == pytest.approx(np.mean(each[way, name]))
    interval = ttest_rel(each["merged search", "ndcg"], each["old model", "ndcg"]).confidence_interval(0.9)
    assert tuple(found.loc["merged search", ["ndcg_low", "ndcg_high"]]) == pytest.approx(interval)


def test_judgements_are_read_as_they_are_kept(tmp_path):
    frame = pd.DataFrame(QRELS, columns=["query-id", "corpus-id", "score"])
    frame.to_csv(tmp_path / "beir.tsv", sep="\t", index=False)
    frame.iloc[:, ::-1].to_csv(tmp_path / "turned.csv", encoding="utf-8-sig", quoting=1)
    frame.to_csv(tmp_path / "bare.csv", sep=";", header=False, index=False)
    frame.to_parquet(tmp_path / "qrels.parquet")
    np.save(tmp_path / "qrels.npy", QRELS.astype(float))
    expected = FITTED.evaluate(OLD, HALF, **QUERIES, qrels=QRELS)
    for qrels in (frame, *tmp_path.iterdir()):
        pd.testing.assert_frame_equal(FITTED.evaluate(OLD, HALF, **QUERIES, qrels=qrels), expected)
    for qrels, message in [(QRELS[:, :2], "a number as its grade"), (QRELS + 5000, "no query of qrels")]:
        with pytest.raises(InputError, match=message):
            FITTED.evaluate(OLD, HALF, **QUERIES, qrels=qrels)
