"""Put a Zarr result in place without a rename, which mount points and object stores lack.

Zarr spells a chunk's key with either of two separators, as in c/0/1 or c.0.1. New chunks take the one that
the earlier result does not use, and their metadata stays in memory. So no reader sees them, and the earlier
result stays whole, until the new zarr.json is written.
"""

import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from sft_dask.errors import DataWarning
from sft_dask.io.stores.destinations import (
    finished_mark,
    remove_entries,
    remove_files,
    remove_tree,
    sync_files,
    write_file,
    writing,
)
from sft_dask.io.stores.guard import confirm
from sft_dask.io.stores.locations import MARK, filesystem, listing
from sft_dask.io.stores.permissions import keeping_access
from sft_dask.io.stores.versions import ChangedInput

ROOT = "zarr.json"


@dataclass(frozen=True)
class Draft:
    """`metadata` is the dictionary of a Zarr `MemoryStore`. Only chunks are written to `url`."""

    url: str
    separator: str
    metadata: dict[str, Any] = field(default_factory=dict)

    def owns(self, key: str) -> bool:
        return bool(re.search(rf"(^|/)c({re.escape(self.separator)}\d+)+$", key))

    def remove_chunks(self) -> None:
        remove_files(self.url, filter(self.owns, listing(self.url)))


@contextmanager
def whole_store(url: str) -> Iterator[Draft]:
    """Yield a draft that becomes the result if the block ends without an error. The caller guards `url`."""
    with writing(url), keeping_access(url):
        earlier = finished_mark(url)
        draft = Draft(url, "." if earlier and earlier.get("separator", "/") == "/" else "/")
        if earlier:
            draft.remove_chunks()  # those of a killed writer
        else:
            write_file(f"{url}/{ROOT}", _unfinished("group"))
            remove_files(url, listing(url).keys() - {ROOT})
        try:
            yield draft
            confirm(url)
            if earlier:
                sync_files(url)
            _switch(url, {key: content.to_bytes() for key, content in draft.metadata.items()})
        except BaseException as error:
            with suppress(OSError):
                if finished_mark(url) == earlier:
                    draft.remove_chunks()
                if not earlier and isinstance(error, ChangedInput):
                    remove_entries(*filesystem(url))
                    remove_tree(*filesystem(url))
            raise
        try:
            remove_files(url, [key for key in listing(url) if not (draft.owns(key) or key in draft.metadata)])
        except OSError as error:
            warnings.warn(f"{url} is whole, but keeps earlier chunks: {error}", DataWarning, stacklevel=2)


def _switch(url: str, metadata: Mapping[str, bytes]) -> None:
    """Replace the metadata, or else restore it. A group has several files, so it is unreadable meanwhile."""
    fs, path = filesystem(url)
    earlier = {key: fs.cat_file(f"{path}/{key}") for key in listing(url) if key.split("/")[-1] == ROOT}

    def install(files: Mapping[str, bytes], others: Mapping[str, bytes]) -> None:
        if len({*files, *others}) > 1:
            write_file(f"{url}/{ROOT}", _unfinished("unfinished"))
        for key in others.keys() - files.keys():
            remove_tree(fs, f"{path}/{key}")
        for key in sorted(files, key=len, reverse=True):
            write_file(f"{url}/{key}", files[key])

    try:
        install(metadata, earlier)
    except BaseException:
        with suppress(OSError):
            install(earlier, metadata)
        raise


def _unfinished(node_type: str) -> bytes:
    attributes = {MARK: {"kind": "rows", "complete": False}}
    return json.dumps({"zarr_format": 3, "node_type": node_type, "attributes": attributes}).encode()
