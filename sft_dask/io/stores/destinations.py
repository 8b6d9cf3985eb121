"""Decide whether an output may be written, and put it in place only when it is whole."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil
from fsspec.implementations.local import LocalFileSystem

from sft_dask.errors import PathError, StorageError
from sft_dask.io.stores.guard import confirm, confirm_locks, guarding
from sft_dask.io.stores.locations import (
    LOCK_SUFFIX,
    MARK,
    absolute_url,
    files_under,
    filesystem,
    is_folder_marker,
    is_local,
    is_s3,
    listing,
)
from sft_dask.io.stores.permissions import copy_access, make_private

DRAFT_SUFFIX = ".sft-dask.partial"
_DRAFT = re.compile(r"(\.sft-dask|/zarr\.json)[^/]*\.partial$")


def check_place(url: str | os.PathLike[str], overwrite: bool, is_store: bool = False) -> str:
    """Refuse, before any work, a result's place that is taken or unwritable. Return its absolute URL."""
    url = absolute_url(url)
    check_writable(url, is_store)
    with writing(url):
        fs, path = filesystem(url)
        if is_store:
            finished = finished_mark(url) is not None
        elif fs.isdir(path) and (is_local(url) or listing(url)):
            raise PathError(f"out: {url} is a folder")
        else:
            finished = fs.isfile(path)
    if finished and not overwrite:
        raise PathError(f"out: {url} exists. Pass --overwrite to replace it")
    return url


def check_writable(url: str, is_folder: bool) -> None:
    """Try what taking the lock on a disk, or the lease on S3, has not already shown."""
    if is_local(url):
        place = Path(url).resolve()
        if place.is_dir() and not os.access(place, os.W_OK | os.X_OK):
            raise PathError(f"cannot write {url}: the folder is read-only")
        if place.is_file() and str(place) in {disk.mountpoint for disk in psutil.disk_partitions(all=True)}:
            raise PathError(f"cannot replace {url} in one step, as it is a mount point. Mount its folder")
    elif not is_s3(url):
        fs, path = filesystem(url)
        probe = f"{path}{'/' * is_folder}.{uuid4().hex}{DRAFT_SUFFIX}"
        try:
            if is_folder and {"ftp", "sftp", "smb"} & {*fs.protocol, fs.protocol}:
                raise NotImplementedError("Zarr makes no folders on this kind of store")
            fs.pipe_file(probe, b"")
            fs.rm_file(probe)
        except Exception as error:  # each of fsspec's stores raises errors of its own library
            raise PathError(f"cannot write {url}: {str(error) or 'the store is read-only'}") from None


def is_vacant(fs: Any, path: str) -> bool:
    """Say whether a place holds nothing but this package's locks and drafts."""
    if not fs.exists(path):
        return True
    return not fs.isfile(path) and all(
        _DRAFT.search(name) or name.endswith(LOCK_SUFFIX) or is_folder_marker(name)
        for name in _entries(fs, path)
    )


def root_attributes(url: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the attributes in a folder's zarr.json, or none if that is absent or damaged."""
    fs, path = filesystem(absolute_url(url))
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, RecursionError):
        return dict(json.loads(fs.cat_file(f"{path}/zarr.json"))["attributes"])
    return {}


def finished_mark(url: str) -> dict[str, Any] | None:
    """Return the mark of a finished Zarr result, and raise if something that is no result is here."""
    if is_vacant(*filesystem(url)):
        return None
    mark = root_attributes(url).get(MARK)
    if isinstance(mark, dict) and mark.get("kind") == "rows":
        return mark if mark.get("complete") else None
    raise PathError(f"out: {url} exists and is not an array that sft-dask wrote, so it is left alone")


def remove_files(url: str, names: Iterable[str]) -> None:
    """Delete files by their names under a URL, and then the empty folders there."""
    fs, path = filesystem(url)
    _remove(fs, [f"{path}/{name}" for name in names])
    if is_local(url):
        for inner in sorted(Path(url).rglob("*/"), reverse=True):
            with suppress(OSError):
                inner.rmdir()


def sync_files(url: str) -> None:
    """Have a folder's files reach the disk before the file that names them does."""
    if is_local(url):
        for name in filesystem(url)[0].find(url):
            with suppress(PermissionError), Path(name).open("rb+") as file:
                os.fsync(file.fileno())


def remove_entries(fs: Any, folder: str) -> None:
    """Empty a folder, leaving until last the zarr.json that marks it as ours."""
    if fs.exists(folder):
        mark = f"{folder}/zarr.json"
        _remove(fs, [name for name in _entries(fs, folder) if not name.endswith((LOCK_SUFFIX, mark))])
        remove_tree(fs, mark)


def remove_tree(fs: Any, path: str) -> None:
    if fs.lexists(path):
        _remove(fs, [path] if isinstance(fs, LocalFileSystem) or fs.isfile(path) else _entries(fs, path))


def _entries(fs: Any, folder: str) -> list[str]:
    """Return what a local folder holds, or every object under a prefix: an object store has no folders."""
    return fs.ls(folder, detail=False) if isinstance(fs, LocalFileSystem) else list(files_under(fs, folder))


def _remove(fs: Any, names: list[str]) -> None:
    """Beyond the local disk, fsspec's `rm` reads each name as a pattern."""
    confirm_locks()
    if "s3" in fs.protocol:
        fs.remove_objects(names)
        return
    for name in names:
        if isinstance(fs, LocalFileSystem) and not fs.islink(name):
            fs.rm(name, recursive=True)
        else:
            fs.rm_file(name)


@contextmanager
def whole_file(url: str) -> Iterator[Any]:
    """Open a binary file that takes its name only if the block ends without an error."""
    with guarding(url), writing(url), (_local_draft if is_local(url) else _remote_draft)(url) as file:
        yield file
        confirm(url)


def write_file(url: str, content: bytes) -> None:
    with whole_file(url) as file:
        file.write(content)


@contextmanager
def _local_draft(url: str) -> Iterator[Any]:
    """The draft lies in a private folder with a random name. A link to a file keeps leading to it."""
    place = Path(url).resolve() if Path(url).is_file() else Path(url)
    folder = place.with_name(f".{place.name}.{uuid4().hex[:8]}{DRAFT_SUFFIX}")
    draft = folder / f"draft{DRAFT_SUFFIX}"
    try:
        make_private(str(folder))
        with draft.open("xb") as file:
            if place.is_file():
                copy_access(place, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(place)
    finally:
        for left in (folder, *place.parent.glob(f".{glob.escape(place.name)}.{'?' * 8}{DRAFT_SUFFIX}")):
            with suppress(OSError):  # those of killed writers go too
                (left / draft.name).unlink(missing_ok=True)
                left.rmdir()


@contextmanager
def _remote_draft(url: str) -> Iterator[Any]:
    fs, path = filesystem(url)
    draft = f"{path}.{uuid4().hex[:8]}{DRAFT_SUFFIX}"
    try:
        with fs.open(draft, "wb") as file:
            yield file
        confirm_locks()
        try:
            fs.cp_file(draft, path)  # an object store's `mv` reads names as patterns
        except NotImplementedError:  # FTP, SFTP and SMB rename instead
            fs.mv(draft, path)
        else:
            fs.rm_file(draft)
    except BaseException:
        with suppress(Exception):
            fs.rm_file(draft)
        raise


@contextmanager
def writing(url: str) -> Iterator[None]:
    try:
        confirm_locks()
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {url}: {error}") from error
