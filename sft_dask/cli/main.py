"""The `sft-dask` program: how errors become messages and exit statuses."""

import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from sft_dask import __version__
from sft_dask.cli import commands  # noqa: F401 - it declares them
from sft_dask.cli.console import hide_connection_tracebacks, hide_secrets, tell
from sft_dask.cli.dispatch import app
from sft_dask.errors import ClusterError, InputError, PathError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def _show_version(asked: bool) -> None:
    if asked:
        print(f"sft-dask {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    """Label data in a new feature space from labels in an old one."""


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    debug = "--debug" in arguments
    try:
        with warnings.catch_warnings():
            if not debug:
                warnings.showwarning = show_warning
            app([word for word in arguments if word != "--debug"], prog_name="sft-dask")
    except SystemExit as stop:
        status = int(stop.code or DONE)
        if status == INTERRUPTED:
            tell("interrupted", "run the same command again to resume")
        return status
    except Exception as error:
        if debug:
            raise
        return report_error(error)
    return DONE


def main() -> None:
    # Schedulers end a job with SIGTERM, which must release its workers as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    hide_secrets()
    if "--debug" not in sys.argv:
        hide_connection_tracebacks()
    sys.exit(run(sys.argv[1:]))


def show_warning(message: Any, *_: Any, **__: Any) -> None:
    tell("warning", message)


def report_error(error: Exception) -> int:
    if isinstance(error, InputError | PathError):
        tell("error", error)
        return BAD_INPUT
    if isinstance(error, OSError | ClusterError):
        tell("error", error)
    elif isinstance(error, MemoryError):
        tell("error", f"out of memory ({error}). sft-dask plan shows what each phase needs")
    elif type(error).__name__ == "KilledWorker":
        tell("error", "a task killed every worker that ran it. If they ran out of memory, raise their limit")
    else:
        tell("error", f"{type(error).__name__}: {error} (--debug shows where)")
    return FAILED
