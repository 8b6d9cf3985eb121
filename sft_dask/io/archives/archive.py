"""Models, moments, checkpoints and trials: Zarr groups of plain arrays that are whole or refused.

Arrays go into a new numbered subgroup. The root's `zarr.json`, written last and in one step, names that
subgroup and holds every checksum. So a crash or a full disk leaves the earlier content as it was, on a
file system or an object store.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from sft_dask import __version__
from sft_dask.errors import InputError, PathError, StorageError
from sft_dask.io.migrations.archives import migrated
from sft_dask.io.packing import pack
from sft_dask.io.schema import FORMAT_VERSION
from sft_dask.io.stores.destinations import (
    check_writable,
    is_vacant,
    remove_entries,
    remove_tree,
    root_attributes,
    sync_files,
    write_file,
    writing,
)
from sft_dask.io.stores.guard import confirm, confirm_locks, guarding
from sft_dask.io.stores.locations import absolute_url, filesystem, listing, zarr_store
from sft_dask.io.stores.permissions import keeping_access

CHUNK_BYTES = 16 * 2**20
Path = str | os.PathLike[str]


def header(url: Path) -> dict[str, Any] | None:
    """Return the attributes of an archive, finished or not, or None if there is no archive."""
    attributes = root_attributes(url)
    return attributes if isinstance(attributes.get("sft_dask_kind"), str) else None


def holds(url: Path, kind: str) -> bool:
    """Say whether a finished archive of this kind is there."""
    found = header(url) or {}
    return found.get("sft_dask_kind") == kind and bool(found.get("complete"))


def check_free(url: Path, kind: str, overwrite: bool) -> str:
    """Refuse a place that holds anything else, or a finished archive that may not be replaced."""
    check_writable(url := absolute_url(url), is_folder=True)
    with writing(url):
        fs, path = filesystem(url)
        found = header(url)
        if found is None and not is_vacant(fs, path):
            raise PathError(f"{url} exists and is not a stored {kind}, so it is left alone")
        if found is not None and (held := found["sft_dask_kind"]) != kind:
            raise PathError(f"{url} holds a stored {held}, not a {kind}, so it is left alone")
    if found and found.get("complete") and not overwrite:
        raise PathError(f"{url} exists. Pass --overwrite (in Python, overwrite=True) to replace it")
    return url


def save(url: Path, kind: str, content: Mapping[str, Any], overwrite: bool = False) -> str:
    """Store a mapping of JSON values, arrays and the schema's records. Return the absolute URL."""
    arrays: dict[str, np.ndarray] = {}
    packed = pack(content, arrays)
    fs, path = filesystem(url := absolute_url(url))
    marks = {"sft_dask_kind": kind, "format_version": FORMAT_VERSION, "written_by": __version__}
    with guarding(url), writing(url), keeping_access(check_free(url, kind, overwrite)):
        confirm(url)
        earlier = header(url)
        if earlier is None:
            _write_header(url, marks | {"complete": False})
        kept = int((earlier or {}).get("generation", 0))
        remove_tree(fs, f"{path}/{kept + 1}")
        try:
            _write_arrays(f"{url}/{kept + 1}", arrays)
        except BaseException:
            with suppress(OSError):
                remove_tree(fs, f"{path}/{kept + 1}")
            raise
        body = {"content": packed, "arrays": {name: _describe(array) for name, array in arrays.items()}}
        _write_header(url, marks | {"complete": True, "generation": kept + 1, "sha256": _digest(body)} | body)
        remove_tree(fs, f"{path}/{kept}")
    return url


def load(url: Path, kind: str) -> dict[str, Any]:
    """Return what `save` stored, in the present format."""
    url = absolute_url(url)
    found = _checked_header(url, kind)
    try:
        body = {"content": found["content"], "arrays": found["arrays"]}
        if _digest(body) != found["sha256"]:
            raise ValueError("its attributes fail their checksum")
        place = f"{url}/{int(found['generation'])}"
        arrays = {name: _read_array(place, name, expected) for name, expected in body["arrays"].items()}
        return migrated(kind, found["format_version"], body["content"], arrays)
    except (ValueError, KeyError, TypeError, RuntimeError, FileNotFoundError) as error:
        raise StorageError(f"the {kind} at {url} is damaged: {error}") from error


def remove(url: Path) -> None:
    """Delete an archive with all inside it. Its mark goes last, so a crash leaves what is known as ours."""
    url = absolute_url(url)
    if (found := header(url)) is not None:
        fs, path = filesystem(url)
        with writing(url):
            if found.get("complete"):
                _write_header(url, {"sft_dask_kind": found["sft_dask_kind"], "complete": False})
            remove_entries(fs, path)
            with suppress(OSError):  # a mount point stays
                remove_tree(fs, path)
            if left := listing(url):  # a checkpoint's stages must never pass to the next fit
                raise StorageError(f"cannot remove {url}: the store kept {next(iter(left))}")


def _checked_header(url: str, kind: str) -> dict[str, Any]:
    found = header(url)
    if found is None:
        fs, path = filesystem(url)
        if not fs.exists(path):
            raise PathError(f"there is no {kind} at {url}: the path does not exist")
        raise PathError(f"{url} is not a stored {kind}, or its zarr.json is lost or damaged")
    if found["sft_dask_kind"] != kind:
        raise InputError(f"{url} holds a stored {found['sft_dask_kind']}, not a {kind}")
    version = found.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"{url} has format_version {version}, and this sft-dask reads up to {FORMAT_VERSION}: "
            "upgrade sft-dask"
        )
    if not found.get("complete"):
        raise StorageError(f"the {kind} at {url} is unfinished: its writer was interrupted. Run it again")
    return found


def _write_header(url: str, attributes: dict[str, Any]) -> None:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_file(f"{url}/zarr.json", json.dumps(group).encode())


def _write_arrays(url: str, arrays: Mapping[str, np.ndarray]) -> None:
    if not arrays:
        return
    group = zarr.create_group(zarr_store(url, read_only=False), zarr_format=3)
    for name, array in arrays.items():
        chunks = [max(size, 1) for size in array.shape]
        if chunks:
            chunks[0] = min(chunks[0], max(1, CHUNK_BYTES * chunks[0] // max(array.nbytes, 1)))
        stored = group.create_array(
            name,
            shape=array.shape,
            dtype=array.dtype.newbyteorder("="),
            chunks=tuple(chunks),
            compressors=[Crc32cCodec()],
            config={"write_empty_chunks": True},
        )
        for rows in _chunk_rows(stored):
            confirm_locks()
            stored[rows] = array[rows]
    sync_files(url)


def _read_array(url: str, name: str, expected: Mapping[str, Any]) -> np.ndarray:
    stored = zarr.open_array(zarr_store(url, read_only=True), path=name, mode="r", zarr_format=3)
    if list(stored.shape) != expected["shape"] or stored.dtype.name != expected["dtype"]:
        raise ValueError(f"the array {name} has the wrong shape or type")
    array = np.empty(stored.shape, stored.dtype)
    for rows in _chunk_rows(stored):
        array[rows] = stored[rows]
    if _describe(array) != expected:
        raise ValueError(f"the array {name} fails its checksum")
    return array


def _chunk_rows(stored: Any) -> list[Any]:
    """Going a chunk at a time bounds the copies that Zarr makes."""
    if not stored.shape:
        return [...]
    return [slice(start, start + stored.chunks[0]) for start in range(0, stored.shape[0], stored.chunks[0])]


def _describe(array: np.ndarray) -> dict[str, Any]:
    values = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    return {
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "sha256": hashlib.sha256(values.data).hexdigest(),
    }


def _digest(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
