"""Put a whole command under the guard, from before it opens anything until it ends."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

OUTPUTS = ("out", "checkpoint")


def guarded(
    writer: str, settings: Mapping[str, Any], inputs: Iterable[str] = (), patience: float = 0
) -> AbstractContextManager[None]:
    """Hold the outputs that `settings` name. `inputs` are the command's other paths."""
    from sft_dask.io.archives.archive import holds
    from sft_dask.io.stores.guard import guarding
    from sft_dask.io.stores.locations import absolute_url, canonical_url

    def is_updated(path: str) -> bool:
        """Stored moments are read whole and replaced in one step, so new rows may be added in place."""
        places = (canonical_url(absolute_url(name)) for name in (path, settings["out"]))
        return len(set(places)) == 1 and holds(path, "moments")

    read = [path for path in inputs if path and not ("out" in settings and is_updated(path))]
    return guarding(*map(settings.get, OUTPUTS), inputs=read, writer=writer, patience=patience)
