"""The device of the fit in progress, as each process sees it."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from sft_dask.execution.context import current_client, holding
from sft_dask.execution.preflight import check_device
from sft_dask.numerics.devices import device_or_cpu

_device: ContextVar[str] = ContextVar("device", default="cpu")


def fitting_on(device: str) -> AbstractContextManager[None]:
    """Refuse a device that the workers lack, or that this machine lacks if there are none."""
    check_device(current_client(), device)
    return holding(_device, device)


def current_device() -> str:
    return _device.get()


def own_device(device: str) -> str:
    """Return the device for work in this process. A driver may lack the GPU that its workers have."""
    return device_or_cpu(device) if current_client() else device
