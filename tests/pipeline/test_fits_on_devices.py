"""Whole fits on the stand-ins for a GPU, and on machines that lack the device."""

import numpy as np
import pytest
from problems import fit_classifier, fit_map, flags, stored, synthetic

from sft_dask import SparseFeatureTransformer, TransferClassifier, load
from sft_dask.cli.main import run
from sft_dask.errors import InputError
from sft_dask.numerics import devices

TASK = synthetic()
GIVEN = {"gamma": 1.0, "scaling": "standard"}


@pytest.fixture
def lose_devices(monkeypatch):
    """Return a function after which this process has only its CPU."""

    def find(device):
        if device != "cpu":
            raise InputError("no such device")
        return np, "cpu"

    def lose():
        monkeypatch.setattr(devices, "_find", find)
        devices.device_or_cpu.cache_clear()

    yield lose
    devices.device_or_cpu.cache_clear()


def test_the_moments_the_solver_and_prediction_use_the_device_and_agree_with_the_cpu(device, monkeypatch):
    expected = fit_classifier(TransferClassifier(), TASK)
    for module in ("stats.moments", "solver.columns", "stats.scaling", "classification.kernel_scores"):

        def note(array, where, module=module):
            used.add((module, where))
            return devices.to_device(array, where)

        monkeypatch.setattr(f"sft_dask.{module}.to_device", note)
    used = set()
    found = fit_classifier(TransferClassifier(SparseFeatureTransformer(device=device)), TASK)
    for method, rows in (("predict_proba", TASK["target"]), ("transform", TASK["source"])):
        ours, theirs = (model.transformer_ if method == "transform" else model for model in (found, expected))
        np.testing.assert_allclose(getattr(ours, method)(rows), getattr(theirs, method)(rows), atol=1e-4)
    assert len({module for module, where in used if where == device}) == 4


def test_a_model_opens_and_predicts_without_its_device(tmp_path, lose_devices):
    fitted = fit_classifier(TransferClassifier(SparseFeatureTransformer(device="strict")), TASK)
    labels, mapped = fitted.predict(TASK["target"]), fitted.transformer_.transform(TASK["source"])
    fitted.save(tmp_path / "model.zarr")
    lose_devices()
    opened = load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(opened.predict(TASK["target"]), labels)
    np.testing.assert_allclose(opened.transformer_.transform(TASK["source"]), mapped)


@pytest.mark.parametrize("column_blocks", ["auto", 2])
def test_a_driver_needs_no_device_if_its_workers_have_it(client, tmp_path, lose_devices, column_blocks):
    task = stored(TASK, tmp_path) | {"source": TASK["source"]}  # one pass on the workers, and one here
    expected = fit_map(SparseFeatureTransformer(**GIVEN), TASK).mapping_
    lose_devices()
    found = fit_map(SparseFeatureTransformer(device="strict", column_blocks=column_blocks, **GIVEN), task)
    np.testing.assert_allclose(found.mapping_, expected, atol=1e-8)


def test_a_worker_without_the_gpu_is_named(client):
    with pytest.raises(InputError, match=r"worker .* cannot use device='cuda:99'"):
        fit_map(SparseFeatureTransformer(device="cuda:99"), TASK)


def test_the_command_refuses_a_missing_gpu_and_leaves_nothing(tmp_path, capsys):
    given, out = flags(stored(TASK, tmp_path / "inputs")), str(tmp_path / "model.zarr")
    assert run(["fit", *given, "--device", "cuda:99", "--out", out]) == 2
    assert "device='cuda:99'" in capsys.readouterr().err
    assert [entry.name for entry in tmp_path.iterdir()] == ["inputs"]


def test_a_checkpoint_resumes_on_another_device(tmp_path):
    settings = GIVEN | {"checkpoint": tmp_path / "checkpoint"}
    first = fit_map(SparseFeatureTransformer(device="strict", **settings), TASK)
    second = fit_map(SparseFeatureTransformer(tol=1e-6, **settings), TASK)
    assert second.n_iter_ > first.n_iter_
    assert second.history_[: first.n_iter_] == first.history_
