"""The `status` and `cancel` commands, and the note of which scheduler has which job."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import typer

from sft_dask.cli.console import show
from sft_dask.cli.flags import TLS
from sft_dask.cli.options import Settings
from sft_dask.errors import ClusterError, InputError
from sft_dask.execution.clusters.detached import Status, status_of, statuses
from sft_dask.execution.clusters.detached import cancel as request_cancel
from sft_dask.execution.clusters.starting import connected
from sft_dask.io.stores.locations import absolute_url
from sft_dask.markup import aligned, printable
from sft_dask.progress import report

POLL_SECONDS, CANCEL_SECONDS = 0.5, 60


def status(settings: Settings, job: str | None) -> None:
    if job is None and settings.get("wait"):
        raise InputError("--wait needs a JOB")
    with _connected(settings, job) as client:
        if job is None:
            every = statuses(client)
            show(settings.get("json"), [asdict(one) for one in every], _table(every))
            return
        found = status_of(client, job)
        if settings.get("wait") and not found.is_over:
            while not (found := status_of(client, job)).is_over:
                report(job, 0, 1, found.progress or found.state)
                time.sleep(POLL_SECONDS)
            if found.state == "done":
                report(job, 1, 1, found.state)
    show(settings.get("json"), asdict(found), _details(found))
    if settings.get("wait") and found.state != "done":
        raise typer.Exit(1)


def cancel(settings: Settings, job: str) -> None:
    with _connected(settings, job) as client:
        if (found := status_of(client, job)).is_over:
            print(f"{job} had already ended: {found.state}")
            return
        request_cancel(client, job)
        deadline = time.monotonic() + CANCEL_SECONDS
        while not (found := status_of(client, job)).is_over:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"{job} is told to stop, but its worker has not answered. Check its status"
                )
            time.sleep(POLL_SECONDS)
    print(f"{job} {found.state}")


def remember(job: str, settings: Settings) -> bool:
    """Note where a job is, so that its id alone finds it. Say whether that worked."""
    files = {name: absolute_url(settings[name]) for name in TLS if name in settings}
    with suppress(OSError, RuntimeError):
        _notes().mkdir(0o700, parents=True, exist_ok=True)
        (_notes() / f"{job}.json").write_text(json.dumps({"scheduler": settings["scheduler"], **files}))
        return True
    return False


def _notes() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "sft-dask" / "jobs"


def _recall(job: str | None) -> Settings:
    """Return the connection of this job, or else of the latest."""
    with suppress(OSError, RuntimeError, ValueError):
        if job is None:
            return dict(json.loads(max(_notes().glob("*.json"), key=os.path.getmtime).read_text()))
        if re.fullmatch(r"[\w-]+", job):
            return dict(json.loads((_notes() / f"{job}.json").read_text()))
    return {}


@contextmanager
def _connected(settings: Settings, job: str | None) -> Iterator[Any]:
    noted = _recall(job)
    if settings.get("scheduler", noted.get("scheduler")) == noted.get("scheduler"):
        settings = noted | settings
    if "scheduler" not in settings:
        raise InputError(f"this account has no note of {repr(job) if job else 'any job'}. Give --scheduler")
    with connected(settings) as client:
        yield client


def _when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def _table(every: list[Status]) -> str:
    rows = [(one.id, one.state, _when(one.submitted), one.out) for one in every]
    return aligned([("Job", "State", "Submitted", "Output"), *rows]) if rows else "No jobs"


def _details(job: Status) -> str:
    facts = {
        "Job": job.id,
        "State": job.state,
        "Progress": job.state != "done" and job.progress,
        "Worker": not job.is_over and job.worker,
        "Attempts": job.attempts > 1 and job.attempts,
        "Submitted": _when(job.submitted),
        "Ended": job.ended and _when(job.ended),
        "Output": job.out,
    }
    parts = aligned(row for row in facts.items() if row[1]), "\n".join(job.log), job.result
    return printable("\n\n".join(filter(None, parts)))
