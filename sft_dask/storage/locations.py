"""The one place where URLs become filesystems and Zarr stores.

No function takes credentials: each process finds its own in its environment.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import fsspec
from zarr.storage import FsspecStore, LocalStore

from sft_dask.errors import InputError, import_extra

_S3 = ("s3://", "s3a://")
_STAMPS = ("size", "mtime", "etag", "LastModified", "last_modified", "generation", "created")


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
    return os.path.abspath(Path(text).expanduser())  # noqa: PTH100 - resolve() would follow links


def is_local(url: str) -> bool:
    return "://" not in url


def is_shared(url: str) -> bool:
    """Say whether another process could open this URL."""
    return "memory://" not in url


def filesystem(url: str) -> tuple[Any, str]:
    """Return the fsspec filesystem of a URL, and the path within it."""
    url = absolute_url(url)
    if is_local(url):
        return fsspec.filesystem("file", auto_mkdir=True), url
    if url.startswith(_S3):
        return _s3(url)
    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot open {url}: {error}") from error


def zarr_store(url: str, read_only: bool) -> Any:
    """Return the Zarr store at a URL. Nothing is created until something is written."""
    url = absolute_url(url)
    if is_local(url):
        return LocalStore(url, read_only=read_only)
    if url.startswith(_S3):
        fs, path = _s3(url, asynchronous=True)
        return FsspecStore(fs, read_only=read_only, path=path)
    filesystem(url)
    return FsspecStore.from_url(url, read_only=read_only, storage_options={"use_listings_cache": False})


def listing(url: str) -> dict[str, str]:
    """Map each file under a URL, by relative name, to a stamp that changes with its content.

    A URL that is itself a file gives the one name "".
    """
    fs, path = filesystem(url)
    found = {path: fs.info(path)} if fs.isfile(path) else fs.find(path, detail=True)
    return {name.removeprefix(path).strip("/"): _stamp(info) for name, info in sorted(found.items())}


def _stamp(info: dict[str, Any]) -> str:
    # An upload that timed out can land after its retry, which moves the time but not the ETag.
    return repr([info.get(key) for key in (("size", "ETag") if info.get("ETag") else _STAMPS)])


def _s3(url: str, **options: Any) -> tuple[Any, str]:
    import_extra("s3fs", "s3")
    from sft_dask.storage.s3 import PatientS3

    return PatientS3(**options), url.partition("://")[2]
