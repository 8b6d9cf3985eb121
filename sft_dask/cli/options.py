"""The flags that commands share, and how they merge with a TOML file into plain settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from sft_dask.cli import reading
from sft_dask.cli.config_files import parse_config
from sft_dask.cli.guarding import OUTPUTS, guarded
from sft_dask.errors import InputError, suggestion

Settings = dict[str, Any]


@dataclass(frozen=True)
class Flag:
    """A flag that is None unless given. A `path` in a TOML file is relative to that file."""

    annotation: Any
    path: bool = False


def flag(kind: Any, metavar: str | None, text: str, panel: str | None = None, **more: Any) -> Flag:
    option = typer.Option(*more.pop("names", ()), help=text, metavar=metavar, rich_help_panel=panel, **more)
    return Flag(Annotated[kind | None, option], path=metavar in ("DATA", "MODEL", "OUT", "DIR", "PATH"))


def switch(name: str, text: str, panel: str | None = None) -> Flag:
    return flag(bool, None, text, panel, names=[name])


INPUTS = {
    "source": flag(str, "DATA", "Source rows. Without labels, stored moments will do.", "Data"),
    "labels": flag(
        str, "DATA", "A label for each source row. Without labels, only the map is fitted.", "Data"
    ),
    "target": flag(str, "DATA", "Unlabelled target rows, or their stored moments.", "Data"),
    "paired_source": flag(str, "DATA", "The paired rows in the source space.", "Data"),
    "paired_target": flag(str, "DATA", "The same rows in the target space.", "Data"),
    "unlabeled": flag(str, "DATA", "More source rows without labels, or their stored moments.", "Data"),
    "sample": flag(int, "N", "Use N random rows of each input, for a quick first look.", "Data", min=2),
}
LABELED_TARGET = {
    "labeled_target": flag(str, "DATA", "Target rows with true labels, to train on.", "Data"),
    "labeled_target_labels": flag(str, "DATA", "Their labels, unless --label-column names them.", "Data"),
}
CHECKS = {
    "on_failed_check": flag(
        str, "raise|warn", "Whether to refuse data that would get wrong answers.", "Model"
    ),
}
TRANSFORMER = {
    **CHECKS,
    "penalty": flag(str, "l1|l12|none", "The sparsity penalty. Default: l1.", "Model"),
    "gamma": flag(str, "X|auto", "The weight of the penalty. Default: auto.", "Model"),
    "alpha": flag(float, "X", "The weight of the pairs. Default: 1.", "Model"),
    "covariance_weight": flag(str, "X|auto", "The weight of the covariance term. Default: 1.", "Model"),
    "ridge": flag(str, "X|auto", "The weight of a ridge term. Default: auto.", "Model"),
    "scaling": flag(str, "NAME", "auto, standard, global, center or none. Default: auto.", "Model"),
    "match_rows": flag(str, "N|auto", "The most unpaired rows a side to match. 0 matches none.", "Model"),
    "metric": flag(str, "cosine|dot", "The search that the verdict speaks of. Default: cosine.", "Model"),
    "source_prepare": flag(
        str,
        "STEPS",
        "Steps for source features, such as tfidf,svd:200, or an assay: rna, atac or adt. "
        "By default, auto prepares counts of cells, and none is no step.",
        "Model",
    ),
    "target_prepare": flag(str, "STEPS", "The same for target features.", "Model"),
    "random_state": flag(int, "N", "The seed of samples and folds. Default: 0.", "Model"),
    "solver": flag(str, "auto|paper", "The fast ADMM, or Algorithm 1 as published.", "Solver"),
    "rho": flag(str, "X|auto", "The ADMM parameter. Default: auto.", "Solver"),
    "tol": flag(float, "X", "The residual at which to stop. Default: 0.001.", "Solver"),
    "max_iter": flag(int, "N", "Default: 1000.", "Solver"),
    "column_blocks": flag(str, "N|auto", "Blocks of the map to spread over workers.", "Solver"),
    "device": flag(str, "cpu|cuda|cuda:N", "Where the large products run. Default: cpu.", "Where work runs"),
}
CLASSIFIER = {
    "classifier": flag(str, "auto|svm|logistic", "auto trains from streamed class moments.", "Model"),
    "refine": flag(str, "auto|true|false", "Whether to learn from the unlabelled target too.", "Model"),
}
TASK = {
    "task": flag(
        str, "classification|regression", "Default: regression if some labels are not whole numbers.", "Model"
    ),
}
TLS = {
    "tls_ca_file": flag(str, "PATH", "The certificate of the cluster's authority.", "Where work runs"),
    "tls_cert": flag(str, "PATH", "Your certificate, for a tls:// scheduler.", "Where work runs"),
    "tls_key": flag(str, "PATH", "Its private key.", "Where work runs"),
}
WHERE = {
    "scheduler": flag(str, "ADDRESS", "Run on this Dask scheduler.", "Where work runs"),
    "workers": flag(
        int, "N", "Start a local cluster. By default, work stays in this process.", "Where work runs", min=0
    ),
    "threads": flag(int, "N", "Threads of each local worker. Default: 1.", "Where work runs", min=1),
    "memory_limit": flag(str, "SIZE", "Memory of each local worker, such as 2GB.", "Where work runs"),
    "dashboard": switch(
        "--dashboard", "Serve Dask's dashboard on loopback, and print its address.", "Where work runs"
    ),
    **TLS,
}
READING = {name: Flag(getattr(reading, name.title().replace("_", ""))) for name in reading.READING_FLAGS}
OVERWRITE = {"overwrite": switch("--overwrite", "Replace a finished output.")}
FORMULAS = {
    "escape_formulas": switch(
        "--escape-formulas/--no-escape-formulas",
        "In CSV and TSV, put ' before text that a spreadsheet would evaluate. Default: on.",
    )
}
COMMON = {
    "config": flag(str, "FILE.toml", "Settings under the flags' names. Flags win."),
    "quiet": switch("--quiet", "Show no progress."),
    "debug": switch("--debug", "Show the traceback of an error."),
}
TABLES = ("cluster",)
"""Sections that any command's TOML file may have."""
_known: set[str] = set()


def command(
    *groups: Mapping[str, Flag], tables: tuple[str, ...] = (), writes: bool = True
) -> Callable[..., Any]:
    """Give `function(settings, *its own arguments)` the groups' flags. `settings` has those that were set.

    A command with an `out` runs under the guard, unless `writes` says that `out` is not its output.
    """
    flags = {name: item for group in (*groups, COMMON) for name, item in group.items()}
    _known.update(flags, tables, TABLES)

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def run(**given: Any) -> None:
            from sft_dask.reporting.progress_displays import show_progress

            chosen = {name: value for name in flags if (value := given.pop(name)) is not None}
            stored = read_config(chosen["config"], flags, (*tables, *TABLES)) if "config" in chosen else {}
            if "scheduler" in chosen or "workers" in chosen:  # a flag's place to run replaces the file's
                rivals = {"cluster", *(WHERE.keys() - TLS if "scheduler" in chosen else ["scheduler"])}
                stored = {name: value for name, value in stored.items() if name not in rivals}
            settings = stored | chosen
            settings |= {f"{name}_in_file": stored[name] for name in tables if name in stored}
            with ExitStack() as stack:
                if writes and "out" in settings:
                    read = _paths_read(flags, settings, given)
                    stack.enter_context(guarded(f"sft-dask {function.__name__}", settings, read))
                if not settings.get("quiet"):
                    stack.enter_context(show_progress())
                function(settings, **given)

        own = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(name, keyword, default=None, annotation=f.annotation)
            for name, f in flags.items()
        ]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        run.__name__, run.__doc__ = function.__name__, function.__doc__
        return run

    return decorate


def _paths_read(flags: Mapping[str, Flag], settings: Settings, arguments: Mapping[str, Any]) -> list[str]:
    # The --data of reproduce is a folder to look in, such as the current one.
    named = {name for name, item in flags.items() if item.path} - {*OUTPUTS, "data"} | {"config"}
    found = [*map(settings.get, sorted(named)), arguments.get("model"), arguments.get("data")]
    return [path for paths in found if paths for path in (paths if isinstance(paths, list) else [paths])]


def read_config(path: str, flags: Mapping[str, Flag], tables: tuple[str, ...]) -> Settings:
    """Read the settings that this command takes. Those of other commands are passed over."""
    settings: Settings = {}
    for key, value in parse_config(path).items():
        name = key.replace("-", "_")
        if name not in _known:
            hint = suggestion(name, sorted(_known))
            raise InputError(f"--config: {path} has the unknown setting {key!r}{hint}")
        if name in tables and isinstance(value, dict | list):
            settings[name] = value
        elif name in flags:
            value = _typed(value, flags[name], f"--config: {key} in {path}")
            settings[name] = beside(path, value) if flags[name].path else value
        elif name in tables:
            raise InputError(f"--config: {key} in {path} must be a section, [{key}]")
    return settings


def beside(config: str, path: str) -> str:
    return path if "://" in path else str(Path(config).parent / Path(path).expanduser())


def _typed(value: Any, item: Flag, where: str) -> Any:
    """Return a TOML value as the flag would have given it."""
    kind, option = get_args(get_args(item.annotation)[0])[0], get_args(item.annotation)[1]
    if kind is str and isinstance(value, str | int | float):
        return str(value)
    if kind is str and option.metavar in ("STEPS", "NAME,NAME") and isinstance(value, list):
        return ",".join(map(str, value))
    if kind not in (str, int, float, bool):
        return [str(part) for part in value] if isinstance(value, list) else [str(value)]
    if type(value) is not kind and (kind, type(value)) != (float, int):
        wanted = {str: "text or a number", int: "an integer", float: "a number", bool: "true or false"}[kind]
        raise InputError(f"{where} must be {wanted}, not {value!r}")
    if option.min is not None and value < option.min:
        raise InputError(f"{where} must be at least {option.min}, not {value!r}")
    return value


def require(settings: Settings, *names: str) -> None:
    if absent := [f"--{name.replace('_', '-')}" for name in names if name not in settings]:
        raise InputError(f"missing {' and '.join(absent)}, on the command line or in --config")


def writing(settings: Settings) -> dict[str, Any]:
    """Return the flags that say how results are written, as arguments of `write_blocks`."""
    names = {"overwrite": "overwrite", "escape_formulas": "escape_formulas", "id_column": "id_name"}
    return {argument: settings[name] for name, argument in names.items() if name in settings}


def parameter_value(name: str, text: Any) -> Any:
    """Return what the text of a flag means to the estimator."""
    if not isinstance(text, str):
        return text
    if name in ("penalty", "source_prepare", "target_prepare"):
        return None if text.lower() == "none" else text
    if name == "classifier":
        return None if text.lower() in ("auto", "none") else text
    if name == "refine":
        is_true = text.lower() in ("true", "yes", "on")
        return is_true if is_true or text.lower() in ("false", "no", "off", "none") else text
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
