import errno
import json
import shutil

import numpy as np
import pytest
import zarr
from problems import fit_classifier, fit_map, synthetic

from sft_dask import SparseFeatureTransformer, TransferClassifier, load
from sft_dask.io.archives import archive

TASK = synthetic()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = fit_classifier(TransferClassifier(), TASK)
    path = tmp_path_factory.mktemp("original") / "model.zarr"
    model.save(path)
    return model, path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "model.zarr")


def chunk(path):
    return next(file for file in path.glob("*/solution.mapping/c/**/*") if file.is_file())


def edit_attributes(path, change):
    metadata = json.loads((path / "zarr.json").read_text())
    change(metadata["attributes"])
    (path / "zarr.json").write_text(json.dumps(metadata))


def test_a_loaded_model_is_the_saved_one(original, path):
    model, loaded = original[0], load(path)
    np.testing.assert_array_equal(loaded.predict_proba(TASK["target"]), model.predict_proba(TASK["target"]))
    np.testing.assert_array_equal(*(each.transformer_.transform(TASK["source"]) for each in (model, loaded)))
    assert loaded.transformer_.history_ == model.transformer_.history_
    assert (loaded.get_params(), repr(loaded.verdict_)) == (model.get_params(), repr(model.verdict_))
    group = zarr.open_group(path, mode="r")
    assert group.attrs["format_version"] == 3
    np.testing.assert_array_equal(group["1/solution.mapping"], model.transformer_.mapping_)


def test_a_transformer_round_trips_with_its_parameters(tmp_path):
    fitted = fit_map(SparseFeatureTransformer("l12", gamma=np.float32(2), source_prepare="svd:5"), TASK)
    fitted.save(tmp_path / "map.zarr")
    loaded = load(tmp_path / "map.zarr")
    assert loaded.get_params() == fitted.get_params()
    np.testing.assert_array_equal(loaded.transform(TASK["source"]), fitted.transform(TASK["source"]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: chunk(path).unlink(),
        lambda path: chunk(path).write_bytes(chunk(path).read_bytes()[:-9]),
        lambda path: chunk(path).write_bytes(b"\x01" + chunk(path).read_bytes()[:-1]),
        lambda path: shutil.rmtree(path / "1" / "classes"),
        lambda path: edit_attributes(path, lambda found: found["content"]["mapping"].update(refine=False)),
        lambda path: (path / "zarr.json").write_text("{"),
    ],
)
def test_damage_is_refused(path, damage):
    damage(path)
    with pytest.raises(OSError, match="damaged"):
        load(path)


def test_a_newer_format_is_refused_by_name(path):
    edit_attributes(path, lambda found: found.update(format_version=99))
    with pytest.raises(ValueError, match="format_version 99"):
        load(path)


def test_nothing_is_replaced_unasked(original, path, tmp_path):
    with pytest.raises(OSError, match="overwrite"):
        original[0].save(path)
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.txt").write_text("mine")
    with pytest.raises(OSError, match="left alone"):
        original[0].save(tmp_path / "thesis", overwrite=True)
    assert [file.name for file in (tmp_path / "thesis").iterdir()] == ["draft.txt"]


@pytest.mark.parametrize("step", ["_write_arrays", "_write_header"])
def test_a_failed_write_keeps_the_earlier_content_and_a_new_one_never_looks_whole(
    tmp_path, monkeypatch, step
):
    old, new = tmp_path / "old", tmp_path / "new"
    archive.save(old, "model", {"values": np.arange(3)})
    working = getattr(archive, step)

    def full(url, content):
        if step == "_write_header" and not content["complete"]:
            return working(url, content)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(archive, step, full)
        for place in (old, new):
            with pytest.raises(OSError, match="No space left"):
                archive.save(place, "model", {"values": np.arange(5)}, overwrite=True)
    assert archive.load(old, "model")["values"].tolist() == [0, 1, 2]
    with pytest.raises(OSError, match="unfinished"):
        archive.load(new, "model")
    for place in (old, new):
        archive.save(place, "model", {"values": np.arange(5)}, overwrite=place == old)
        assert archive.load(place, "model")["values"].tolist() == [0, 1, 2, 3, 4]
        assert len(list(place.iterdir())) == 2


def test_a_write_that_the_kernel_refuses_loses_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    archive.save(tmp_path / "kept", "model", {"values": np.arange(3)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            archive.save(tmp_path / "kept", "model", {"values": np.arange(2**20)}, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert archive.load(tmp_path / "kept", "model")["values"].tolist() == [0, 1, 2]
