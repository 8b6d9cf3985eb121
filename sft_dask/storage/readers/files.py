"""From a path to the reader for its format."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import zipfile
from urllib.parse import urlsplit

from sft_dask.errors import InputError, PathError
from sft_dask.storage.locations import absolute_url, filesystem
from sft_dask.storage.readers import delimited, hdf5, matlab, numpy_files, parquet, zarr_stores
from sft_dask.storage.readers.base import DOWNLOADS, Opened, Request, open_file, reading


def open_path(path: str | os.PathLike[str], request: Request) -> Opened:
    given = absolute_url(path)
    with reading(given):
        url, member = locate(given)
        url = _seekable(url)
        kind = format_of(url)
        if kind == "zarr":
            return zarr_stores.open_folder(url, member, request)
        if kind == "zip":
            return zarr_stores.open_zip(url, member, request)
        if kind == "npz":
            return numpy_files.open_npz(url, member, request)
        if kind in ("hdf5", "matlab-hdf5"):
            return hdf5.open_hdf5(url, member, request, matlab=kind != "hdf5")
        if kind == "matlab":
            return matlab.open_matlab(url, member, request)
        if kind in ("parquet", "folder"):
            return parquet.open_parquet(url, member, request)
        if kind in _REFUSED:
            raise InputError(f"{url} is {_REFUSED[kind]}")
        if member and not (kind == "text" and request.want_labels):
            raise InputError(f"{url} holds one array, so the name {member!r} does not apply")
        if kind == "npy":
            return numpy_files.open_npy(url, request)
        return delimited.open_text(url, request.with_options(label_column=member) if member else request)


def locate(given: str) -> tuple[str, str]:
    """Split a path into what exists and the name of an array inside it, after a colon or a slash."""
    if _exists(given):
        return given, ""
    # The host, with its port, is never split.
    start = given.find("/", given.rfind("://") + 3) if "://" in given else 0
    for cut in range(len(given) - 1, start if start >= 0 else len(given), -1):
        if given[cut] in ":/" and _exists(url := given[:cut]):
            fs, path = filesystem(url)
            if zarr_stores.is_node(url) or (fs.isfile(path) and (given[cut] == ":" or "." in path[-8:])):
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
    if not url.startswith("http") or ("?" not in url and zarr_stores.is_node(url)):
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


def format_of(url: str) -> str:
    """Tell the format from the content, since names mislead."""
    fs, path = filesystem(url)
    if not url.startswith("http") and fs.isdir(path):
        return "zarr" if url.endswith(".zarr") or zarr_stores.is_node(url) else "folder"
    if url.startswith("http") and "?" not in url and zarr_stores.is_node(url):
        return "zarr"
    with open_file(url) as file:
        head = file.read(520)
        if head.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as archive:
                names = archive.namelist()
            if "[Content_Types].xml" in names or "content.xml" in names:
                return "spreadsheet"
            return "npz" if all(name.endswith(".npy") for name in names) else "zip"
    if not head:
        raise InputError(f"{url} is empty")
    for kind, magic in _MAGIC:
        if head.startswith(magic):
            return kind
    if head[512:].startswith(b"\x89HDF"):
        return "hdf5"
    return "parquet" if head.startswith(b"PAR1") and url.endswith(".parquet") else "text"


_MAGIC = (
    ("npy", b"\x93NUMPY"),
    ("hdf5", b"\x89HDF"),
    ("matlab-hdf5", b"MATLAB 7.3"),
    ("matlab", b"MATLAB 5"),
    ("parquet", b"PAR1\x15"),
    ("spreadsheet", b"\xd0\xcf\x11\xe0"),
    ("pickle", (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")),
)
_REFUSED = {
    "spreadsheet": "a spreadsheet. Save its sheet as CSV",
    "pickle": "a pickle, which could run code if opened. Save the data as .npy, Parquet or Zarr",
}
