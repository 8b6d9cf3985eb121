"""Standard error: warnings and errors. Users' text is never read as markup or control codes."""

from __future__ import annotations

import asyncio
import logging
import sys
from typing import Any

from sft_dask.markup import printable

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
