"""Column blocks on workers: each block's data and state stay on one worker, where its kernels run."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj

from sft_dask.execution import context
from sft_dask.execution.preflight import check_workers
from sft_dask.numerics.devices import Array, use_device
from sft_dask.solver.executor import Executor, Handle, WorkLost

SCATTER_SECONDS = 2


class ClusterExecutor(Executor):
    """Each segment of a solve starts from scattered values, so no chain of tasks outlives it.

    A lost worker takes its values along. That raises `WorkLost`, and the solver repeats the segment.
    """

    def __init__(self, client: Any, device: str = "cpu") -> None:
        self.client, self.device, self.direct = client, device, context.reaches_workers(client)

    def place(self, n_blocks: int) -> None:
        while not (workers := context.workers_of(self.client)):
            self.client.submit(int, pure=False).result()  # an adaptive cluster starts workers for a task
        check_workers(self.client)
        addresses = sorted(workers)
        self.homes = [addresses[block % len(addresses)] for block in range(n_blocks)]
        self.threads = [max(1, workers[home]["nthreads"] // self.homes.count(home)) for home in self.homes]

    def send(self, values: Sequence[Any]) -> list[Handle]:
        async def send_all() -> list[Any]:
            options = {"hash": False, "timeout": SCATTER_SECONDS, "direct": self.direct, "asynchronous": True}
            each = zip(values, self.homes, strict=True)
            sending = (self.client.scatter([value], workers=[home], **options) for value, home in each)
            return await asyncio.gather(*sending)

        with self._watching(OSError, KeyError):
            return [futures[0] for futures in self.client.sync(send_all)]

    def run(self, block: int, kernel: Callable[..., Any], *arguments: Any) -> Handle:
        where = {"key": context.task_name(f"Solving {kernel.__name__}"), "workers": [self.homes[block]]}
        with self._watching():
            return self.client.submit(_call, self.threads[block], self.device, kernel, *arguments, **where)

    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        with self._watching(OSError):
            gathering = self.client.gather(list(handles), direct=self.direct, asynchronous=True)
            return list(context.awaited(self.client, gathering, self.homes))

    @contextmanager
    def _watching(self, *also: type[BaseException]) -> Iterator[None]:
        try:
            yield
        except (*context.LOST, *also) as error:
            cause = error if isinstance(error, context.WorkerLeft) else type(error).__name__
            raise WorkLost(
                f"the solver lost its workers again and again ({cause}). If they ran out of memory, "
                "raise their memory limit, or column_blocks with the number of workers"
            ) from error


class _Boxed(NamedTuple):
    """A GPU's array, which Dask then pickles. It calls `numpy()` on a bare tensor, to move or spill it."""

    array: Array


def _call(threads: int, device: str, kernel: Callable[..., Any], *arguments: Any) -> Any:
    use_device(device)
    # The driver judges a step that overflows by its result.
    with context.blas_threads(threads), np.errstate(over="ignore", invalid="ignore"):
        result = kernel(*(value.array if isinstance(value, _Boxed) else value for value in arguments))
    is_on_device = is_array_api_obj(result) and not isinstance(result, np.ndarray | np.generic)
    return _Boxed(result) if is_on_device else result
