"""Progress as bars in a terminal or a notebook, or lines in a log. Users' text is never read as markup."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console

from sft_dask.markup import html_table, printable
from sft_dask.progress import Progress, reporting_to

LOG_SECONDS, REDRAW_SECONDS, BAR_WIDTH = 15, 0.2, 20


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
            line = f"{stage}: {done / max(total, 1):.0%}" + (f", {detail}" if detail else "")
            print(printable(line), file=sys.stderr, flush=True)
            self.last = time.monotonic()


class _NotebookTable(Progress):
    """One output that is redrawn, so it needs no widgets and stays in the saved notebook."""

    def __init__(self) -> None:
        self.rows: dict[str, tuple[str, ...]] = {}
        self.output: Any = None
        self.drawn = 0.0

    def update(self, stage: str, done: float, total: float, detail: str = "") -> None:
        from IPython.display import HTML, display

        share, is_new = min(done / max(total, 1), 1), stage not in self.rows
        self.rows[stage] = stage, ("█" * int(BAR_WIDTH * share)).ljust(BAR_WIDTH, "░"), f"{share:.0%}", detail
        if is_new or share == 1 or time.monotonic() - self.drawn > REDRAW_SECONDS:
            table, self.drawn = HTML(html_table(self.rows.values())), time.monotonic()
            if self.output is None:
                self.output = display(table, display_id=True)
            else:
                self.output.update(table)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show how far each long call inside a `with` block has come.

    A terminal gets bars on standard error, a Jupyter notebook gets a table, and a log gets lines.
    """
    console = Console(stderr=True)
    progress = _NotebookTable() if console.is_jupyter else _Bars(console) if console.is_terminal else _Lines()
    try:
        with reporting_to(progress):
            yield
    finally:
        if isinstance(progress, _Bars) and progress.tasks:
            progress.close()
