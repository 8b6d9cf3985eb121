"""Pure functions of a fit's statistics, run side by side on the workers, or here when they are asked for.

Each large array goes to the cluster once, however many tasks hold it and however deep it lies in their
arguments. A task's result stays on its worker for the tasks that take it.
"""

from __future__ import annotations

import io
import pickle
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np

from sft_dask.errors import ClusterError
from sft_dask.execution.context import (
    LOST,
    blas_threads,
    current_client,
    current_resources,
    fetched,
    holding,
    in_process,
    preferring,
    reaches_workers,
    task_name,
    workers_of,
)
from sft_dask.execution.preflight import check_workers

T = TypeVar("T")
SHARED_BYTES = 2**18
ATTEMPTS = 4
SIDE_BY_SIDE = 4
"""About how many tasks a fit has ready at once. Threads beyond that go to BLAS."""


@dataclass(frozen=True, eq=False)
class Piece:
    """Rows of the driver's that go whole to one worker, once. A task that takes them runs there."""

    read: Callable[[], Any]


class _Cluster:
    """What the client's workers hold. A lost worker takes arrays along, and a new `era` then begins."""

    def __init__(self, client: Any, learns: bool) -> None:
        self.client, self.learns, self.era, resources = client, learns, 0, current_resources()
        self.threads = min(resources.threads, max(1, resources.slots // SIDE_BY_SIDE))
        self._arrays: dict[int, tuple[Any, Any]] = {}
        self._given: dict[str, weakref.WeakSet[Any]] = defaultdict(weakref.WeakSet)

    def idlest(self) -> str | None:
        """Return the worker with the fewest of our tasks left. Ties go to the few that hold the arrays."""
        workers = workers_of(self.client)

        def load(address: str) -> float:
            return sum(not own.done() for own in self._given[address]) / workers[address]["nthreads"]

        return min(sorted(workers), key=load, default=None)

    def share(self, array: np.ndarray | Piece) -> Any:
        if (key := id(array)) not in self._arrays:
            arrays = self._arrays
            watch = weakref.ref(array, lambda _: arrays.pop(key, None))
            name = task_name("Shared array")
            try:
                value = array.read() if isinstance(array, Piece) else array
                sent = self.client.scatter({name: value}, direct=reaches_workers(self.client))
            except OSError as error:
                raise ConnectionError from error
            arrays[key] = watch, sent[name]
        return self._arrays[key][1]

    def submit(self, stage: str, packer: _Packer) -> Any:
        """A task that waits for others is left to Dask, which knows the idle workers when it is ready."""
        is_ready = all(held.done() for held in packer.held)
        home = packer.home or (self.idlest() if is_ready else None)
        call = packer.file.getvalue(), self.threads, *packer.held
        future = self.client.submit(_run, *call, key=task_name(stage), **preferring(home))
        if home:
            self._given[home].add(future)
        return future

    def begin_again(self) -> None:
        workers_of(self.client)  # raises if the scheduler is what was lost
        self.era += 1
        self._arrays.clear()
        self.client.submit(int, key=task_name("Waiting for a worker")).result()


_cluster: ContextVar[_Cluster | None] = ContextVar("cluster", default=None)


def tasks_on_workers(learns: bool) -> AbstractContextManager[None]:
    """Within this, the current client's workers take the tasks that read rows, and with `learns` all."""
    client = current_client()
    return holding(_cluster, client and _Cluster(client, learns))


def has_cluster() -> bool:
    return _cluster.get() is not None and current_client() is not None


class Task(Generic[T]):
    """`function(*arguments)`, where an argument that is a `Task` stands for its result.

    The function may run twice and must not change its arguments. `stage` names it on Dask's dashboard.
    With `here` it runs in this process, and so may itself give work to the cluster. One that `reads` a
    `Piece` goes to the cluster even if the fit is too small to learn there.
    """

    def __init__(
        self, stage: str, function: Callable[..., T], *arguments: Any, here: bool = False, reads: bool = False
    ) -> None:
        self.stage, self._call = stage, (function, arguments)
        cluster = _cluster.get() if has_cluster() and not here else None
        self._cluster = cluster if cluster and (cluster.learns or reads) else None
        self._results: list[T] = []
        self._submitted: dict[int, Any] = {}
        if self._cluster:
            check_workers(self._cluster.client)
            self._with_retries(self._cluster, self.future)

    def result(self) -> T:
        if not self._results:
            if cluster := self._cluster:
                self._results.append(self._with_retries(cluster, lambda on: fetched(self.future(on))))
            else:
                function, arguments = self._call
                self._results.append(function(*(a.result() if isinstance(a, Task) else a for a in arguments)))
                del self._call
        return self._results[0]

    def future(self, cluster: _Cluster) -> Any:
        """Return the result as the cluster holds it, and submit the call if it has to."""
        if cluster.era not in self._submitted:
            packer = _Packer(cluster)
            packer.dump(self._call if self._cluster else (_same, (self.result(),)))
            self._submitted = {cluster.era: cluster.submit(self.stage, packer)}
        return self._submitted[cluster.era]

    def _with_retries(self, cluster: _Cluster, action: Callable[[_Cluster], Any]) -> Any:
        for _ in range(ATTEMPTS):
            try:
                return action(cluster)
            except (*LOST, ConnectionError, TimeoutError):
                cluster.begin_again()
        raise ClusterError(
            f"{self.stage.lower()} lost its worker again and again. If it ran out of memory, raise its limit"
        )


class _Packer(cloudpickle.Pickler):
    """Pickles a call without its large arrays and other tasks, which are listed as futures."""

    def __init__(self, cluster: _Cluster) -> None:
        self.file, self.cluster = io.BytesIO(), cluster
        self.held: list[Any] = []
        self.home: str | None = None
        super().__init__(self.file)

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, Task):
            self.held.append(value.future(self.cluster))
        elif type(value) is np.ndarray and value.nbytes > SHARED_BYTES:
            self.held.append(self.cluster.share(value))
        elif isinstance(value, Piece):
            self.held.append(sent := self.cluster.share(value))
            self.home = min(self.cluster.client.who_has([sent])[sent.key], default=None)
        else:
            return None
        return len(self.held) - 1


def _run(packed: bytes, threads: int, *held: Any) -> Any:
    unpacker = pickle.Unpickler(io.BytesIO(packed))
    unpacker.persistent_load = held.__getitem__  # type: ignore[method-assign]
    function, arguments = unpacker.load()
    with in_process(), blas_threads(threads):
        return function(*arguments)


def _same(value: T) -> T:
    return value
