import numpy as np
import pytest

from sft_dask.errors import InputError
from sft_dask.numerics.devices import beside, by_strips, namespace, to_device, to_numpy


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
