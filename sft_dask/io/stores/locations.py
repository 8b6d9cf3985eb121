"""The one place where URLs become filesystems and Zarr stores.

No function takes credentials: each process finds its own in its environment.
"""

import os
import re
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

import fsspec
from zarr.storage import FsspecStore, LocalStore

from sft_dask.errors import InputError, StorageError, import_extra

MARK = "sft_dask"
"""The attribute that marks an array or group as this package's output."""
LOCK_SUFFIX = ".sft-dask-lock"
_S3 = ("s3://", "s3a://")
_STAMPS = ("size", "mtime", "etag", "LastModified", "last_modified", "generation", "created")
PAGE_BYTES, FILE_PAGES, CHUNK_PAGES = 4096, 1024, 2
"""A file's sample is 4 MiB at most. A store has many chunks, so theirs is only the first and last page."""


def absolute_url(path: str | os.PathLike[str]) -> str:
    """Return a name that means the same in every process: an absolute path, or a URL."""
    text = os.fspath(path)
    if not text:
        raise InputError("a path is empty")
    for prefix in ("file://", "local://"):
        text = text.removeprefix(prefix)
    if re.match(r"s3a?://[^/:]+:[^@]+@", text) and not text.startswith(("s3://arn:", "s3a://arn:")):
        raise InputError(
            "an S3 URL must not hold credentials, which would reach tasks and logs. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for every process"
        )
    if "://" in text:
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111 - pathlib follows links, and refuses ~x.csv


def is_local(url: str) -> bool:
    return "://" not in url


def is_s3(url: str) -> bool:
    return url.startswith(_S3)


def canonical_url(url: str) -> str:
    """Return the one name of a place, whichever links, caches or archives lead to it."""
    if not is_local(url):
        url = absolute_url(re.sub(r"^(\w+(://.*?)?::)+(?=\w+://|/)", "", url))
    return os.path.realpath(url) if is_local(url) else re.sub(r"^s3a:", "s3:", url)


def lies_in(inner: str, outer: str) -> bool:
    """Say whether `inner` is `outer` or within it. A link counts both where it lies and where it leads."""
    outer, real = canonical_url(outer), canonical_url(inner)
    if not (is_local(outer) and is_local(real)):
        return f"{real}/".startswith(f"{outer}/")
    places = [Path(real)]
    if is_local(inner):
        places += [Path(os.path.realpath(folder)) for folder in Path(inner).parents[:1]]
    return any(_is_same(Path(outer), folder) for place in places for folder in (place, *place.parents))


def _is_same(one: Path, other: Path) -> bool:
    """Two names can be one place through a second mount, or where case does not matter."""
    with suppress(OSError):
        return one == other or (one.name.casefold() == other.name.casefold() and one.samefile(other))
    return False


def is_shared(url: str) -> bool:
    """Say whether another process could open this URL."""
    return "memory://" not in url


def filesystem(url: str) -> tuple[Any, str]:
    """Return the fsspec filesystem of a URL, and the path within it."""
    url = absolute_url(url)
    if is_local(url):
        return fsspec.filesystem("file", auto_mkdir=True), url.replace(os.sep, "/")  # as fsspec lists it
    if is_s3(url):
        return _s3(url)
    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot open {url}: {error}") from error


class _ObjectStore(FsspecStore):
    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        async for name in super().list_dir(prefix):
            if name and not is_folder_marker(name):
                yield name

    async def delete(self, key: str) -> None:
        raise StorageError(f"Zarr may not delete {self.path}/{key}: fsspec would read the name as a pattern")

    delete_dir = delete


def zarr_store(url: str, read_only: bool) -> Any:
    """Return the Zarr store at a URL. Nothing is created until something is written."""
    url = absolute_url(url)
    if is_local(url):
        return LocalStore(url, read_only=read_only)
    if is_s3(url):
        fs, path = _s3(url, asynchronous=True)
        return _ObjectStore(fs, read_only=read_only, path=path)
    filesystem(url)
    return _ObjectStore.from_url(url, read_only=read_only, storage_options={"use_listings_cache": False})


def listing(url: str) -> dict[str, str]:
    """Map each file under a URL, by relative name, to a stamp that changes with its content.

    A URL that is itself a file gives the one name "".
    """
    fs, path = filesystem(url)
    found = {path: fs.info(path)} if fs.isfile(path) else files_under(fs, path)
    stamp = local_stamp.get() if is_local(url) else file_stamp
    return {
        name.removeprefix(path).strip("/"): stamp(info)
        for name, info in sorted(found.items())
        if not (is_folder_marker(name) or name.endswith(LOCK_SUFFIX))
    }


def files_under(fs: Any, path: str) -> dict[str, dict[str, Any]]:
    """Some servers, such as SeaweedFS, list a folder for a while after its last object has gone."""
    return {name: info for name, info in fs.find(path, detail=True).items() if info["type"] != "directory"}


def is_folder_marker(name: str) -> bool:
    """pyarrow, Hadoop and the S3 console store an empty object for each folder."""
    return name.endswith(("/", "_$folder$"))


def file_stamp(info: dict[str, Any]) -> str:
    # An upload that timed out can land after its retry, which moves the time but not the ETag.
    return repr([info.get(key) for key in (("size", "ETag") if info.get("ETag") else _STAMPS)])


@lru_cache(2**17)
def sampled_stamp(path: str, size: int, modified: float, _status_changed: float) -> str:
    """A new owner or mode moves ctime, as does a rewrite that sets mtime back. The content tells which."""
    n_pages, checksum = -(-size // PAGE_BYTES), 0
    count = min(n_pages, CHUNK_PAGES if re.search(r"[/\\.]\d+$", path) else FILE_PAGES)
    with suppress(PermissionError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        for number in range(count):
            file.seek(PAGE_BYTES * (number * (n_pages - 1) // max(count - 1, 1)))
            checksum = zlib.crc32(file.read(PAGE_BYTES), checksum)
    return f"{size} {modified} {checksum}"


def _content_stamp(info: dict[str, Any]) -> str:
    with suppress(FileNotFoundError):
        if info["type"] == "file":
            return sampled_stamp(info["name"], info["size"], info["mtime"], info["created"])
    return repr([info["size"], info["mtime"]])


local_stamp = ContextVar("local_stamp", default=_content_stamp)
"""How `listing` stamps a file on a disk."""


def _s3(url: str, **options: Any) -> tuple[Any, str]:
    import_extra("s3fs", "s3")
    from sft_dask.io.stores.s3 import PatientS3

    return PatientS3(**options), url.partition("://")[2]
