"""Results, warnings and errors. Users' text is never read as markup or control codes."""

import asyncio
import json
import logging
import sys
from traceback import format_exception
from typing import Any

from sft_dask.errors import redacted
from sft_dask.markup import printable

NETWORK_LOGGERS = (
    "asyncio",
    "distributed.batched",
    "distributed.client",
    "distributed.core",
    "tornado.application",
)


def say(text: str) -> None:
    print(printable(text))


def show(as_json: bool | None, facts: Any, text: object) -> None:
    print(json.dumps(facts, indent=2) if as_json else text)


def tell(kind: str, message: Any) -> None:
    print(f"{kind}: {printable(str(message))}", file=sys.stderr, flush=True)


def hide_secrets() -> None:
    """Libraries quote URLs in their logs and errors, which --debug shows as tracebacks."""
    make_record = logging.getLogRecordFactory()

    def redacted_record(*arguments: Any, **more: Any) -> logging.LogRecord:
        record = make_record(*arguments, **more)
        record.msg, record.args = redacted(record.getMessage()), ()
        if record.exc_info:
            record.exc_text = redacted("".join(format_exception(*record.exc_info)).rstrip())
        return record

    logging.setLogRecordFactory(redacted_record)
    sys.excepthook = lambda *error: sys.stderr.write(redacted("".join(format_exception(*error))))


def hide_connection_tracebacks() -> None:
    """Dask's background tasks each log a lost connection, which the command reports once, in words."""

    def is_news(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], OSError | asyncio.CancelledError))

    for name in NETWORK_LOGGERS:
        logging.getLogger(name).addFilter(is_news)
