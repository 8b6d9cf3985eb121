"""Run trials on the current client or in this process, and store each as soon as it ends."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from sft_dask.errors import redacted
from sft_dask.execution.context import current_client, current_resources, in_process, task_name
from sft_dask.execution.passes import kept_by_scheduler
from sft_dask.execution.spans import Opaque
from sft_dask.progress import Progress, report, reporting_to
from sft_dask.sweeps.folder import TRIALS, Folder, finished_trials

OK, FAILED = "ok", "failed"
STAGE = "Trials"
Outcome = dict[str, Any]
Batch = tuple[Any, Mapping[str, Callable[[Any], Outcome]]]
"""A value that goes to the cluster once, and by key the trials that are called with it."""


class Ledger:
    """The records of a folder's trials."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.total = folder, len(folder.manifest["trials"])
        self.records = finished_trials(folder.url, folder.manifest)
        self.reused = len(self.records)

    def store(self, key: str, record: Outcome) -> None:
        self.folder.entries.write(f"{TRIALS}/{key}", record)
        self.records[key] = record

    def run(self, batches: Iterable[Batch]) -> None:
        client = current_client()
        calls = _calls(batches, client)
        here = ((key, _attempt(*arguments)) for key, *arguments in calls)
        for key, record in here if client is None else _on_cluster(calls, client):
            self.store(key, record)
            report(STAGE, len(self.records), self.total, f"{len(self.records)} of {self.total}")


def failure(error: BaseException, retry: bool = False) -> Outcome:
    return {"status": FAILED, "error": redacted(f"{type(error).__name__}: {error}"), "retry": retry}


@contextmanager
def quietly() -> Iterator[None]:
    """A trial works in its own process, and reports no progress."""
    with reporting_to(Progress()), in_process():
        yield


def _attempt(trial: Opaque, shared: Opaque) -> Outcome:
    began = time.perf_counter()
    try:
        with quietly():
            record = {"status": OK, "retry": False} | trial.value(shared.value)
    except Exception as error:
        record = failure(error, retry=isinstance(error, MemoryError | OSError))
    return record | {"seconds": round(time.perf_counter() - began, 3)}


def _calls(batches: Iterable[Batch], client: Any) -> Iterator[tuple[str, Opaque, Any]]:
    for value, trials in batches:
        shared = Opaque(value) if client is None else kept_by_scheduler(client, value, "Sharing statistics")
        yield from ((key, Opaque(trial), shared) for key, trial in trials.items())


def _on_cluster(waiting: Iterator[tuple[str, Opaque, Any]], client: Any) -> Iterator[tuple[str, Outcome]]:
    from distributed import KilledWorker, as_completed

    suspects = []
    running: dict[Any, tuple[str, Opaque, Any]] = {}
    finished = as_completed(loop=client.loop)

    def submit(count: int) -> None:
        for call in islice(waiting, max(count, 0)):
            future = client.submit(_attempt, *call[1:], key=task_name(STAGE))
            running[future] = call
            finished.add(future)

    submit(_window())
    for number, future in enumerate(finished, 1):
        call = running.pop(future)
        try:
            yield call[0], future.result()
        except KilledWorker:
            suspects.append(call)
        submit(1 if number % 16 else _window() - len(running))  # the cluster may have grown
    # Dask blames every task of a dead worker. Run alone, only the guilty one fails again.
    for key, trial, shared in suspects:
        try:
            yield key, client.submit(_attempt, trial, shared, key=task_name(STAGE)).result()
        except KilledWorker:
            cause = MemoryError("it killed each worker that ran it, most likely by passing their limit")
            yield key, failure(cause, retry=True)


def _window() -> int:
    return max(32, 4 * current_resources().slots)
