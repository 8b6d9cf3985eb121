import sys

import numpy as np
import pytest
from processes import shell

from sft_dask.errors import InputError
from sft_dask.numerics.devices import beside, by_strips, device_or_cpu, namespace, to_device, to_numpy


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool"])
def test_a_reversed_read_only_array_goes_to_a_device_and_back(device, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)[::-1]
    array.flags.writeable = False
    moved = to_device(array, device)
    assert namespace(moved) is not np
    np.testing.assert_array_equal(to_numpy(moved), array, strict=True)


def test_values_join_an_array_in_its_precision(device):
    moved = to_device(np.ones(3, np.float32), device)
    total = to_numpy(moved + beside(np.arange(3.0), moved))
    np.testing.assert_array_equal(total, np.float32([1, 2, 3]), strict=True)


def test_a_missing_gpu_is_an_error_that_names_it():
    with pytest.raises(InputError, match="device='cuda:99'"):
        to_device(np.ones(3), "cuda:99")


@pytest.mark.parametrize("fault", ["raise ImportError('no libcudart')", "class cuda: runtime = Driverless"])
def test_cupy_without_a_driver_finds_no_gpu(tmp_path, monkeypatch, fault):
    driverless = (
        "class Driverless:\n def getDeviceCount(): raise RuntimeError('cudaErrorInsufficientDriver')\n"
    )
    (tmp_path / "cupy.py").write_text(driverless + fault)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with pytest.raises(InputError, match="cupy finds 0"):
            to_device(np.ones(3), "cuda:98")
        assert device_or_cpu("cuda:98") == "cpu"
    finally:
        sys.modules.pop("cupy", None)


def test_pytorch_multiplies_in_full_float32_whatever_the_program_allowed():
    torch = pytest.importorskip("torch")
    torch.set_float32_matmul_precision("high")
    to_device(np.ones(3), "torch")
    assert torch.get_float32_matmul_precision() == "highest"
    assert not torch.backends.cuda.matmul.allow_tf32


def test_the_package_itself_has_no_stand_in():
    program = "from sft_dask.numerics.devices import DEVICE_NAME; print(DEVICE_NAME.match('strict'))"
    assert shell(sys.executable, "-c", program) == "None"


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", ""])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(InputError, match="device must be"):
        to_device(np.ones(3), name)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 2), (1001, 301), (5, 70_000)])
def test_an_update_by_strips_reaches_each_entry_once(shape, order):
    total, step = (np.asarray(part, order=order) for part in np.random.default_rng(0).random((2, *shape)))
    wanted = total + step
    by_strips(lambda total, step: np.add(total, step, out=total), total, step)
    np.testing.assert_array_equal(total, wanted)
