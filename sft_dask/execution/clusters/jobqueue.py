"""The `[cluster]` section: a scheduler in this process, with workers from Slurm or another batch queue."""

import asyncio
import inspect
import logging
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, Security
from distributed.system import memory_limit

from sft_dask.errors import ClusterError, InputError, import_extra, suggestion
from sft_dask.execution.clusters.fleet import Fleet, Limits
from sft_dask.execution.clusters.pages import HTTP_ADDRESS, PrivateScheduler
from sft_dask.execution.clusters.tls import temporary_security
from sft_dask.execution.context import Resources
from sft_dask.progress import report

KINDS = ("slurm", "pbs", "sge", "lsf", "htcondor", "moab", "oar")
OWN_KEYS = ("kind", "jobs", "minimum_jobs", "maximum_jobs", "idle_timeout", "start_timeout")
CLUSTER_KEYS = ("security", "scheduler_options", "shared_temp_directory")
LIST_KEYS = ("worker_extra_args", "job_extra_directives", "job_script_prologue", "job_directives_skip")
STRAGGLER_SECONDS = 20
"""Work is cut up for the workers that are there, so the first waits this long for the rest."""


class Queue:
    """Making one checks the section, and submits nothing. Its paths are relative to `folder`."""

    def __init__(self, section: Mapping[str, Any], folder: Path) -> None:
        given = {key.replace("-", "_"): value for key, value in section.items()}
        self.kind = str(given.get("kind")).lower()
        if self.kind not in KINDS:
            raise InputError(f"[cluster] needs a kind, one of {', '.join(KINDS)}, not {given.get('kind')!r}")
        self.cluster_class = _cluster_class(self.kind)
        self._refuse_unknown(given)
        self.limits, self.start_timeout = _limits(given), _seconds(given, "start_timeout", float("inf"))
        for key, default in (("log_directory", "sft-dask-logs"), ("shared_temp_directory", ".")):
            path = given.get(key) or self._configured(key) or default
            given[key] = str((folder / Path(str(path)).expanduser()).absolute())
        if " " in given["log_directory"]:  # a directive cannot hold a space
            given["log_directory"] = os.path.relpath(given["log_directory"])
        given.setdefault("python", self._configured("python") or shlex.quote(sys.executable))
        for key in LIST_KEYS:
            if not isinstance(given.get(key, []), list):
                raise InputError(f"[cluster] {key} must be a list, such as [{given[key]!r}]")
        extra = given.get("worker_extra_args") or self._configured("worker_extra_args") or []
        given["worker_extra_args"] = ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS, *extra]
        self.options = {key: value for key, value in given.items() if key not in OWN_KEYS}
        self.example = self._example_job()

    def resources(self) -> Resources:
        job, count = self.example, self.example.worker_processes
        workers = self.limits.maximum * count
        return Resources(workers, job.worker_process_threads, job.worker_memory // count, memory_limit())

    @contextmanager
    def running(self, security: Any, dashboard: bool) -> Iterator[Any]:
        """Yield the current client once workers have come. Every job is cancelled on the way out."""
        with ExitStack() as stack:
            cluster = self._start_scheduler(security, dashboard, stack)
            client = stack.enter_context(Client(cluster))
            fleet = Fleet(cluster, self.limits, on_failure=client.close)
            keeping = asyncio.run_coroutine_threadsafe(fleet.keep(), cluster.loop.asyncio_loop)
            try:
                self._await_workers(fleet)
                yield client
            except (Exception, asyncio.CancelledError):
                if fleet.failure:
                    raise ClusterError(fleet.failure) from None
                raise
            finally:
                fleet.stopping = True
                keeping.result()

    def _start_scheduler(self, security: Any, dashboard: bool, stack: ExitStack) -> Any:
        options = dict(self.options)
        scheduler = options.get("scheduler_options") or self._configured("scheduler_options") or {}
        pages = {"dashboard": dashboard, "dashboard_address": HTTP_ADDRESS}
        try:
            options["scheduler_cls"] = PrivateScheduler
            options["scheduler_options"] = {**scheduler, **pages} if dashboard else {**pages, **scheduler}
            # A failed task's log can quote the data.
            Path(options["log_directory"]).mkdir(0o700, parents=True, exist_ok=True)
            if options.pop("security", True):
                if security is None and not (security := Security()).tls_scheduler_cert:
                    keys = TemporaryDirectory(prefix=".sft-dask-keys-", dir=options["shared_temp_directory"])
                    security = temporary_security(stack.enter_context(keys))
                options["security"] = security
            return stack.enter_context(self.cluster_class(silence_logs=logging.CRITICAL, **options))
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            raise InputError(f"[cluster] cannot start its scheduler: {error.__cause__ or error}") from error

    def _await_workers(self, fleet: Fleet) -> None:
        stage, began, enough_since = f"Waiting for {self.kind} workers", time.monotonic(), None
        wanted = self.resources().n_workers
        least = max(1, self.limits.minimum) * self.example.worker_processes
        while (count := len(fleet.cluster.scheduler.workers)) < wanted:
            now = time.monotonic()
            report(stage, count, wanted, f"{count} of {wanted}")
            if fleet.failure:
                raise ClusterError(fleet.failure)
            if count >= least:
                enough_since = enough_since or now
                if now - enough_since > STRAGGLER_SECONDS:
                    break
            elif now - began > self.start_timeout:
                raise ClusterError(
                    f"[cluster] {count} of {least} workers came within start_timeout. The queue may be busy, "
                    f"or they cannot reach this host: see {self.options['log_directory']}, and set interface"
                )
            time.sleep(0.2)
        fleet.begin_work()
        report(stage, wanted, wanted, f"{count} of {wanted}")

    def _configured(self, key: str) -> Any:
        return dask.config.get(f"jobqueue.{self.kind}.{key}", None)

    def _refuse_unknown(self, given: Mapping[str, Any]) -> None:
        known = {*OWN_KEYS, *CLUSTER_KEYS}
        for job_class in self.cluster_class.job_cls.__mro__:
            parameters = inspect.signature(job_class.__init__).parameters.values()
            known |= {item.name for item in parameters if item.default is not item.empty}
        known -= {"scheduler", "name"}
        for key in given.keys() - known:
            hint = suggestion(key, sorted(known))
            raise InputError(f"[cluster] has the setting {key!r}, which {self.kind} does not take{hint}")
        if not isinstance(given.get("security", True), bool):
            raise InputError(f"[cluster] security must be true or false, not {given['security']!r}")

    def _example_job(self) -> Any:
        for key in ("cores", "memory"):
            if self.options.get(key, self._configured(key)) is None:
                raise InputError(
                    f'[cluster] needs {key}, for each job: such as cores = 8 and memory = "32GB"'
                )
        memory_size("[cluster] memory", self.options.get("memory", self._configured("memory")))
        for key in ("cores", "processes"):
            _count(self.options, key, 1, least=1)
        options = {key: value for key, value in self.options.items() if key not in CLUSTER_KEYS}
        try:
            job = self.cluster_class.job_cls(
                "tcp://scheduler", name="example", **options | {"log_directory": None}
            )
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"[cluster]: {error}") from error
        if job.worker_process_threads < 1:
            raise InputError("[cluster] processes must not exceed cores")
        return job


def _cluster_class(kind: str) -> Any:
    """Importing dask-jobqueue 0.9 makes Ctrl-C exit with status 0, as if the work were done."""
    handler = signal.getsignal(signal.SIGINT)
    module = import_extra("dask_jobqueue", "jobqueue")
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return next(found for name, found in vars(module).items() if name.lower() == f"{kind}cluster")


def memory_size(name: str, value: Any) -> int:
    with suppress(ValueError, AttributeError):
        if (size := parse_bytes(value)) >= 2**20:
            return int(size)
    raise InputError(f'{name} must be a size such as "2GB", of at least a megabyte, not {value!r}')


def _limits(given: Mapping[str, Any]) -> Limits:
    idle = _seconds(given, "idle_timeout", 60)
    if "jobs" in given:
        if "minimum_jobs" in given or "maximum_jobs" in given:
            raise InputError("[cluster] takes either jobs, or minimum_jobs and maximum_jobs")
        jobs = _count(given, "jobs", 1, least=1)
        return Limits(jobs, jobs, idle)
    minimum = _count(given, "minimum_jobs", 1, least=0)
    return Limits(minimum, _count(given, "maximum_jobs", max(minimum, 1), least=max(minimum, 1)), idle)


def _count(given: Mapping[str, Any], key: str, default: int, least: int) -> int:
    value = given.get(key, default)
    if type(value) is not int or value < least:
        raise InputError(f"[cluster] {key} must be an integer of at least {least}, not {value!r}")
    return value


def _seconds(given: Mapping[str, Any], key: str, default: float) -> float:
    with suppress(ValueError, TypeError, KeyError, IndexError):
        if (seconds := float(parse_timedelta(given.get(key, default)) if key in given else default)) > 0:
            return seconds
    raise InputError(f'[cluster] {key} must be a time such as "90s" or "2h", not {given[key]!r}')
