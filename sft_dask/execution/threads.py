"""Threads of this process, on which a fit's independent tasks run side by side when it has no workers."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from sft_dask.execution.context import holding, in_process
from sft_dask.progress import Progress, reporting_to

T = TypeVar("T")
_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


@contextmanager
def tasks_on_threads(count: int) -> Iterator[None]:
    """Within this, `started` uses so many threads. With one, it starts nothing."""
    if count < 2:
        yield
        return
    pool, filters = ThreadPoolExecutor(count, "sft-dask"), warnings.filters
    try:
        with holding(_pool, (pool, count)):
            yield
    finally:
        pool.shutdown(cancel_futures=True)
        warnings.filters = filters  # threads that overlap in `catch_warnings` leave its copy behind


def thread_count() -> int:
    return pool[1] if (pool := _pool.get()) else 1


def started(call: Callable[[], T]) -> Future[T] | None:
    """Calls begin in order, so one may wait for any that was started before it."""
    pool = _pool.get()
    return pool[0].submit(copy_context().run, _alone, call) if pool else None


def _alone(call: Callable[[], T]) -> T:
    with holding(_pool, None), in_process(), reporting_to(Progress()):
        return call()
