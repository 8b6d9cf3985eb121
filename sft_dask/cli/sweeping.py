"""The `sweep` command."""

import math
from functools import partial
from typing import Any

from sft_dask.cli.config_files import beside
from sft_dask.cli.fitting import fit_inputs, fit_settings, sampled, task_of
from sft_dask.cli.flags import INPUTS, READING, TASK
from sft_dask.cli.launching import launch
from sft_dask.cli.options import Settings, as_input, given, parameter_value
from sft_dask.errors import InputError
from sft_dask.io.stores.locations import absolute_url
from sft_dask.sweeps.grid import Range, plain_name
from sft_dask.sweeps.outcome import complete
from sft_dask.sweeps.search import Search
from sft_dask.sweeps.tasks import ONLY_TASK, TransferTask, check_tasks

TASK_INPUTS = (*(name for name, flag in INPUTS.items() if flag.is_path), "target_labels")
WHOLE_NUMBERS = ("max_iter", "column_blocks", "match_rows", "random_state")


def sweep(settings: Settings) -> None:
    settings = _with_task_paths(settings)
    grid = parse_grid(settings.get("grid_in_file", [])) | parse_grid(settings.get("grid", []))
    tasks = {name: _task(settings | own) for name, own in settings.get("tasks", {ONLY_TASK: {}}).items()}
    if len(kinds := {task_of(task.data) for task in tasks.values()}) > 1:
        raise InputError("tasks: some have labels and some have none or values, so their scores differ")
    choices = given(settings, "seeds", "score", "folds", "overwrite")
    base = fit_settings(settings, kinds.pop())
    search = Search(base, grid, tasks, settings["out"], n_random=settings.get("random"), **choices)
    fits = {id(trial.passes.inputs): trial.passes.inputs for trial in search.trials}
    launch("sweep", settings, fits.values(), search.check, lambda: complete(search).summary)


def _with_task_paths(settings: Settings) -> Settings:
    """Check the [tasks.NAME] sections, and make their paths absolute."""
    if "tasks" not in settings:
        return settings
    tasks = check_tasks(settings["tasks"], [*TASK_INPUTS, *(name.replace("_", "-") for name in TASK_INPUTS)])

    def path(task: str, key: str) -> str:
        if not isinstance(text := tasks[task][key], str):
            raise InputError(f"tasks: {key} of {task} must be a path, not {text!r}")
        return absolute_url(beside(settings["config"], text))

    paths = {name: {key.replace("-", "_"): path(name, key) for key in own} for name, own in tasks.items()}
    return settings | {"tasks": paths}


def parse_grid(axes: Any) -> dict[str, Any]:
    """Read NAME=VALUES flags, or a TOML section whose entries are lists or such text."""
    if isinstance(axes, dict):
        entries = list(axes.items())
    else:
        if broken := [text for text in axes if "=" not in str(text)]:
            raise InputError(f"--grid must look like gamma=0.01,0.1,1, not {broken[0]!r}")
        entries = [str(text).partition("=")[::2] for text in axes]
    grid: dict[str, Any] = {}
    for key, values in entries:
        name = plain_name(key.strip())
        if name in grid:
            raise InputError(f"--grid has {name} twice. Give all its values at once")
        if isinstance(values, str) and ".." in values:
            grid[name] = _range(name, values)
            continue
        if isinstance(values, str):
            values = [word.strip() for word in values.split(",") if word.strip()]
        grid[name] = [_value(name, value) for value in (values if isinstance(values, list) else [values])]
    return grid


def _value(name: str, value: Any) -> Any:
    if isinstance(value, str) and name.endswith("_prepare"):
        value = value.replace("+", ",")  # in a flag, commas already separate the values
    return parameter_value(name, value)


def _range(name: str, text: str) -> Range:
    try:
        low, high = map(float, text.split(".."))
    except ValueError:
        low = high = math.nan
    if not 0 <= low < high < math.inf:
        raise InputError(f"--grid: a range of {name} must be LOW..HIGH with 0 <= LOW < HIGH, not {text!r}")
    return Range(low, high, whole=name in WHOLE_NUMBERS)


def _task(settings: Settings) -> TransferTask:
    data, names = fit_inputs(settings)
    if "target_labels" in settings:
        data["target_labels"] = as_input(settings["target_labels"], settings)
    flags = {
        name: absolute_url(settings[name]) if flag.is_path else settings[name]
        for name, flag in (INPUTS | TASK | READING).items()
        if name in settings
    }
    return TransferTask(
        data, names | {"target_labels": "--target-labels"}, partial(sampled, settings=settings), flags
    )
