"""Two devices that take a GPU's path on the CPU. Importing this adds them to the process.

"strict" is array-api-strict, on a device that NumPy cannot read, and "torch" is PyTorch.
"""

import re
from importlib import import_module

import array_api_strict as strict
from distributed.protocol import dask_serialize

from sft_dask.numerics import devices

StrictArray = type(strict.asarray(0))
find, move = devices._find, StrictArray.to_device


def find_stand_in(device):
    if device == "torch":
        return import_module("array_api_compat.torch"), "cpu"
    return (strict, strict.Device("device1")) if device == "strict" else find(device)


def move_by_name(array, device, **options):
    """The GPU libraries call the host "cpu"."""
    return move(array, strict.Device("CPU_DEVICE") if device == "cpu" else device, **options)


@dask_serialize.register(StrictArray)
def refuse_bare_array(array):
    """Dask's own serialiser calls `numpy()` on a bare tensor, which fails on a GPU."""
    raise TypeError("can't convert a device's array to numpy")


devices._find, StrictArray.to_device = find_stand_in, move_by_name
devices.DEVICE_NAME = re.compile(f"{devices.DEVICE_NAME.pattern}|strict|torch")
