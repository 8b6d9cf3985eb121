"""Connect to a scheduler, or start a cluster on this machine that listens on loopback only."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from sft_dask.errors import InputError
from sft_dask.parallel.context import Resources, current_resources, machine_memory

CONNECT_SECONDS = 5


def local_resources(settings: Mapping[str, Any]) -> Resources | None:
    """Return the local cluster that the settings ask for, or None if they ask for none."""
    asked = [name for name in ("workers", "threads", "memory_limit") if settings.get(name) is not None]
    if asked and settings.get("scheduler"):
        flag = asked[0].replace("_", "-")
        raise InputError(f"--{flag} describes a local cluster, so it cannot go with --scheduler")
    if not asked or settings.get("workers") == 0:
        return None
    threads = settings.get("threads") or 1
    workers = settings.get("workers") or max(1, CPU_COUNT // threads)
    limit, memory = settings.get("memory_limit"), machine_memory()
    try:
        each = memory // workers if limit is None else parse_bytes(limit)
    except ValueError:
        raise InputError(f"--memory-limit must be a size such as 2GB, not {limit!r}") from None
    if each < 2**20:
        raise InputError(f"--memory-limit {limit} is under a megabyte. Give a size such as 2GB")
    return Resources(workers, threads, each, memory)


def planned_resources(settings: Mapping[str, Any]) -> Resources:
    """Return what `running_on` would give, without starting any worker."""
    if local := local_resources(settings):
        return local
    with running_on(settings):
        return current_resources()


@contextmanager
def running_on(settings: Mapping[str, Any]) -> Iterator[Any]:
    """Make the client that the settings ask for current, and yield it. None stands for this process."""
    local = local_resources(settings)
    if local is None and not settings.get("scheduler"):
        yield None
    elif local is None:
        with connect(settings["scheduler"]) as client:
            yield client
    else:
        from distributed import Client

        with _local_cluster(local) as cluster, Client(cluster, direct_to_workers=True) as client:
            yield client


def connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: cannot reach a Dask scheduler at {address}: {error}") from error


@contextmanager
def _local_cluster(resources: Resources) -> Iterator[Any]:
    from distributed import LocalCluster

    environment = dict(os.environ)
    try:
        with LocalCluster(
            n_workers=resources.n_workers,
            threads_per_worker=resources.threads,
            memory_limit=resources.worker_memory,
            host="127.0.0.1",
            # Without these, the HTTP servers bind every interface whatever the host.
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster:
            yield cluster
    finally:
        # The nannies leave their one-thread BLAS settings in this process.
        os.environ.clear()
        os.environ.update(environment)
