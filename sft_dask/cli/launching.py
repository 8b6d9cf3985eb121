"""Start a fit or a sweep where its settings say: here, on a cluster, or detached on one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sft_dask.cli import jobs
from sft_dask.cli.console import tell
from sft_dask.cli.options import TLS, Flag, Settings
from sft_dask.errors import InputError
from sft_dask.execution.clusters import detached
from sft_dask.execution.clusters.starting import requested_resources, running_on
from sft_dask.execution.context import Resources, current_resources, workers_of
from sft_dask.execution.preflight import check_workers, check_writable
from sft_dask.inputs.opening import Inputs
from sft_dask.io.rows import Column, Rows
from sft_dask.io.stores.locations import absolute_url

DRIVER = "sft_dask.cli.driver"


@dataclass(frozen=True)
class Work:
    """`check` refuses resources that are too small. `finish` works on the current client."""

    command: str
    fits: Sequence[Inputs]
    check: Callable[[Resources], None]
    finish: Callable[[], str]

    def inputs(self) -> list[Rows | Column]:
        return [data for inputs in self.fits for data in inputs.streamed()]


def launch(work: Work, settings: Settings, flags: Iterable[Mapping[str, Flag]]) -> None:
    """Make every check. Then do the work and print its summary, or submit it and print its id."""
    if settings.get("detach") and not settings.get("scheduler"):
        raise InputError(
            "--detach needs --scheduler, a cluster that outlives this command. "
            "With [cluster] or --workers, run the command itself as a batch job, or under nohup"
        )
    if requested := requested_resources(settings):
        work.check(requested)  # before any worker starts
    outputs = [absolute_url(settings[name]) for name in ("out", "checkpoint") if name in settings]
    for url in outputs:
        check_writable(url)
    with running_on(settings) as client:
        if client and not workers_of(client):
            tell("warning", "the scheduler has no workers yet. Work that needs one will wait")
        if not settings.get("detach"):
            if settings.get("scheduler"):
                detached.check_unclaimed(client, outputs[0], settings.get("job"))
            check_workers(client, work.inputs())
            print(work.finish())
            return
        check_workers(client, work.inputs(), outputs)  # any worker may come to drive the job
        work.check(replace(current_resources(), driver_memory=sys.maxsize))
        job = detached.submit(client, DRIVER, work.command, outputs[0], _portable(settings, flags))
    known = jobs.remember(job, settings)
    print(job, flush=True)
    tell("Submitted", f"follow it with: sft-dask status {job}" + ("" if known else " --scheduler ADDRESS"))


def _portable(settings: Settings, flags: Iterable[Mapping[str, Flag]]) -> Settings:
    """Return the settings as a process in another folder, on another host, needs them."""
    paths = {name for group in flags for name, item in group.items() if item.path} | {"config"}
    return {
        name: absolute_url(value) if name in paths else value
        for name, value in settings.items()
        if name not in ("detach", "quiet", "scheduler", *TLS)
    }
