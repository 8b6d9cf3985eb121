"""What release 0.2.0 wrote with `formats/write_release_0_2.py` opens whole, and gives the same answers."""

import pickle
import re
import shutil
import tarfile
from pathlib import Path

import joblib
import numpy as np
import pytest
from formats.write_release_0_2 import GRID, PICKLED_ONLY, answers, checkpointed, swept
from sklearn.linear_model import LogisticRegression

from sft_dask import SparseFeatureTransformer, TransferRegressor, load, sweep
from sft_dask.progress import Progress, reporting_to

STORED = (
    *("matched", "narrow_map", "explicit_map", "banded_map"),
    *("classifier", "rooted", "prepared", "plain", "given"),
    *("regressor", "two_values"),
)
KINDS = ("matched", "classifier", "regressor")
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "ignore::sft_dask.DataWarning",
    "ignore::sft_dask.TransferWarning",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with tarfile.open(Path(__file__).parent / "formats" / "release-0.2.0.tar.xz") as packed:
        packed.extractall(unpacked := tmp_path_factory.mktemp("release"), filter="data")
    return unpacked


@pytest.fixture(scope="module")
def rows(folder):
    return dict(np.load(folder / "rows.npz"))


def assert_same_answers(name, model, folder, rows):
    expected = np.load(folder / "answers.npz")
    for key, found in answers(name, model.set_params(on_failed_check="warn"), rows).items():
        kept = slice(16) if key == "sets" else ...  # a stretched row is outside, and so has an empty set
        np.testing.assert_allclose(
            np.asarray(found)[kept], expected[f"{name}.{key}"][kept], atol=1e-6, rtol=1e-6, err_msg=key
        )


@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_gives_its_answers_and_can_be_stored_again(name, folder, rows, tmp_path):
    model = load(folder / f"{name}.zarr")
    model.save(tmp_path / "again.zarr")
    for twin in (model, load(tmp_path / "again.zarr")):
        assert_same_answers(name, twin, folder, rows)


@pytest.mark.parametrize("name", STORED + PICKLED_ONLY)
def test_a_pickled_model_gives_its_answers_and_can_be_pickled_again(name, folder, rows):
    if name == "given":
        pytest.importorskip("sklearn", "1.8", "it holds a LogisticRegression of a later scikit-learn")
        if hasattr(LogisticRegression(), "alpha"):
            pytest.skip("scikit-learn 1.10 cannot use its own earlier pickles of a LogisticRegression")
    model = joblib.load(folder / f"{name}.joblib")
    # A new pickle names the estimators alone, so that moving any other class cannot break it.
    assert set(re.findall(rb"sft_dask\.(\w+)", pickle.dumps(model))) == {b"estimators"}
    for twin in (model, pickle.loads(pickle.dumps(model))):
        assert_same_answers(name, twin, folder, rows)


def test_the_other_public_objects_open(folder, rows):
    objects = pickle.loads((folder / "objects.pickle").read_bytes())
    unprepared = SparseFeatureTransformer(gamma=0.5, source_prepare=None, target_prepare=None)
    assert repr(objects["unfitted"]) == repr(TransferRegressor(unprepared))
    for found in (objects["moments"], load(folder / "moments.zarr")):
        np.testing.assert_allclose(found.covariance, np.cov(rows["target"].T))
    assert objects["input"].id_column == "id"
    assert list(map(str, objects["verdicts"])) == [str(load(folder / f"{n}.zarr").verdict_) for n in KINDS]
    assert "Peak on the driver" in str(objects["plan"])
    assert objects["sweep"].best_estimator.verdict_.n_pairs == 15


@pytest.mark.parametrize("name", KINDS)
def test_a_checkpoint_resumes_without_a_pass(name, folder, rows, tmp_path):
    stages = set()

    class Listener(Progress):
        def update(self, stage, *_):
            stages.add(stage)

    shutil.copytree(folder / f"{name}.checkpoint", tmp_path / f"{name}.checkpoint")
    resumed, (first, rest) = checkpointed(rows, tmp_path)[name]
    with reporting_to(Listener()):
        resumed.fit(*first, **rest)
    assert stages and not any(stage.startswith("Reading") for stage in stages)
    fresh = answers(
        name, checkpointed(rows, None)[name][0].set_params(on_failed_check="warn").fit(*first, **rest), rows
    )
    for key, found in answers(name, resumed.set_params(on_failed_check="warn"), rows).items():
        np.testing.assert_allclose(found, fresh[key], atol=0.05, err_msg=key)


@pytest.mark.parametrize("name", KINDS)
def test_a_sweep_is_reused(name, folder, rows, tmp_path):
    out = shutil.copytree(folder / f"{name}.sweep", tmp_path / "sweep")
    model, (first, rest) = swept(rows)[name]
    result = sweep(model, GRID, *first, **rest, out=out)
    assert "0 run now, 2 stored earlier" in str(result)
    np.testing.assert_array_equal(result.trials["score"], np.load(folder / "answers.npz")[f"{name}.sweep"])
