"""Recognise the inputs of a checkpoint or a sweep in the way that its format did."""

from collections.abc import Iterator
from contextlib import contextmanager

from sft_dask.io.stores.locations import file_stamp, local_stamp


@contextmanager
def stamps_of_format(version: int) -> Iterator[None]:
    """Before version 3, a file's fingerprint had its ctime in place of a sample of its content."""
    token = local_stamp.set(file_stamp if version < 3 else local_stamp.get())
    try:
        yield
    finally:
        local_stamp.reset(token)
