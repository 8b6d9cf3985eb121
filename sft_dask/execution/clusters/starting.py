"""Connect to a scheduler, ask a batch queue for workers, or start some here for this process alone."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Security, SpecCluster
from distributed.comm import CommClosedError
from distributed.system import memory_limit

from sft_dask.errors import ClusterError, InputError, import_extra
from sft_dask.execution.clusters.jobqueue import Queue, memory_size
from sft_dask.execution.clusters.pages import HTTP_ADDRESS, PrivateScheduler
from sft_dask.execution.clusters.tls import TLS_FLAGS, IsolatingSecurity, given_security
from sft_dask.execution.context import Resources, current_resources
from sft_dask.execution.preflight import check_workers

CONNECT_SECONDS = 10
LOCAL_SETTINGS = ("workers", "threads", "memory_limit")
ENCRYPTED = ("tls://", "wss://")
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 32 * 2**20, "MALLOC_MMAP_THRESHOLD_": 4 * 2**20}
"""Dask's default returns every freed array to the system, so each temporary faults its pages in again."""
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.tick.interval": "500ms",
}
"""Without a dashboard to show it, sampling only takes time from the cores that do the work."""
NO_PAGES: dict[str, list[str]] = {"distributed.worker.http.routes": []}
PATIENT = {"distributed.deploy.lost-worker-timeout": "3650d"}
"""By default a worker that is absent 15 s after a death is closed for good, even while it restarts."""


def local_resources(settings: Mapping[str, Any]) -> Resources | None:
    """Return the local cluster that the settings ask for, or None if they ask for none."""
    asked = [name for name in LOCAL_SETTINGS if settings.get(name) is not None]
    if settings.get("dashboard"):
        if settings.get("workers") == 0:
            raise InputError("--dashboard shows a cluster, so it cannot go with --workers 0")
        asked.append("dashboard")
    if asked and settings.get("scheduler"):
        flag = asked[0].replace("_", "-")
        raise InputError(f"--{flag} describes a local cluster, so it cannot go with --scheduler")
    if not asked or settings.get("workers") == 0:
        return None
    threads = settings.get("threads") or 1
    workers = settings.get("workers") or max(1, CPU_COUNT // threads)
    limit, memory = settings.get("memory_limit"), memory_limit()
    each = memory // workers if limit is None else memory_size("--memory-limit", limit)
    return Resources(workers, threads, each, memory)


def requested_resources(settings: Mapping[str, Any]) -> Resources | None:
    """Return the workers that `running_on` would start, here or through a queue, or None."""
    return _queue(settings).resources() if "cluster" in settings else local_resources(settings)


def planned_resources(settings: Mapping[str, Any]) -> Resources:
    """Return what `running_on` would give, without starting any worker."""
    if requested := requested_resources(settings):
        return requested
    with running_on(settings):
        return current_resources()


@contextmanager
def running_on(settings: Mapping[str, Any]) -> Iterator[Any]:
    """Make the client that the settings ask for current, and yield it. None stands for this process."""
    if dashboard := bool(settings.get("dashboard")):
        import_extra("bokeh", "dashboard")
    with ExitStack() as stack:
        client = None
        if "cluster" in settings:
            client = stack.enter_context(_queue(settings).running(given_security(settings), dashboard))
            check_workers(client)
        elif local := local_resources(settings):
            client = stack.enter_context(local_client(local, dashboard, IsolatingSecurity.temporary()))
        elif settings.get("scheduler"):
            client = stack.enter_context(connected(settings))
            check_workers(client)
        if client and client.cluster and (link := client.cluster.scheduler.dashboard_link):
            print(f"Dashboard: {link}", file=sys.stderr, flush=True)
        yield client


@contextmanager
def connected(settings: Mapping[str, Any]) -> Iterator[Any]:
    """Yield `connect`'s client. A scheduler that goes away shows in many errors, which become one."""
    with connect(settings) as client:
        try:
            yield client
        except (Exception, asyncio.CancelledError) as error:
            is_lost = getattr(error, "reason", None) == "scheduler-connection-lost"
            if client.status == "running" and not (is_lost or isinstance(error, CommClosedError)):
                raise
            raise ClusterError(
                f"the connection to the scheduler at {settings['scheduler']} was lost. "
                "Once it is back, the same command resumes"
            ) from error


def connect(settings: Mapping[str, Any]) -> Any:
    """Return a client of the settings' scheduler. Without TLS settings, Dask's own configuration holds."""
    address, security = settings["scheduler"], given_security(settings)
    if security and "://" not in address:
        address = f"tls://{address}"
    if security and not address.startswith(ENCRYPTED):
        raise InputError(f"--scheduler: with certificates, the address must start with tls://, not {address}")
    if address.startswith("tls://") and not (security or Security().tls_client_cert):
        raise InputError(f"--scheduler: {address} needs a certificate. Give {TLS_FLAGS}")
    earlier = dask.config.get("scheduler", None)
    try:
        return Client(address, timeout=CONNECT_SECONDS, security=security)
    except (OSError, ValueError, RuntimeError) as error:
        dask.config.set(scheduler=earlier)  # a client makes itself the default before it connects
        hint = "Check that it runs there, and whether its address starts with tcp:// or tls://"
        if address.startswith(ENCRYPTED):
            hint += ". One authority must have signed its certificate and yours"
        cause = str(error.__cause__ or "") or "it does not answer"
        raise InputError(f"cannot reach a Dask scheduler at {address}: {cause}. {hint}") from error


def _queue(settings: Mapping[str, Any]) -> Queue:
    if rivals := [name for name in ("scheduler", *LOCAL_SETTINGS) if name in settings]:
        raise InputError(
            f"[cluster] starts its own workers, so it cannot go with {rivals[0].replace('_', '-')}"
        )
    return Queue(settings["cluster"], Path(settings.get("config", "")).parent)


@contextmanager
def local_client(resources: Resources, dashboard: bool, security: Any) -> Iterator[Any]:
    """Yield the client of new workers on loopback. They admit only holders of the key in `security`."""
    environment, spawning = dict(os.environ), dask.config.get("distributed.nanny.pre-spawn-environ")
    common = {"host": "127.0.0.1", "dashboard_address": HTTP_ADDRESS, "security": security}
    scheduler = {"cls": PrivateScheduler, "options": common | {"port": 0, "dashboard": dashboard}}
    options = {"nthreads": resources.threads, "memory_limit": resources.worker_memory}
    worker = {"cls": Nanny, "options": common | options | {"silence_logs": logging.CRITICAL}}
    workers = dict.fromkeys(range(resources.n_workers), worker)
    try:
        with ExitStack() as stack:
            config = {"distributed.nanny.pre-spawn-environ": spawning | ALLOCATOR} | PATIENT | NO_PAGES
            stack.enter_context(dask.config.set(config | ({} if dashboard else UNWATCHED)))
            with _children_deaf_to_interrupts():
                cluster = stack.enter_context(
                    SpecCluster(workers, scheduler, worker, security=security, silence_logs=logging.CRITICAL)
                )
            yield stack.enter_context(Client(cluster, direct_to_workers=True))
    finally:
        # The nannies leave their one-thread BLAS settings in this process.
        os.environ.clear()
        os.environ.update(environment)


@contextmanager
def _children_deaf_to_interrupts() -> Iterator[None]:
    """A terminal sends Ctrl-C to the workers too. Only the driver should hear it, and then close them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would lift the mask
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
