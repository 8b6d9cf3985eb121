"""Submit, replace and cancel the batch jobs that hold workers.

Dask's own adaptive scaling follows the backlog of tasks. Passes submit few tasks at a time, and the solver
leaves its workers idle between steps, so it would start too few workers and retire those in use.
"""

import asyncio
import itertools
import math
import shlex
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

TICK_SECONDS, QUEUE_SECONDS = 0.25, 5
TLS_FILES = ("ca_file", "cert", "key")
RESTART_SECONDS = 30
"""How long a job may be without workers, while its nannies restart them, before it counts as lost."""
FAILURES = 3
"""Jobs in a row that are refused, or end before their workers connect, after which no more are tried."""


@dataclass(frozen=True)
class Limits:
    minimum: int
    maximum: int
    idle_seconds: float


@dataclass
class Demand:
    """Decides from what the workers do. It wants every job while all are busy, and lets idle ones go."""

    limits: Limits
    saturated: float = math.inf  # when every worker last had a task; until work begins, always
    used: dict[str, float] = field(default_factory=dict)
    seen: dict[str, float] = field(default_factory=dict)

    def decide(self, now: float, jobs: Mapping[str, list[Any]], waiting: bool) -> tuple[list[str], int]:
        """Return the jobs to cancel and the number to submit. `jobs` has each one's connected workers."""
        workers = [worker for own in jobs.values() for worker in own]
        if all(worker.processing for worker in workers) if workers else waiting:
            self.saturated = max(self.saturated, now)
        for name, own in jobs.items():
            # A worker that holds a value is in use: the solver's blocks live there.
            if any(worker.processing or worker.has_what for worker in own) or (own and name not in self.seen):
                self.used[name] = now
            if own:
                self.seen[name] = now
        lost = [name for name in jobs if now - self.seen.get(name, now) > RESTART_SECONDS]
        kept = [name for name in jobs if name not in lost]
        if now - self.saturated <= self.limits.idle_seconds:
            return lost, self.limits.maximum - len(kept)
        # Jobs that have yet to start go first.
        idle = [name for name in kept if now - self.used.get(name, -math.inf) > self.limits.idle_seconds]
        idle.sort(key=lambda name: name in self.seen)
        return lost + idle[: max(0, len(kept) - self.limits.minimum)], max(0, self.limits.minimum - len(kept))


class Fleet:
    """Runs on the scheduler's event loop, where an interrupt cannot part a submission from its entry."""

    def __init__(self, cluster: Any, limits: Limits, on_failure: Callable[[], Awaitable[None]]) -> None:
        self.cluster, self.demand, self.on_failure = cluster, Demand(limits), on_failure
        self.jobs: dict[str, Any] = {}
        self.stopping, self.failure = False, ""
        self._failures, self._fault, self._next_look, self._next_try = 0, "", 0.0, 0.0
        self._numbers = itertools.count()

    def begin_work(self) -> None:
        self.demand.saturated = time.monotonic()

    async def keep(self) -> None:
        try:
            while not (self.stopping or self.failure):
                await self._step()
                await asyncio.sleep(TICK_SECONDS)
        except Exception as error:
            self.failure = f"[cluster] cannot manage its jobs: {type(error).__name__}: {error}"
        finally:
            await asyncio.gather(*(job.close() for job in self.jobs.values()), return_exceptions=True)
        if self.failure:
            await self.on_failure()

    async def _step(self) -> None:
        scheduler, now, started = self.cluster.scheduler, time.monotonic(), len(self.demand.seen)
        connected: dict[str, list[Any]] = {name: [] for name in self.jobs}
        for worker in scheduler.workers.values():
            connected.get(str(worker.name).rpartition("-job")[0] + "-job", []).append(worker)
        surplus, lacking = self.demand.decide(now, connected, bool(scheduler.unrunnable or scheduler.queued))
        if len(self.demand.seen) > started:
            self._failures = 0
        for name in surplus:
            if addresses := [worker.address for worker in connected[name]]:
                await scheduler.retire_workers(addresses, close_workers=True)
            await self.jobs.pop(name).close()
            self._failures = 0  # the queue's limits may now admit another
        if now >= self._next_look:
            self._next_look = now + QUEUE_SECONDS
            await self._drop_ended([name for name in self.jobs if not connected[name]])
        for _ in range(lacking):
            if self._failures < FAILURES and now >= self._next_try and not self.stopping:
                await self._submit()
        if self._failures >= FAILURES and len(self.jobs) < max(1, self.demand.limits.minimum):
            self.failure = self._fault

    async def _submit(self) -> None:
        name = f"sft-dask-{next(self._numbers)}-job"
        options = dict(self.cluster.new_spec["options"])
        if security := options.pop("security"):  # dask-jobqueue would put these paths in the script unquoted
            files = security.get_tls_config_for_role("worker")
            tls = [f"--tls-{key.replace('_', '-')}={files[key]}" for key in TLS_FILES if files[key]]
            options["worker_extra_args"] = [*options["worker_extra_args"], *map(shlex.quote, tls)]
        job = self.cluster.job_cls(
            self.cluster.scheduler.contact_address or self.cluster.scheduler.address, name=name, **options
        )
        try:
            await job.start()
        except (OSError, RuntimeError, ValueError) as error:
            said = str(error).rpartition("stderr:")[2].strip()
            if isinstance(error, FileNotFoundError):
                said = "it is not on the PATH. Run this on a host that can submit jobs"
            self._fail(f"{job.submit_command} failed: {said}")
            self._next_try = time.monotonic() + (QUEUE_SECONDS if self.demand.seen else 0)
        else:
            self.jobs[name] = job

    async def _drop_ended(self, absent: list[str]) -> None:
        """Tell a job that waits in the queue from one that has ended. Only Slurm is asked."""
        if not absent or self.cluster.job_cls.config_name != "slurm":
            return
        command = ["squeue", "--me", "--all", "--noheader", "--format=%A"]
        try:
            listed = await asyncio.to_thread(
                subprocess.check_output, command, stderr=subprocess.DEVNULL, text=True
            )
        except (OSError, subprocess.CalledProcessError):
            return  # a busy controller is asked again later
        for name in absent:
            if (job := self.jobs[name]).job_id not in listed.split():
                del self.jobs[name]
                if name in self.demand.seen:
                    self._failures = 0
                else:
                    self._fail(
                        f"job {job.job_id} ended before its workers connected. See {job.log_directory}"
                    )

    def _fail(self, fault: str) -> None:
        self._failures, self._fault = self._failures + 1, f"[cluster] {fault}"
