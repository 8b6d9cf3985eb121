"""Files that earlier releases wrote. They are never regenerated, and must keep giving these answers."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from formats import write_version_3
from formats.write_version_2 import answers

from sft_dask import SparseFeatureTransformer, load, moments
from sft_dask.cli.main import run
from sft_dask.progress import Progress, reporting_to

FOLDER = Path(__file__).parent / "formats" / "version-1"
ROWS = dict(np.load(FOLDER / "rows.npz"))


def test_a_classifier_with_preparation(tmp_path):
    model = load(FOLDER / "classifier.zarr")
    np.testing.assert_array_equal(model.predict(ROWS["target"]), ROWS["predicted"])
    np.testing.assert_allclose(model.predict_proba(ROWS["target"]), ROWS["probabilities"], atol=1e-9)
    np.testing.assert_allclose(model.transformer_.transform(ROWS["source"]), ROWS["mapped"], atol=1e-9)
    assert model.verdict_.agreement.rate == ROWS["agreement"]
    assert run(["report", str(FOLDER / "classifier.zarr"), "--out", str(tmp_path / "report.html")]) == 0


def test_a_linear_classifier():
    np.testing.assert_array_equal(load(FOLDER / "svm.zarr").predict(ROWS["target"]), ROWS["svm_predicted"])


def test_moments_and_converted_rows():
    for found in (load(FOLDER / "moments.zarr"), moments(FOLDER / "table.zarr")):
        np.testing.assert_allclose(found.covariance, np.cov(ROWS["target"].T))
        assert found.feature_names == ("a", "b", "c")


def test_a_checkpoint_resumes_without_a_pass_and_ends_at_the_stored_transformer(tmp_path):
    stages = set()

    class Listener(Progress):
        def update(self, stage, *_):
            stages.add(stage)

    checkpoint = shutil.copytree(FOLDER / "checkpoint", tmp_path / "checkpoint")
    transformer = SparseFeatureTransformer(gamma=1, scaling="standard", tol=1e-8, checkpoint=checkpoint)
    with reporting_to(Listener()):
        transformer.fit(ROWS["paired_source"], ROWS["paired_target"], X_target=ROWS["target"])
    assert stages == {"Solving"}
    stored = load(FOLDER / "transformer.zarr")
    np.testing.assert_allclose(transformer.mapping_, stored.mapping_, atol=1e-6)
    assert transformer.objective_ == pytest.approx(stored.objective_)


def test_the_models_of_version_2_give_their_answers():
    folder = FOLDER.with_name("version-2")
    models = {name: load(folder / f"{name}.zarr") for name in ("matched", "classifier", "regressor")}
    assert models["matched"].verdict_.matching.kept and models["regressor"].transformer_.prior_
    rows = np.load(folder / "rows.npz")
    for name, found in answers(models, rows).items():
        np.testing.assert_allclose(found, rows[name], atol=1e-6, err_msg=name)


@pytest.mark.filterwarnings("ignore::sft_dask.DataWarning")
def test_the_models_of_version_3_give_their_answers(tmp_path):
    with tarfile.open(FOLDER.with_name("version-3.tar.xz")) as packed:
        packed.extractall(tmp_path, filter="data")
    models = {path.stem: load(path) for path in tmp_path.glob("*.zarr")}
    found = write_version_3.answers(models, dict(np.load(tmp_path / "rows.npz")), tmp_path / "query.h5ad")
    expected = np.load(tmp_path / "answers.npz")
    assert set(found) == set(expected)
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5, rtol=1e-5, err_msg=name)
