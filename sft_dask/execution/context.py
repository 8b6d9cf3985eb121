"""Where work runs now: on a client's workers, or in this process."""

import asyncio
import re
import threading
from collections.abc import Collection, Coroutine, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from distributed import Client, KilledWorker, Scheduler, get_worker
from distributed import warn as warn
from distributed.system import memory_limit
from threadpoolctl import ThreadpoolController

from sft_dask.errors import ClusterError, InputError

T = TypeVar("T")
POLL_SECONDS = 1
LOST = (CancelledError, asyncio.CancelledError, KilledWorker)
"""What Dask raises for work whose worker has gone."""
_in_process: ContextVar[bool] = ContextVar("in_process", default=False)


class WorkerLeft(ConnectionError):
    """A worker left while it was waited for."""


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def in_process() -> AbstractContextManager[None]:
    """Within this, work ignores any client."""
    return holding(_in_process, True)


def current_client() -> Any:
    """Return the current client, or None.

    Inside a task, only a client made current there counts: a task that waits on others without
    leaving its thread can deadlock the cluster.
    """
    if _in_process.get():
        return None
    try:
        client = Client.current(allow_global=not _is_in_task())
    except ValueError:
        return None
    if client.status in ("closing", "closed"):
        return None
    if client.asynchronous:
        raise InputError(
            "the current Dask client is asynchronous, and waiting for it here would block its event loop. "
            "Use a Client without asynchronous=True, or make this call through asyncio.to_thread"
        )
    return client


def _is_in_task() -> bool:
    try:
        return get_worker() is not None
    except ValueError:
        return False


@dataclass(frozen=True)
class Resources:
    """The workers, each taken as the smallest of them. With no workers, this process does the work."""

    n_workers: int
    threads: int
    worker_memory: int
    driver_memory: int

    @property
    def slots(self) -> int:
        return max(1, self.n_workers * self.threads)


def task_name(stage: str) -> str:
    """Return a new task's key. Dask's dashboard groups tasks by the words that their keys begin with."""
    return "-".join([*re.findall("[a-z]+", stage.lower()), uuid4().hex])


def workers_of(client: Any) -> dict[str, dict[str, Any]]:
    if client.status != "running":
        raise ClusterError("the connection to the scheduler was lost")
    return dict(client.sync(client.scheduler.identity, n_workers=-1)["workers"])


def awaited(client: Any, coroutine: Coroutine[Any, Any, T], workers: Collection[str]) -> T:
    """Run on the client's event loop. Dask would wait for ever for any of `workers` that has left."""
    running = asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)
    try:
        while not wait([running], POLL_SECONDS).done and not running.cancelled():
            if gone := set(workers) - workers_of(client).keys():
                raise WorkerLeft(f"{min(gone)} left")
        return running.result()
    finally:
        running.cancel()


def reaches_workers(client: Any) -> bool | None:
    """Return Dask's `direct`. A scheduler in this process reaches its workers, and need not relay data."""
    return isinstance(getattr(client.cluster, "scheduler", None), Scheduler) or None


def fetched(future: Any) -> Any:
    return future.client.gather(future, direct=reaches_workers(future.client))


def preferring(worker: str | None) -> dict[str, Any]:
    """Return the options that start a task on `worker`, unless that is gone or another is free sooner.

    Dask would queue tasks where their inputs lie, and move them to idle workers only a second or two later.
    """
    return {"workers": [worker], "allow_other_workers": True} if worker else {}


def current_resources() -> Resources:
    memory, client = memory_limit(), current_client()
    if client is None:
        return Resources(0, 1, memory, memory)
    # An adaptive cluster has no worker until it has tasks.
    workers = list(workers_of(client).values()) or [{"nthreads": 1, "memory_limit": 0}]
    return Resources(
        len(workers),
        min(worker["nthreads"] for worker in workers),
        min(worker["memory_limit"] or memory for worker in workers),
        memory,
    )


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_setting_blas = threading.RLock()


@contextmanager
def _limiting(libraries: ThreadpoolController, count: int | None) -> Iterator[None]:
    """BLAS threads belong to the process, so a second thread would restore the first one's limit for good."""
    with ExitStack() as stack:
        if _setting_blas.acquire(blocking=False):
            stack.callback(_setting_blas.release)
            stack.enter_context(libraries.limit(limits=count))
        yield


def allowed_threads() -> int:
    """Return the threads that BLAS may use, which is how users and batch queues limit a process."""
    return int(max((library.num_threads for library in _blas().lib_controllers), default=1))


def blas_threads(count: int | None) -> Any:
    """Return a context that sets the BLAS threads. None leaves them."""
    return _limiting(_blas(), count)


def one_blas_pool() -> Any:
    """Return a context in which only NumPy's BLAS has threads.

    Wheels of NumPy and SciPy bring a BLAS each, and the idle threads of one spin on the other's cores.
    """
    bundled = [library.filepath for library in _blas().lib_controllers]
    scipys = [path for path in bundled if Path(path).parent.name == "scipy.libs"]
    return _limiting(_blas().select(filepath=scipys), 1)
