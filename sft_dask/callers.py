"""Who called into this package, so that a warning can point at their line."""

import inspect
from collections.abc import Iterator


def calling_modules() -> Iterator[str]:
    """Yield the name of the module of each frame, from the caller's own outwards."""
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        yield frame.f_globals.get("__name__", "")


def users_level() -> int:
    """Return the `stacklevel` at which the caller's warning names the first frame outside this package."""
    for level, name in enumerate(calling_modules()):
        if name.partition(".")[0] != "sft_dask":
            return level
    return 1
