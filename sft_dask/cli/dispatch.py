"""Turn a command's declaration into typer's parameters, and run its work on the merged settings."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import Any

import typer

from sft_dask.cli.config_files import read_config
from sft_dask.cli.flags import COMMON, TLS, WHERE, Flag, Flags
from sft_dask.cli.options import Settings, require

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
FLAGS: Flags = {}
"""Those of every command."""


def command(module: str, *groups: Flags, writes: bool = True) -> Callable[..., None]:
    """Declare a command, whose work is the function of the same name in `module`.

    That takes the settings, and then the declaration's arguments. If it has the flag `out`, that is
    required and guarded, unless `writes` says that `out` is not its output.
    """
    flags = {name: flag for group in (*groups, COMMON) for name, flag in group.items()}
    FLAGS.update(flags)

    def declare(declaration: Callable[..., None]) -> None:
        def run(**given: Any) -> None:
            from sft_dask.cli.guarding import guarded
            from sft_dask.reporting.progress_displays import show_progress

            chosen = {name: value for name in flags if (value := given.pop(name)) is not None}
            settings, name = _with_config(chosen, flags), declaration.__name__
            with ExitStack() as stack:
                if writes and "out" in flags:
                    require(settings, "out")
                    stack.enter_context(guarded(name, flags, settings, given))
                if not settings.get("quiet"):
                    stack.enter_context(show_progress())
                getattr(import_module(f"sft_dask.cli.{module}"), name)(settings, **given)

        parameters = [*signature(declaration).parameters.values(), *map(_parameter, flags, flags.values())]
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        app.command(declaration.__name__, help=declaration.__doc__)(run)

    return declare


def _parameter(name: str, flag: Flag) -> Parameter:
    word = name.replace("_", "-")
    spelling = f"--{word}/--no-{word}" if flag.negatable else f"--{word}"
    option = typer.Option(
        None, spelling, help=flag.text, metavar=flag.metavar, min=flag.least, rich_help_panel=flag.panel
    )
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=flag.kind | None)


def _with_config(chosen: Settings, flags: Flags) -> Settings:
    stored = read_config(chosen["config"], flags, FLAGS) if "config" in chosen else {}
    if "scheduler" in chosen or "workers" in chosen:  # a flag's place to run replaces the file's
        rivals = {"cluster", *(WHERE.keys() - TLS if "scheduler" in chosen else ["scheduler"])}
        stored = {name: value for name, value in stored.items() if name not in rivals}
    return stored | chosen
