"""Hide warnings in one thread, without touching those of any other."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def ignoring(
    *categories: type[Warning], message: str = "", module: str = "", any_thread: bool = False
) -> Iterator[None]:
    """Ignore the matching warnings that this thread raises. By default, every category matches.

    `warnings.catch_warnings` swaps the filters of the whole process, so two threads that overlap in it
    leave each other's behind. This adds one filter, and takes only that away. `any_thread` is for a library
    that warns from a thread of its own, as Zarr does.
    """
    threads = {threading.get_ident()}

    class Matcher(type):
        def __subclasscheck__(cls, category: type) -> bool:
            is_ours = bool(threads) if any_thread else threading.get_ident() in threads
            return is_ours and issubclass(category, categories or Warning)

    own: Any = Matcher("IgnoredHere", (Warning,), {})
    filters: Any = warnings.filters
    warnings.filterwarnings("ignore", message, own, module)
    try:
        yield
    finally:
        threads.clear()
        for held in (filters, warnings.filters):  # another thread may have swapped the list meanwhile
            for entry in [entry for entry in held if entry[2] is own]:
                with suppress(ValueError):
                    held.remove(entry)
