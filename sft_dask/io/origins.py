"""Find the files and folders that an input is read from, and put them under watch."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sft_dask.io.readers.base import Opened, reading
from sft_dask.io.readers.files import locate
from sft_dask.io.rows import Reader
from sft_dask.io.stores.guard import watch
from sft_dask.io.stores.locations import absolute_url, filesystem
from sft_dask.io.stores.versions import Version, blaming


def open_watched(data: Any, open_data: Callable[[], Opened]) -> tuple[Opened, tuple[Version, ...]]:
    """A path's version is taken first, since opening it already reads its header, or all of it."""
    versions = []
    if isinstance(data, str | os.PathLike):
        with reading(given := absolute_url(data)):
            versions.append(watch(_place(given)))
    elif (file := _file_behind(data)) is not None:
        versions.append(watch(file))
    with blaming(versions):
        opened = open_data()
    # Names and labels can lie beside an array, and an object has no path but through its readers.
    readers = [reader for reader in vars(opened).values() if isinstance(reader, Reader)]
    for origin in sorted({origin for reader in readers for origin in _origins(reader)}):
        if not any(f"{origin}/".startswith((f"{known.url}/", f"{known.url}:")) for known in versions):
            with reading(origin):
                versions.append(watch(origin))
    return opened, tuple(versions)


def _place(given: str) -> str:
    """An array of a Zarr group is an input of its own, so that results may be written beside it."""
    url, member = locate(given)
    fs, path = filesystem(url)
    return f"{url}/{member}" if member and not fs.isfile(path) and fs.isdir(f"{path}/{member}") else url


def _file_behind(data: Any) -> str | None:
    """Return the file that a memory map, an h5py data set or an xarray object reads as it is used."""
    library, name = type(data).__module__.partition(".")[0], None
    if isinstance(data, np.memmap):
        name = data.filename
    elif library == "h5py":
        name = data.file.filename
    elif library == "xarray":
        name = data.encoding.get("source")
    return absolute_url(name) if isinstance(name, str | Path) and Path(name).is_file() else None


def _origins(reader: Reader) -> Iterator[str]:
    if reader.origin and ("://" in reader.origin or Path(reader.origin).is_absolute()):
        yield reader.origin
    for part in reader.parts:
        yield from _origins(part)
