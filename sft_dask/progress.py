"""Who is told how far a long call has come."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Progress:
    """Hears how far each stage of the work has come. This one tells nobody."""

    def update(self, stage: str, done: float, total: float, detail: str = "") -> None:
        pass


_listener: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def reporting_to(progress: Progress) -> Iterator[None]:
    token = _listener.set(progress)
    try:
        yield
    finally:
        _listener.reset(token)


def report(stage: str, done: float, total: float, detail: str = "") -> None:
    if progress := _listener.get():
        progress.update(stage, done, total, detail)
