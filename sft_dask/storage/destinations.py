"""Decide whether an output may be written, and put it in place only when it is whole."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sft_dask.errors import InputError, PathError, StorageError
from sft_dask.storage.locations import absolute_url, filesystem, is_local
from sft_dask.storage.options import Input
from sft_dask.storage.readers.files import locate
from sft_dask.storage.readers.zarr_arrays import MARK

FORMATS = (".zarr", ".npy", ".csv", ".tsv", ".parquet")


def output_format(url: str) -> str:
    for suffix in FORMATS:
        if url.lower().endswith(suffix):
            return suffix
    if ".zarr/" in url.lower() and "." not in url.rpartition("/")[2]:
        return ".zarr"
    raise InputError(f"out: the name {url} must end in one of {', '.join(FORMATS)}")


def check_output(url: str | os.PathLike[str], overwrite: bool, inputs: Iterable[Any] = ()) -> str:
    """Refuse, before any work, an output that is taken or would replace an input. Return its absolute URL.

    `inputs` are paths, `Input`s, `Rows` or `Column`s; anything else among them is ignored.
    """
    url = absolute_url(url)
    is_store = output_format(url) == ".zarr"
    with writing(url):
        for origin in (origin for data in inputs for origin in _origins(data)):
            if f"{_real(origin)}/".startswith(f"{_real(url)}/"):
                raise PathError(f"out: writing {url} would replace the input {origin}")
        fs, path = filesystem(url)
        if is_store:
            finished = is_finished_store(url)
        elif fs.isdir(path):
            raise PathError(f"out: {url} is a folder")
        else:
            finished = fs.exists(path)
    if finished and not overwrite:
        raise PathError(f"out: {url} exists. Pass --overwrite to replace it")
    return url


def is_vacant(fs: Any, path: str) -> bool:
    """Say whether a place holds nothing but drafts, which Zarr and `whole_file` name *.partial."""
    if not fs.exists(path):
        return True
    # An object store may still list a folder that has gone.
    return fs.isdir(path) and all(
        name.endswith(".partial") or not fs.lexists(name) for name in fs.ls(path, detail=False)
    )


def is_finished_store(url: str) -> bool:
    """Say whether a finished output is here, and raise if something that is not an output is."""
    fs, path = filesystem(url)
    if is_vacant(fs, path):
        return False
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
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
    if fs.exists(path):
        remove_entries(fs, path)


def remove_entries(fs: Any, folder: str) -> None:
    """Empty a folder, leaving until last the zarr.json that marks it as ours."""
    for entry in sorted(fs.ls(folder, detail=False), key=lambda name: name.endswith("zarr.json")):
        remove_tree(fs, entry)


def remove_tree(fs: Any, path: str) -> None:
    if fs.lexists(path):
        fs.rm(path, recursive=True)


def begin_store(url: str) -> str:
    """Return an empty place for an output. A finished local one stays until `end_store` replaces it."""
    draft = f"{_real(url)}.partial" if is_local(url) and is_finished_store(url) else url
    clear_store(draft)
    return draft


def end_store(draft: str, url: str) -> None:
    if draft != url:
        clear_store(url)
        os.replace(draft, _real(url))  # noqa: PTH105


@contextmanager
def whole_file(url: str) -> Iterator[Any]:
    """Open a binary file that takes its name only if the block ends without an error."""
    fs, path = filesystem(url)
    draft = f"{path}.partial"
    try:
        with writing(url):
            with fs.open(draft, "wb") as file:
                yield file
                if is_local(url):
                    file.flush()
                    os.fsync(file.fileno())
            fs.mv(draft, path)
    except BaseException:
        with suppress(OSError):
            fs.rm_file(draft)
        raise


@contextmanager
def writing(url: str) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {url}: {error}") from error


def _real(url: str) -> str:
    return os.path.realpath(url) if is_local(url) else url


def _origins(data: Any) -> list[str]:
    data = data.data if isinstance(data, Input) else data
    if isinstance(data, str | os.PathLike):
        try:
            return [locate(absolute_url(data))[0]]
        except PathError:
            return []
    reader = getattr(data, "reader", None)
    return [origin for origin in getattr(reader, "origins", [getattr(reader, "origin", None)]) if origin]
