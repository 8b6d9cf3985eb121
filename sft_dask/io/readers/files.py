"""From a path to the reader for its format."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from sft_dask.errors import PathError
from sft_dask.io.readers import hdf5, zarr_stores
from sft_dask.io.readers.base import DOWNLOADS, Opened, Request, open_file, reading
from sft_dask.io.readers.formats import FORMATS, format_of
from sft_dask.io.readers.trees import Tree
from sft_dask.io.stores.locations import absolute_url, filesystem


def open_path(path: str | os.PathLike[str], request: Request) -> Opened:
    given = absolute_url(path)
    with reading(given):
        url, member = _found(given, request)
        return FORMATS[format_of(url)][1](url, member, request)


@contextmanager
def tree_at(path: str | os.PathLike[str], request: Request) -> Iterator[tuple[Tree | None, str]]:
    """Open the HDF5 file or Zarr store that a path leads into, if it does, and give the place within it."""
    url, member = _found(absolute_url(path), request)
    if (name := format_of(url)) == "HDF5":
        with hdf5.hdf5_file(url) as file:
            yield hdf5.Hdf5Tree(url, file, request), member
    elif name in ("Zarr", "zipped Zarr"):
        yield (zarr_stores.in_folder if name == "Zarr" else zarr_stores.in_zip)(url, member, request)
    else:
        yield None, member


def _found(given: str, request: Request) -> tuple[str, str]:
    url, member = locate(given)
    return _seekable(url), "/".join(filter(None, (member, request.options.array)))


def locate(given: str) -> tuple[str, str]:
    """Split a path into what exists and the name of an array inside it, after a colon or a slash."""
    if _exists(given):
        return given, ""
    # The host, with its port, is never split.
    start = given.find("/", given.rfind("://") + 3) if "://" in given else 0
    for cut in range(len(given) - 1, start if start >= 0 else len(given), -1):
        if given[cut] in ":/" and _exists(url := given[:cut]):
            fs, path = filesystem(url)
            if zarr_stores.is_node(url) or given[cut] == ":" or (fs.isfile(path) and "." in path[-8:]):
                return url, given[cut + 1 :].strip("/")
            break
    raise PathError(f"{given} does not exist")


def _exists(url: str) -> bool:
    fs, path = filesystem(url)
    try:
        fs.info(path)  # exists() would call a refusal or a dead server an absent file
    except (FileNotFoundError, NotADirectoryError):
        return url.startswith("http") and zarr_stores.is_node(url)
    return True


def _seekable(url: str) -> str:
    """Download a file whose web server cannot send a part of it."""
    if not url.startswith("http") or zarr_stores.is_web_store(url):
        return url
    try:
        with open_file(url, cache_type="none") as file:
            file.seek(1)
            file.read(1)
    except ValueError:
        folder = tempfile.mkdtemp(prefix=DOWNLOADS)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        copy = f"{folder}/{urlsplit(url).path.rpartition('/')[2] or 'data'}"
        fs, path = filesystem(url)
        fs.get_file(path, copy)
        return copy
    return url
