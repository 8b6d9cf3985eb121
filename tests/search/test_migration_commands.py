import json
from pathlib import Path

import lance
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from embeddings import NEW, OLD, QRELS, QUERIES, partly, table

import sft_dask
from sft_dask.cli.main import run

JUDGED = (
    "--old t.parquet:old --new t.parquet:new --old-queries old.npy --new-queries new.npy --qrels qrels.txt"
)


def cli(line):
    return run([*line.split(), "--quiet"])


def migrate(new):
    table(new).to_parquet("t.parquet")
    assert cli("migrate --old t.parquet:old --new t.parquet:new --out m.zarr --overwrite") == 0


@pytest.fixture(autouse=True)
def half_migrated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("old", "new"):
        np.save(f"{name}.npy", QUERIES[f"{name}_queries"])
    Path("qrels.txt").write_text("".join(f"{query} 0 d{document} 1\n" for query, document, _ in QRELS))
    migrate(partly(0.5))


def test_score_is_a_gate(capsys):
    capsys.readouterr()
    assert cli(f"score m.zarr {JUDGED} --at-least 1.0 --json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["merged search"]["ndcg_low"] > 0
    assert found["new model"]["ndcg"] is None
    assert cli(f"score m.zarr {JUDGED} --at-least 2") == 3
    assert "the merged search has" in capsys.readouterr().err
    assert cli(f"score m.zarr {JUDGED.replace('--old-queries old.npy', '')} --at-least 1") == 2


def test_a_finished_backfill_does_not_pass_on_the_old_models_help(capsys):
    migrate(NEW + np.random.default_rng(0).normal(0, 0.09, NEW.shape))
    assert cli(f"score m.zarr {JUDGED} --at-least 1") == 3
    assert "but the new model has" in capsys.readouterr().err


def test_only_judgements_make_a_claim_on_quality(capsys):
    assert cli("inspect m.zarr") == cli("report m.zarr --out plain.html") == 0
    assert "only judged queries can tell" in capsys.readouterr().out
    assert "<img" not in Path("plain.html").read_text()
    assert cli(f"report m.zarr {JUDGED} --out judged.html") == 0
    assert "<img" in Path("judged.html").read_text()


@pytest.mark.parametrize("name", ["index.parquet", "index.lance", "index.csv", "index.jsonl"])
def test_a_moved_index_keeps_its_other_columns(name):
    codes = [f"{at:05}" if at % 7 else None for at in range(1500)]
    frame = pd.DataFrame({"id": np.arange(1500)[::-1], "embedding": OLD.tolist(), "code": codes})
    {
        "parquet": lambda: frame.to_parquet(name, row_group_size=400),
        "lance": lambda: lance.write_dataset(frame, name),
        "csv": lambda: frame.to_csv(name, index=False),
        "jsonl": lambda: frame.to_json(name, orient="records", lines=True),
    }[name.split(".")[1]]()
    flags = "--inverse --float32 --normalize --vector-column vector --keep-columns"
    assert cli(f"transform m.zarr {name}:embedding {flags} --out moved.parquet") == 0
    moved = pq.read_table("moved.parquet")
    assert moved.column_names == ["id", "code", "vector"]
    assert moved["vector"].type == pa.list_(pa.float32(), 48)
    assert [code or None for code in moved["code"].to_pylist()] == codes
    vectors = np.array(moved["vector"].to_pylist())
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert np.vecdot(vectors, NEW).mean() > 0.85


def test_a_column_of_vectors_in_csv_is_pgvectors_text_and_onnx_agrees():
    assert cli("transform m.zarr t.parquet:old --inverse --vector-column v --out moved.csv") == 0
    assert cli("export m.zarr --inverse --out back.onnx") == 0
    moved = pd.read_csv("moved.csv")
    assert moved["id"].tolist() == table(NEW)["id"].tolist()
    (expected,) = onnxruntime.InferenceSession("back.onnx").run(None, {"X": 3 * OLD})
    np.testing.assert_allclose([json.loads(cell) for cell in moved["v"]], expected, atol=1e-5)
    assert cli("transform m.zarr t.parquet:old --inverse --vector-column v --out moved.npy") == 2


def test_a_plain_maps_inverse_is_exported():
    model = sft_dask.SparseFeatureTransformer(gamma=0.1).fit(NEW, OLD)
    (found,) = onnxruntime.InferenceSession(sft_dask.export(model, "back.onnx", inverse=True)).run(
        None, {"X": OLD}
    )
    np.testing.assert_allclose(found, model.inverse_transform(OLD), atol=1e-5)
