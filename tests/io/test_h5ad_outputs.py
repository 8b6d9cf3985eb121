"""Results go into a new .h5ad that anndata reads, with all that the input held."""

import anndata
import numpy as np
import pandas as pd
import pytest
from cells import LAYOUTS, random_cells, saved_cells
from problems import fit_classifier, synthetic
from scipy import sparse

from sft_dask import Input, InputError, TransferClassifier
from sft_dask.cli.main import run
from sft_dask.io.readers import base
from sft_dask.io.writers.h5ad import write_h5ad
from sft_dask.numerics.row_blocks import dense

pytestmark = pytest.mark.filterwarnings("ignore:::zarr", "ignore:::anndata", "ignore:::mudata")
RESULTS = {"label": np.array(["=B/NK", "007"] * 6), "confidence": np.linspace(0, 1, 12)}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_matrix])
def test_the_input_is_kept_and_the_results_are_added(tmp_path, monkeypatch, layout, wrap):
    monkeypatch.setattr(base, "BLOCK_BYTES", 200)
    prefix, cells = saved_cells(random_cells(0, wrap), tmp_path, layout)
    blocks = [{name: column[span] for name, column in RESULTS.items()} for span in (slice(5), slice(5, 12))]
    out = anndata.read_h5ad(write_h5ad(tmp_path / "out.h5ad", Input(f"{prefix}obsm/X_pca"), blocks))
    pd.testing.assert_frame_equal(out.obs[cells.obs.columns], cells.obs)
    assert {name: list(out.obs[f"sft_{name}"]) for name in RESULTS} == {
        name: list(column) for name, column in RESULTS.items()
    }
    assert (list(out.var_names), list(out.raw.var_names)) == (
        list(cells.var_names),
        list(cells.raw.var_names),
    )
    for part in (lambda data: data.X, lambda data: data.raw.X, lambda data: data.layers["counts"]):
        assert type(part(out)) is type(part(cells))
        np.testing.assert_array_equal(dense(part(out)), dense(part(cells)))
    np.testing.assert_array_equal(out.obsm["X_pca"], cells.obsm["X_pca"])


def test_earlier_results_are_not_replaced_and_a_short_result_leaves_no_file(tmp_path):
    random_cells(0).write_h5ad(tmp_path / "0.h5ad")
    for turn in (1, 2):
        write_h5ad(tmp_path / f"{turn}.h5ad", Input(tmp_path / f"{turn - 1}.h5ad"), [np.full(12, turn)])
    assert anndata.read_h5ad(tmp_path / "2.h5ad").obs[["sft_label", "sft_label_2"]].mean().tolist() == [1, 2]
    with pytest.raises(InputError, match="11 results for the 12 cells"):
        write_h5ad(tmp_path / "3.h5ad", Input(tmp_path / "0.h5ad"), [np.ones(11)])
    assert not list(tmp_path.glob("3.*"))


def test_predict_and_transform_from_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = synthetic()
    model = fit_classifier(TransferClassifier(), task)
    model.save("model.zarr")
    for side in ("source", "target"):
        pd.DataFrame(task[side]).rename(index="cell{}".format, columns="g{}".format).to_csv(f"{side}.csv")
    assert run(["predict", "model.zarr", "target.csv", "--out", "labels.h5ad"]) == 0
    assert run(["transform", "model.zarr", "source.csv", "--out", "mapped.h5ad"]) == 0
    labelled, mapped = anndata.read_h5ad("labels.h5ad"), anndata.read_h5ad("mapped.h5ad")
    assert (labelled.obs_names[3], labelled.var_names[2]) == ("cell3", "g2")
    np.testing.assert_array_equal(labelled.obs["sft_label"], model.predict(task["target"]))
    np.testing.assert_array_equal(mapped.X, task["source"])
    np.testing.assert_allclose(mapped.obsm["X_sft"], model.transformer_.transform(task["source"]))
    assert run(["predict", "model.zarr", "labels.h5ad", "--out", "labels.h5ad", "--overwrite"]) != 0
