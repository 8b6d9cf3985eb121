"""What Dask and Zarr offer no public way to ask. Each has a test that fails if the library changes."""

import gc
from collections.abc import AsyncIterator
from typing import Any

import zarr
from zarr.core.sync import collect_aiterator

_GRAPH_MAKERS = ("dask.", "xarray.")


def listed(keys: AsyncIterator[str]) -> tuple[str, ...]:
    """Run a store's listing on Zarr's own event loop, to which the store's connections belong."""
    return collect_aiterator(keys)


def zarr_sources(array: Any) -> list[Any]:
    """Find the Zarr arrays that a Dask array reads, however Dask and xarray nest them."""
    found, seen, pending = [], set(), [array.dask]
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, zarr.Array):
            found.append(value)
        elif isinstance(value, dict | list | tuple) or type(value).__module__.startswith(_GRAPH_MAKERS):
            pending += gc.get_referents(value)
    return found


def plain_source(array: Any) -> Any:
    """Return the Zarr array that a Dask array only reads, or None. A wrong None costs speed, and no check."""
    names = {name.removeprefix("original-") for name in array.dask.layers}
    is_plain = names == {array.name} and array.name.startswith(("from-zarr-", "array-"))
    return next(iter(zarr_sources(array)), None) if is_plain else None
