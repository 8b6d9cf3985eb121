"""Hide warnings in one thread, and leave the process's filters as they were."""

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
        current: Any = warnings.filters  # another thread may have swapped the list meanwhile
        for held in (filters, current):
            for entry in [entry for entry in held if entry[2] is own]:
                with suppress(ValueError):
                    held.remove(entry)


class _FilterKeeper:
    """scikit-learn and pandas use `catch_warnings` themselves, so calls that overlap can strand its copy."""

    def __init__(self) -> None:
        self.lock, self.depth = threading.Lock(), 0
        self.threads: set[int] = set()

    def __enter__(self) -> None:
        with self.lock:
            if not self.depth:
                self.filters, self.threads = warnings.filters, set()
            self.depth += 1
            self.threads.add(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.depth -= 1
            if not self.depth and len(self.threads) > 1:
                warnings.filters = self.filters


keeping_filters = _FilterKeeper()
"""When the last of several threads leaves this context, the filters are the list that the first found."""
