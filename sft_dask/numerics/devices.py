"""Where arrays live. Kernels are written once, against the array API, and run where their arguments are.

A device is named by a string, which each process resolves for itself. So a driver without a GPU can
send work to workers that have one.
"""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from sft_dask.errors import InputError

Array: TypeAlias = Any
"""An array of NumPy, CuPy, PyTorch or another library that follows the array API."""

STRIP_BYTES = 2**17
DEVICE_NAME = re.compile(r"cpu|cuda(:[0-9]+)?")


def namespace(array: Array) -> Any:
    """Return the array API functions for `array`. NumPy has its own, which are faster than wrapped ones."""
    return np if isinstance(array, np.ndarray | np.generic) else compat.array_namespace(array)


def check_device_name(device: object) -> None:
    if not isinstance(device, str) or not DEVICE_NAME.fullmatch(device):
        raise InputError(f"device must be 'cpu', 'cuda' or a numbered GPU such as 'cuda:1', not {device!r}")


def use_device(device: str) -> tuple[Any, Any]:
    """Return the namespace and its own handle of `device`, or raise an error if this machine lacks it."""
    xp, handle = _find(device)
    if compat.is_cupy_namespace(xp):
        handle.use()  # CuPy computes on the thread's current GPU, wherever the arguments are
    elif compat.is_torch_namespace(xp):
        # Programs often allow TF32, whose three digits are too few for covariances and the solver's tol.
        import_module("torch").set_float32_matmul_precision("highest")
    return xp, handle


@cache
def device_or_cpu(device: str) -> str:
    """Return `device` if this machine has it. A model fitted on a GPU must also run without one."""
    check_device_name(device)
    try:
        _find(device)
    except InputError:
        return "cpu"
    return device


def to_device(array: np.ndarray, device: str) -> Array:
    """Copy `array` to `device`, with its dtype. For the CPU it is returned as it is."""
    if device == "cpu":
        return array
    xp, handle = use_device(device)
    return xp.asarray(_shareable(array), device=handle)


def beside(values: Any, other: Array, dtype: Any = None) -> Array:
    """Return `values` on the device of `other`, as `dtype` or else as the dtype of `other`."""
    if isinstance(other, np.ndarray):
        return np.asarray(values, dtype or other.dtype)
    if isinstance(values, np.ndarray):
        values = _shareable(values)
    return namespace(other).asarray(values, dtype=dtype or other.dtype, device=compat.device(other))


def to_numpy(array: Array) -> np.ndarray:
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    return np.asarray(compat.to_device(array, "cpu"))


def into(buffer: Array | None, function: Callable[..., Array], *arguments: Any) -> Array:
    """Return `function(*arguments)`, in `buffer` if that is NumPy's.

    Fresh pages cost many times the arithmetic that fills them. The GPU libraries pool their memory.
    """
    return function(*arguments, out=buffer) if isinstance(buffer, np.ndarray) else function(*arguments)


def by_strips(update: Callable[..., None], *arrays: Array) -> None:
    """Call `update`, which works in place and entry by entry, on the same rows of each array in turn.

    A strip stays in the CPU's cache, so several operations cost one trip to memory.
    """
    first = arrays[0]
    if not isinstance(first, np.ndarray) or first.nbytes < 8 * STRIP_BYTES or not first.flags.c_contiguous:
        return update(*arrays)
    step = max(STRIP_BYTES // first[0].nbytes, 1)
    for start in range(0, len(first), step):
        update(*(array[start : start + step] for array in arrays))


def _shareable(array: np.ndarray) -> np.ndarray:
    """PyTorch refuses negative strides, and warns of arrays that are read-only."""
    return np.require(array, requirements=["C_CONTIGUOUS", "WRITEABLE"])


@cache
def _find(device: str) -> tuple[Any, Any]:
    check_device_name(device)
    if device == "cpu":
        return np, "cpu"
    index = int(device.partition(":")[2] or 0)
    counts = {library: _count_gpus(library) for library in ("torch", "cupy") if find_spec(library)}
    if index < counts.get("torch", 0):
        return import_module("array_api_compat.torch"), f"cuda:{index}"
    if index < counts.get("cupy", 0):
        return import_module("array_api_compat.cupy"), import_module("cupy").cuda.Device(index)
    if not counts:
        raise InputError(f"device={device!r} needs PyTorch or CuPy: pip install 'sft-dask[gpu]'")
    found = " and ".join(f"{library} finds {count}" for library, count in counts.items())
    raise InputError(
        f"device={device!r} asks for a GPU that this machine does not have: {found}. "
        "Use device='cpu', or check the driver and CUDA_VISIBLE_DEVICES"
    )


def _count_gpus(library: str) -> int:
    try:
        cuda = import_module(library).cuda
        return cuda.device_count() if library == "torch" else cuda.runtime.getDeviceCount()
    except (ImportError, OSError, RuntimeError):  # CuPy raises where there is no driver
        return 0
