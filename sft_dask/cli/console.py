"""Standard error: progress, warnings and errors. Users' text is never read as markup or control codes."""

from __future__ import annotations

import asyncio
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console

from sft_dask.progress import Progress, reporting_to
from sft_dask.reporting.text import printable

LOG_SECONDS = 15
NETWORK_LOGGERS = (
    "asyncio",
    "distributed.batched",
    "distributed.client",
    "distributed.core",
    "tornado.application",
)


def tell(kind: str, message: Any) -> None:
    print(f"{kind}: {printable(str(message))}", file=sys.stderr, flush=True)


def hide_connection_tracebacks() -> None:
    """Dask's background tasks each log a lost connection, which the command reports once, in words."""

    def is_news(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], OSError | asyncio.CancelledError))

    for name in NETWORK_LOGGERS:
        logging.getLogger(name).addFilter(is_news)


class _Bars(Progress):
    def __init__(self, console: Console) -> None:
        self.display = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            redirect_stdout=False,
        )
        self.tasks: dict[str, Any] = {}

    def update(self, stage: str, done: float, total: float, detail: str = "") -> None:
        self.display.start()
        if stage not in self.tasks:
            self.tasks[stage] = self.display.add_task(printable(stage), detail="")
        self.display.update(self.tasks[stage], completed=done, total=total, detail=printable(detail))
        if self.display.finished:  # so that results are never printed into a live display
            self.close()

    def close(self) -> None:
        self.display.stop()
        for stage in list(self.tasks):
            self.display.remove_task(self.tasks.pop(stage))


class _Lines(Progress):
    """For logs: a line when a stage ends, and now and then during a long one."""

    def __init__(self) -> None:
        self.last, self.ended = time.monotonic(), ""

    def update(self, stage: str, done: float, total: float, detail: str = "") -> None:
        if done >= total and stage == self.ended:
            return
        self.ended = stage if done >= total else ""
        if done >= total or time.monotonic() - self.last > LOG_SECONDS:
            tell(printable(stage), f"{done / max(total, 1):.0%}" + (f", {detail}" if detail else ""))
            self.last = time.monotonic()


@contextmanager
def showing_progress(enabled: bool) -> Iterator[None]:
    console = Console(stderr=True)
    progress = Progress() if not enabled else _Bars(console) if console.is_terminal else _Lines()
    try:
        with reporting_to(progress):
            yield
    finally:
        if isinstance(progress, _Bars) and progress.tasks:
            progress.close()
