"""Results go into a new .h5ad that anndata reads, with all that the input held."""

import anndata
import numpy as np
import pandas as pd
import pytest
from cells import LAYOUTS, random_cells, save_014, saved_cells
from problems import fit_classifier, synthetic
from scipy import sparse

from sft_dask import Input, InputError, TransferClassifier
from sft_dask.cli.main import run
from sft_dask.io.readers import base
from sft_dask.io.writers.outputs import write_blocks
from sft_dask.numerics.row_blocks import dense

pytestmark = pytest.mark.filterwarnings("ignore:::zarr", "ignore:::anndata", "ignore:::mudata")
RESULTS = {"label": np.array(["=B/NK", "007"] * 6), "confidence": np.linspace(0, 1, 12)}


def write_h5ad(path, source, blocks):
    return write_blocks(path, blocks, 12, source=source)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_matrix])
def test_the_input_is_kept_and_the_results_are_added(tmp_path, monkeypatch, layout, wrap):
    monkeypatch.setattr(base, "BLOCK_BYTES", 200)
    monkeypatch.setattr("sft_dask.io.writers.h5ad.MAX_HELD_VALUES", 40)
    prefix, cells = saved_cells(random_cells(0, wrap), tmp_path, layout)
    blocks = np.split(np.rec.fromarrays(list(RESULTS.values()), names=list(RESULTS)), [5])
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


@pytest.mark.parametrize("kind", ["zarr", "h5ad"])
def test_every_kind_of_element_is_kept_with_its_type(tmp_path, kind):
    cells = random_cells(0)
    cells.obs["note"] = pd.array(["a", None] * 6, "string")
    cells.obsm["#HTO"] = np.ones((12, 2), bool)
    table = pd.DataFrame({"gene": ["CD3E", "MS4A1"], "hits": pd.array([1, None], "Int8")})
    cells.uns = {"log1p": {"base": None}, "#cells": 12, "none": np.zeros((0, 3)), "table": table, "empty": {}}
    with anndata.settings.override(allow_write_nullable_strings=True):
        getattr(cells, f"write_{kind}")(
            path := tmp_path / f"in.{kind}", convert_strings_to_categoricals=False
        )
    given = getattr(anndata, f"read_{kind}")(path)
    out = anndata.read_h5ad(write_h5ad(tmp_path / "out.h5ad", Input(path), [np.ones(12)]))
    pd.testing.assert_frame_equal(out.obs.drop(columns="sft_label"), given.obs)
    pd.testing.assert_frame_equal(out.uns.pop("table"), given.uns.pop("table"))
    np.testing.assert_equal((dict(out.uns), dict(out.obsm)), (dict(given.uns), dict(given.obsm)))


def test_numbered_columns_and_keys_get_their_names(tmp_path):
    save_014(cells := random_cells(0), tmp_path / "in.h5ad")
    out = anndata.read_h5ad(write_h5ad(tmp_path / "out.h5ad", Input(tmp_path / "in.h5ad"), [np.ones(12)]))
    pd.testing.assert_frame_equal(out.obs[cells.obs.columns], cells.obs, check_index_type=False)
    np.testing.assert_array_equal(out.layers["counts"], cells.layers["counts"])
    assert list(out.raw.var_names) == list(cells.raw.var_names) and list(out.obsm) == ["X_pca"]


def test_earlier_results_are_not_replaced_and_a_short_result_leaves_no_file(tmp_path):
    random_cells(0).write_h5ad(tmp_path / "0.h5ad")
    for turn in (1, 2):
        write_h5ad(tmp_path / f"{turn}.h5ad", Input(tmp_path / f"{turn - 1}.h5ad"), [np.full(12, turn)])
    assert anndata.read_h5ad(tmp_path / "2.h5ad").obs[["sft_label", "sft_label_2"]].mean().tolist() == [1, 2]
    with pytest.raises(InputError, match="expected 12 rows to write, but got 11"):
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
