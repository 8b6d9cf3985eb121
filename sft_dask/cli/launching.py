"""Start a fit or a sweep where its settings say: here, on a cluster, or detached on one."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace

from sft_dask.cli import jobs
from sft_dask.cli.console import tell
from sft_dask.cli.dispatch import FLAGS
from sft_dask.cli.flags import TLS
from sft_dask.cli.guarding import OUTPUTS
from sft_dask.cli.options import Settings
from sft_dask.errors import InputError
from sft_dask.execution.clusters import detached
from sft_dask.execution.clusters.starting import requested_resources, running_on
from sft_dask.execution.context import Resources, current_resources, workers_of
from sft_dask.execution.preflight import check_workers, check_writable
from sft_dask.inputs.opening import Inputs
from sft_dask.io.stores.locations import absolute_url

DRIVER = "sft_dask.cli.driver"


def launch(
    command: str,
    settings: Settings,
    fits: Iterable[Inputs],
    check: Callable[[Resources], None],
    finish: Callable[[], str],
) -> None:
    """Make every check. Then do the work and print its summary, or submit it and print its id.

    `check` refuses resources that are too small. `finish` works on the current client.
    """
    if settings.get("detach") and not settings.get("scheduler"):
        raise InputError(
            "--detach needs --scheduler, a cluster that outlives this command. "
            "With [cluster] or --workers, run the command itself as a batch job, or under nohup"
        )
    if requested := requested_resources(settings):
        check(requested)  # before any worker starts
    outputs = [absolute_url(settings[name]) for name in OUTPUTS if name in settings]
    inputs = [data for fit in fits for data in fit.streamed()]
    for url in outputs:
        check_writable(url)
    with running_on(settings) as client:
        if client and not workers_of(client):
            tell("warning", "the scheduler has no workers yet. Work that needs one will wait")
        if not settings.get("detach"):
            if settings.get("scheduler"):
                detached.check_unclaimed(client, outputs[0], settings.get("job"))
            check_workers(client, inputs)
            print(finish())
            return
        check_workers(client, inputs, outputs)  # any worker may come to drive the job
        check(replace(current_resources(), driver_memory=sys.maxsize))
        job = detached.submit(client, DRIVER, command, outputs[0], _portable(settings))
    known = jobs.remember(job, settings)
    print(job, flush=True)
    tell("Submitted", f"follow it with: sft-dask status {job}" + ("" if known else " --scheduler ADDRESS"))


def _portable(settings: Settings) -> Settings:
    """Return the settings as a process in another folder, on another host, needs them."""
    paths = {name for name, flag in FLAGS.items() if flag.is_path} | {"config"}
    return {
        name: absolute_url(value) if name in paths else value
        for name, value in settings.items()
        if name not in ("detach", "quiet", "scheduler", *TLS)
    }
