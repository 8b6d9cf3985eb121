"""Rows that are unknown or outside get no label in a table, and cells get what a biologist needs."""

import anndata
import numpy as np
import pandas as pd
import pytest
from problems import fit_classifier, synthetic

from sft_dask import TransferClassifier
from sft_dask.cli.main import run

TASK = synthetic(n=300, n_classes=4)
ROWS = np.vstack([TASK["target"][:50], TASK["target"][:1] * 1000])
pytestmark = pytest.mark.filterwarnings("ignore::sft_dask.DataWarning")


@pytest.fixture(scope="module", params=[np.arange(4), np.array(["B", "L2/3", "status", "T"])])
def model(request):
    return fit_classifier(TransferClassifier(), TASK | {"labels": request.param[TASK["labels"]]})


@pytest.fixture
def predicted(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    np.save(tmp_path / "rows.npy", ROWS)

    def predict(name, *flags):
        paths = [str(tmp_path / part) for part in ("model.zarr", "rows.npy", name)]
        assert run(["predict", *paths[:2], "--out", paths[2], *flags]) == 0
        return paths[2]

    return predict


def test_a_table_withholds_the_label_and_a_bare_array_holds_it(model, predicted):
    labels = model.predict(ROWS).tolist()
    for table in (pd.read_csv(predicted("out.csv")), pd.read_parquet(predicted("out.parquet"))):
        assert list(table) == ["label", "status", "guess"]
        assert table.status.tolist() == ["ok"] * 50 + ["outside"]
        assert table.label[:50].tolist() == labels[:50] and pd.isna(table.label[50])
        assert table.guess.tolist() == labels
    assert np.load(predicted("out.npy")).tolist() == labels
    scores = pd.read_parquet(predicted("scores.parquet", "--probabilities"))
    np.testing.assert_allclose(scores.iloc[:, :4].to_numpy(), model.predict_proba(ROWS))
    assert scores.iloc[50, 4] == "outside"


def test_cells_get_probabilities_an_embedding_and_the_verdict(model, predicted):
    cells = anndata.read_h5ad(predicted("out.h5ad"))
    assert cells.obs.sft_label[:50].tolist() == model.predict(ROWS[:50]).tolist()
    assert pd.isna(cells.obs.sft_label.iloc[50]) and cells.obs.sft_status.iloc[50] == "outside"
    np.testing.assert_allclose(cells.obsm["sft_probabilities"], model.predict_proba(ROWS), atol=1e-6)
    np.testing.assert_allclose(cells.obsm["X_sft"], ROWS, rtol=1e-6)
    notes = cells.uns["sft"]
    assert list(notes["classes"]) == model.classes_.tolist() and notes["verdict"] == str(model.verdict_)
    assert notes["accuracy"]["low"] == model.verdict_.accuracy.low
