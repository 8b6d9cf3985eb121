"""Jobs that outlive their client.

A job is a task that nobody waits for. It runs a program, the driver, beside its worker, and copies what
that prints into the scheduler's metadata. If the worker dies, so does the driver, and Dask runs the task
again elsewhere. A process of its own keeps the driver out of the worker's memory limit, and lets it be
stopped at any point.
"""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import IO, Any

from sft_dask.errors import ClusterError, InputError, redacted

ROOT = "sft-dask-jobs"
PROGRESS = "progress: "
"""Starts the lines of the driver's standard error that replace each other."""
TICK_SECONDS, LOG_LINES = 0.5, 100
SILENT_TICKS = 40
"""Unanswered ticks after which a driver is stopped: Dask gives a cut-off host's task away after 30 s."""


@dataclass
class Status:
    """`state` is queued, running, cancelling, done, failed or cancelled. Times are seconds since 1970."""

    id: str
    command: str
    out: str
    submitted: float
    state: str = "queued"
    attempts: int = 0
    worker: str | None = None
    progress: str = ""
    ended: float | None = None
    result: str = ""
    log: list[str] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return self.state in ("done", "failed", "cancelled")


def submit(client: Any, module: str, command: str, out: str, settings: Mapping[str, Any]) -> str:
    """Have a worker run `python -m module`, and return the job's id. `read_order` gives it the rest."""
    from distributed import fire_and_forget

    check_unclaimed(client, out)
    status = Status(f"{command}-{secrets.token_hex(4)}", command, redacted(out), time.time())
    order = json.dumps({"command": command, "settings": settings}, default=str)
    future = client.submit(_supervise, module, order, asdict(status), key=_key(status.id), priority=100)
    deadline = time.monotonic() + 120
    while not _task_states(client, [status.id])[status.id]:
        if future.done() or time.monotonic() > deadline:
            raise ClusterError("the scheduler did not accept the job. Its log may say why")
        time.sleep(0.02)
    fire_and_forget(future)
    client.set_metadata([ROOT, status.id, "submitted"], asdict(status))
    return status.id


def check_unclaimed(client: Any, out: str, own_job: str | None = None) -> None:
    for other in statuses(client):
        if other.out == redacted(out) and not other.is_over and other.id != own_job:
            raise InputError(f"job {other.id} is already writing {out}. Wait for it, or cancel it")


def statuses(client: Any) -> list[Status]:
    """Return every job that the scheduler has had, oldest first."""
    # Tasks are read before the entries: a task that ends in between has then left its last word.
    tasks = _task_states(client, list(client.get_metadata([ROOT], {})))
    found = []
    for name, entry in client.get_metadata([ROOT], {}).items():
        if name not in tasks or not entry.keys() & {"latest", "submitted"}:
            continue
        status = Status(**(entry.get("latest") or entry["submitted"]))
        status.log = list(status.log)
        if not status.is_over:
            if entry.get("cancel"):
                driven = status.attempts and tasks[name] == "processing"
                status.state = "cancelling" if driven else "cancelled"
            elif tasks[name] in (None, "erred", "forgotten"):
                status.state = "failed"
                status.log.append("error: the cluster gave up on the job, whose workers kept dying or left")
            elif tasks[name] != "processing":
                status.state, status.worker = "queued", None
        found.append(status)
    return sorted(found, key=lambda status: status.submitted)


def status_of(client: Any, job: str) -> Status:
    for status in statuses(client):
        if status.id == job:
            return status
    raise InputError(
        f"the scheduler at {client.scheduler.address} has no job {job!r}. A restarted scheduler forgets "
        "its jobs: run the same command again, and it resumes"
    )


def cancel(client: Any, job: str) -> None:
    """Ask a job to stop. One that has yet to start never will."""
    client.set_metadata([ROOT, job, "cancel"], True)


def read_order() -> dict[str, Any]:
    """In the driver: return its command, settings and attempt, and tie its life to the worker's."""
    import dask

    order = json.loads(sys.stdin.readline())
    dask.config.set(order.pop("dask"))

    def exit_with_worker() -> None:
        while os.read(0, 1024):
            pass
        os._exit(1)

    threading.Thread(target=exit_with_worker, daemon=True).start()
    return dict(order)


def _key(job: str) -> str:
    return f"sft-dask-{job}"


def _task_states(client: Any, jobs: list[str]) -> dict[str, str | None]:
    states = client.sync(client.scheduler.get_task_status, keys=[_key(job) for job in jobs])
    return {job: states[_key(job)] for job in jobs}


def _supervise(module: str, order: str, submitted: dict[str, Any]) -> None:
    from distributed import Reschedule, get_worker, secede

    secede()  # the worker's thread is free for the job's own tasks
    worker, job = get_worker(), submitted["id"]
    try:
        entry = _ask(worker, "get_metadata", keys=[ROOT, job], default={})
        status = Status(**entry.get("latest", submitted))
        if status.is_over:
            return
        if entry.get("cancel"):
            status.state = "cancelled"
        else:
            status.state, status.worker, status.attempts = "running", worker.address, status.attempts + 1
            _ask(worker, "set_metadata", keys=[ROOT, job, "latest"], value=asdict(status))
            _drive(worker, module, json.loads(order), status)
        status.ended = time.time()
        _ask(worker, "set_metadata", keys=[ROOT, job, "latest"], value=asdict(status))
    except _Superseded:
        raise Reschedule from None


class _Superseded(Exception):
    """This worker may no longer be the job's, and two drivers must never write one output."""


def _drive(worker: Any, module: str, order: dict[str, Any], status: Status) -> None:
    order["settings"] |= {"scheduler": worker.scheduler.address, "job": status.id}
    order |= {"attempt": status.attempts, "dask": _client_config(worker)}
    log = deque(status.log, maxlen=LOG_LINES)
    printed: list[str] = []

    def follow(stream: IO[str]) -> None:
        for line in map(redacted, stream):
            if line.startswith(PROGRESS):
                status.progress = line.removeprefix(PROGRESS).rstrip()
            else:
                log.append(line.rstrip())

    pipe = subprocess.PIPE
    driver: Any = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"},
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # a signal to the worker's group must not read as the job's failure
    )
    with driver:
        readers = [
            threading.Thread(target=follow, args=[driver.stderr], daemon=True),
            threading.Thread(target=printed.extend, args=[driver.stdout], daemon=True),
        ]
        try:
            for reader in readers:
                reader.start()
            with suppress(BrokenPipeError):
                print(json.dumps(order), file=driver.stdin, flush=True)
            cancelled = _watch(worker, driver, status, log)
        finally:
            driver.kill()
            for reader in readers:
                reader.join()
    if not cancelled and driver.returncode in (130, -15):
        raise _Superseded  # a batch system ends every process of a job at its time limit
    if not cancelled and driver.returncode < 0:
        log.append(f"error: signal {-driver.returncode} killed the driver. Its host may be out of memory")
    status.state = "done" if driver.returncode == 0 else "cancelled" if cancelled else "failed"
    status.result, status.log = redacted("".join(printed).rstrip()), list(log)


def _watch(worker: Any, driver: subprocess.Popen[str], status: Status, log: deque[str]) -> bool:
    """Publish progress until the driver ends, or the job is cancelled. Say whether it was."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            driver.wait(TICK_SECONDS)
        entry = _ask(worker, "get_metadata", keys=[ROOT, status.id])
        task = _ask(worker, "get_task_status", keys=[_key(status.id)])[_key(status.id)]
        if entry["latest"]["attempts"] != status.attempts or task != "processing":
            raise _Superseded
        if entry.get("cancel") or driver.returncode is not None:
            return bool(entry.get("cancel"))
        status.log = list(log.copy())
        _ask(worker, "set_metadata", keys=[ROOT, status.id, "latest"], value=asdict(status))


def _ask(worker: Any, operation: str, **arguments: Any) -> Any:
    """Call the scheduler. Ticks are counted, not seconds, since a task may hold the GIL for long."""
    if worker.status.name.startswith("clos") and worker.status.name != "closing_gracefully":
        raise _Superseded
    call = getattr(worker.scheduler, operation)(**arguments)
    reply = asyncio.run_coroutine_threadsafe(call, worker.loop.asyncio_loop)
    for _ in range(SILENT_TICKS):
        try:
            return reply.result(TICK_SECONDS)
        except Exception:
            if reply.done():
                break
    reply.cancel()
    raise _Superseded


def _client_config(worker: Any) -> dict[str, Any]:
    """The driver connects with its worker's certificate, so the user's key never leaves their machine."""
    if not worker.security.tls_worker_cert:
        return {}
    return {
        "distributed.comm.tls.ca-file": worker.security.tls_ca_file,
        "distributed.comm.tls.client.cert": worker.security.tls_worker_cert,
        "distributed.comm.tls.client.key": worker.security.tls_worker_key,
    }
