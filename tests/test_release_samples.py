"""What release 0.1.0 wrote with `formats/write_samples.py` opens whole, and gives the same answers."""

import pickle
import shutil
from dataclasses import dataclass, fields
from pathlib import Path

import joblib
import numpy as np
import pytest
from formats.write_samples import GRID, arguments, checkpointed
from sklearn.base import clone

from sft_dask import InputError, SparseFeatureTransformer, TransferClassifier, load, sweep
from sft_dask.io import schema
from sft_dask.io.archives import archive
from sft_dask.io.archives.checkpoint import open_checkpoint
from sft_dask.progress import Progress, reporting_to
from sft_dask.settings.fit import MapSettings
from sft_dask.stats.scaling import Scale

FOLDER = Path(__file__).parent / "formats" / "release-0.1.0"
ROWS = dict(np.load(FOLDER / "rows.npz"))
LABELLED, OTHERS = arguments(ROWS)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def unpickled(name):
    return joblib.load(FOLDER / f"{name}.joblib")


@pytest.mark.parametrize("name", ["classifier", "prepared", "given", "baseline"])
def test_a_pickled_classifier_predicts_the_same_and_can_be_pickled_and_fitted_again(name):
    model = unpickled(name)
    for twin in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(ROWS["target"]), ROWS[name])
    assert clone(model).fit(*LABELLED, **OTHERS).score(ROWS["target"], ROWS["labels"]) > 0.5


@pytest.mark.parametrize("name", ["transformer", "explicit"])
def test_a_pickled_transformer_maps_the_same(name):
    np.testing.assert_allclose(unpickled(name).transform(ROWS["source"]), ROWS[name], atol=1e-9)


def test_a_pickled_classifier_is_the_stored_one_and_can_be_stored(tmp_path):
    model, stored = unpickled("classifier"), load(FOLDER / "classifier.zarr")
    model.save(tmp_path / "again.zarr")
    for twin in (model, stored, load(tmp_path / "again.zarr")):
        np.testing.assert_allclose(twin.predict_proba(ROWS["target"]), ROWS["probabilities"], atol=1e-9)
        assert str(twin.verdict_) == str(stored.verdict_) and twin.verdict_.agreement.rate > 0.5
        assert twin.transformer_.history_ == stored.transformer_.history_
        assert twin.transformer_.feature_names_in_.tolist() == list("wxyz")


def test_the_other_public_objects_unpickle():
    expected = TransferClassifier(
        SparseFeatureTransformer(gamma=0.5, source_prepare=None, target_prepare=None)
    )
    assert repr(unpickled("unfitted")) == repr(expected)
    np.testing.assert_allclose(unpickled("moments").covariance, np.cov(ROWS["target"].T))
    assert unpickled("input").id_column == "id"
    assert unpickled("sweep").best_estimator.score(ROWS["target"], ROWS["labels"]) > 0.5


def test_a_classifiers_checkpoint_resumes_without_a_pass(tmp_path):
    stages = set()

    class Listener(Progress):
        def update(self, stage, *_):
            stages.add(stage)

    checkpoint = shutil.copytree(FOLDER / "checkpoint", tmp_path / "checkpoint")
    with reporting_to(Listener()):
        resumed = checkpointed(checkpoint).fit(*LABELLED, **OTHERS)
    assert stages and not any(stage.startswith("Reading") for stage in stages)
    fresh = checkpointed(None).fit(*LABELLED, **OTHERS)
    np.testing.assert_array_equal(resumed.predict(ROWS["target"]), fresh.predict(ROWS["target"]))
    with pytest.raises(InputError, match="differs in the target rows"):
        checkpointed(checkpoint).fit(*LABELLED, **OTHERS | {"X_target": ROWS["target"]})


def test_a_classifiers_sweep_is_reused(tmp_path):
    folder = shutil.copytree(FOLDER / "sweep", tmp_path / "sweep")
    result = sweep(TransferClassifier(), GRID, *LABELLED, **OTHERS, out=folder, score="soft-agreement")
    assert "0 run now, 2 stored earlier" in str(result)
    np.testing.assert_array_equal(result.trials["score"], ROWS["scores"])


def test_a_newer_setting_refuses_a_checkpoint_only_away_from_its_default(tmp_path):
    open_checkpoint(tmp_path / "kept", {"old": "a"}, {})
    assert open_checkpoint(tmp_path / "kept", {"old": "a", "new": "default"}, {"new": "default"}).url
    with pytest.raises(InputError, match="differs in new"):
        open_checkpoint(tmp_path / "kept", {"old": "a", "new": "other"}, {"new": "default"})


@dataclass
class Renamed:
    shift: float
    divisor: float


def test_a_record_opens_after_its_class_and_a_field_are_renamed(tmp_path, monkeypatch):
    archive.save(tmp_path / "kept", "model", {"scale": Scale(1.0, 2.0)})
    monkeypatch.setattr("sft_dask.stats.scaling.Renamed", Renamed, raising=False)
    monkeypatch.setitem(schema.RECORDS, "Scale", "stats.scaling.Renamed")
    monkeypatch.setitem(schema.RENAMED, "Scale", {"offset": "shift"})
    assert archive.load(tmp_path / "kept", "model")["scale"] == Renamed(1.0, 2.0)


@pytest.mark.parametrize("tag", schema.RECORDS)
def test_each_tag_names_a_dataclass_with_its_renamed_fields(tag):
    names = {field.name for field in fields(schema.record_class(tag))}
    assert set(schema.RENAMED.get(tag, {}).values()) <= names


def test_the_settings_have_the_estimators_defaults():
    assert vars(MapSettings()) == SparseFeatureTransformer().get_params()
