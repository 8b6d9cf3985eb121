"""Decide whether an output may be written, and put it in place only when it is whole."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from fsspec.implementations.local import LocalFileSystem

from sft_dask.errors import InputError, PathError, StorageError
from sft_dask.io.stores.guard import confirm, confirm_locks, guarding
from sft_dask.io.stores.locations import (
    LOCK_SUFFIX,
    MARK,
    absolute_url,
    canonical_url,
    files_under,
    filesystem,
    is_folder_marker,
    is_local,
    listing,
)

FORMATS = (".zarr", ".npy", ".csv", ".tsv", ".parquet", ".h5ad")


def output_format(url: str) -> str:
    for suffix in FORMATS:
        if url.lower().endswith(suffix):
            return suffix
    if ".zarr/" in url.lower() and "." not in url.rpartition("/")[2]:
        return ".zarr"
    raise InputError(f"out: the name {url} must end in one of {', '.join(FORMATS)}")


def check_output(url: str | os.PathLike[str], overwrite: bool) -> str:
    """Refuse, before any work, an output that is taken. Return its absolute URL."""
    url = absolute_url(url)
    is_store = output_format(url) == ".zarr"
    with writing(url):
        fs, path = filesystem(url)
        if is_store:
            finished = is_finished_store(url)
        elif fs.isdir(path) and (is_local(url) or listing(url)):
            raise PathError(f"out: {url} is a folder")
        else:
            finished = fs.isfile(path)
    if finished and not overwrite:
        raise PathError(f"out: {url} exists. Pass --overwrite to replace it")
    return url


def is_vacant(fs: Any, path: str) -> bool:
    """Say whether a place holds nothing but a lock and drafts, which Zarr and `whole_file` name *.partial."""
    if not fs.exists(path):
        return True
    return not fs.isfile(path) and all(
        name.endswith((".partial", LOCK_SUFFIX)) or is_folder_marker(name) for name in _entries(fs, path)
    )


def is_finished_store(url: str) -> bool:
    """Say whether a finished output is here, and raise if something that is not an output is."""
    fs, path = filesystem(url)
    if is_vacant(fs, path):
        return False
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, RecursionError):
        mark = json.loads(fs.cat_file(f"{path}/zarr.json"))["attributes"][MARK]
        if mark["kind"] == "rows":
            return bool(mark["complete"])
    raise PathError(f"out: {url} exists and is not an array that sft-dask wrote, so it is left alone")


def clear_store(url: str) -> None:
    """Delete an output. Its mark goes last, so that a crash leaves what a rerun may delete too."""
    fs, path = filesystem(url)
    if is_finished_store(url):
        metadata = json.loads(fs.cat_file(f"{path}/zarr.json"))
        metadata["attributes"][MARK]["complete"] = False
        fs.pipe_file(f"{path}/zarr.json", json.dumps(metadata).encode())
    remove_entries(fs, path)


def remove_entries(fs: Any, folder: str) -> None:
    """Empty a folder, leaving until last the zarr.json that marks it as ours."""
    if fs.exists(folder):
        names = _entries(fs, folder)
        _remove(
            fs, [name for name in names if not name.endswith(LOCK_SUFFIX) and name != f"{folder}/zarr.json"]
        )
        remove_tree(fs, f"{folder}/zarr.json")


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


def begin_store(url: str) -> str:
    """Return an empty place for an output. A finished local one stays until `end_store` replaces it."""
    draft = f"{canonical_url(url)}.partial" if is_local(url) and is_finished_store(url) else url
    clear_store(draft)
    return draft


def end_store(draft: str, url: str, mark_complete: Callable[[], object]) -> None:
    confirm(url)
    mark_complete()
    if draft != url:
        clear_store(url)
        os.replace(draft, canonical_url(url))  # noqa: PTH105


@contextmanager
def whole_file(url: str) -> Iterator[Any]:
    """Open a binary file that takes its name only if the block ends without an error."""
    fs, path = filesystem(url)
    # A writer whose lease has passed to another must not touch that one's draft.
    draft = f"{path}.partial" if is_local(url) else f"{path}.{uuid4().hex[:8]}.partial"
    with guarding(url):
        try:
            with writing(url):
                if is_local(url):
                    Path(draft).unlink(missing_ok=True)  # a link of that name must not be written through
                with fs.open(draft, "wb") as file:
                    yield file
                    if is_local(url):
                        file.flush()
                        os.fsync(file.fileno())
                confirm(url)
                if is_local(url):
                    Path(draft).replace(path)
                else:
                    fs.cp_file(draft, path)
                    fs.rm_file(draft)
        except BaseException:
            with suppress(OSError):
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
