"""From a path to the reader for its format."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from sft_dask.errors import InputError, PathError, import_extra
from sft_dask.io.readers import (
    cell_ranger,
    hdf5,
    matlab,
    numpy_files,
    objects,
    parquet,
    text,
    zarr_stores,
)
from sft_dask.io.readers.base import DOWNLOADS, Opened, Request, open_file, reading
from sft_dask.io.readers.choosing import open_tree
from sft_dask.io.readers.trees import Tree
from sft_dask.io.stores.locations import absolute_url, filesystem

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def open_path(path: str | os.PathLike[str], request: Request) -> Opened:
    given = absolute_url(path)
    with reading(given):
        url, member = _found(given, request)
        return _opener(url)(url, member, request)


@contextmanager
def tree_at(path: str | os.PathLike[str], request: Request) -> Iterator[tuple[Tree | None, str]]:
    """Open the HDF5 file or Zarr store that a path leads into, if it does, and give the place within it."""
    url, member = _found(absolute_url(path), request)
    opener = _opener(url)
    if opener is _open_hdf5:
        with hdf5.unblamed_hdf5_file(url) as file:
            yield hdf5.Hdf5Tree(url, file, request), member
    elif opener in (_open_zarr, _open_zipped_zarr):
        yield (zarr_stores.in_folder if opener is _open_zarr else zarr_stores.in_zip)(url, member, request)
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
    if not url.startswith("http") or _is_web_store(url):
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


def _opener(url: str) -> Callable[[str, str, Request], Opened]:
    """Tell the format from the content, since names mislead."""
    fs, path = filesystem(url)
    if _is_web_store(url):
        return _open_zarr
    if not url.startswith("http") and fs.isdir(path):
        if url.endswith(".zarr") or zarr_stores.is_node(url):
            return _open_zarr
        return cell_ranger.open_folder if cell_ranger.matrices_in(url) else parquet.open_parquet
    with open_file(url) as file:
        head = file.read(520)
        names = zipfile.ZipFile(file).namelist() if head.startswith(_ZIP) else []
    if not head:
        raise InputError(f"{url} is empty")
    if head.startswith(_OLD_EXCEL) or {"[Content_Types].xml", "content.xml"} & set(names):
        raise InputError(f"{url} is a spreadsheet. Save its sheet as CSV")
    if head.startswith(b"ARROW1\0"):
        raise InputError(f"{url} is an Arrow or Feather file. Save it as Parquet")
    if head.startswith(_PICKLES):
        raise InputError(
            f"{url} is a pickle, which could run code if opened. Save it as .npy, Parquet or Zarr"
        )
    if head.startswith(_ZIP):
        return numpy_files.open_npz if all(name.endswith(".npy") for name in names) else _open_zipped_zarr
    for magic, opener in _OPENERS.items():
        if head.startswith(magic):
            return opener
    if head[512:].startswith(b"\x89HDF"):
        return _open_hdf5
    return parquet.open_parquet if head.startswith(b"PAR1") and url.endswith(".parquet") else text.open_text


def _is_web_store(url: str) -> bool:
    return url.startswith("http") and "?" not in url and zarr_stores.is_node(url)


def _open_zarr(url: str, member: str, request: Request) -> Opened:
    return open_tree(*zarr_stores.in_folder(url, member, request), request)


def _open_zipped_zarr(url: str, member: str, request: Request) -> Opened:
    return open_tree(*zarr_stores.in_zip(url, member, request), request)


def _open_hdf5(url: str, member: str, request: Request) -> Opened:
    with hdf5.hdf5_file(url) as file:
        tree = hdf5.Hdf5Tree(url, file, request)
        if counts := cell_ranger.hdf5_group(tree, member):
            return cell_ranger.open_hdf5(tree, counts, member, request)
        return open_tree(tree, member, request)


def _open_netcdf3(url: str, member: str, request: Request) -> Opened:
    xarray = import_extra("xarray", "xarray")
    with open_file(url) as file, xarray.open_dataset(file, engine="scipy", decode_cf=False) as dataset:
        return open_tree(objects.XarrayTree(dataset, request, url), member, request)


_OPENERS: dict[bytes | tuple[bytes, ...], Callable[[str, str, Request], Opened]] = {
    b"\x93NUMPY": numpy_files.open_npy,
    b"\x89HDF": _open_hdf5,
    (b"CDF\x01", b"CDF\x02"): _open_netcdf3,
    b"MATLAB 7.3": matlab.open_matlab_hdf5,
    b"MATLAB 5": matlab.open_matlab,
    b"PAR1\x15": parquet.open_parquet,
}
