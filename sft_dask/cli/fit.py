"""The `fit` and `plan` commands."""

from __future__ import annotations

import json

from sft_dask.cli import options
from sft_dask.cli.jobs import DETACH
from sft_dask.cli.options import Settings, command, flag, switch
from sft_dask.errors import InputError

FIT_FLAGS = (
    options.INPUTS,
    options.LABELED_TARGET,
    {
        "out": flag(str, "MODEL", "Where to store the model."),
        "checkpoint": flag(
            str, "PATH", "Where progress is kept. Default: MODEL.checkpoint, removed at the end."
        ),
    },
    options.OVERWRITE,
    options.TRANSFORMER,
    options.TASK,
    options.CLASSIFIER,
    options.WHERE,
    options.READING,
)


@command(*FIT_FLAGS, DETACH, tables=("tasks",))
def fit(settings: Settings) -> None:
    """Learn the map, and with labels a classifier or regressor. Run it again to resume."""
    _require_pairs(settings, "out")
    start(settings)


def start(settings: Settings) -> None:
    from sft_dask.cli.fitting import FitRun
    from sft_dask.cli.launching import Work, launch

    run = FitRun(settings)
    work = Work("fit", [run.inputs], lambda resources: run.plan(resources).check(), run.finish)
    launch(work, settings, FIT_FLAGS)


@command(*FIT_FLAGS, {"json": switch("--json", "Print JSON.")}, tables=("tasks",), writes=False)
def plan(settings: Settings) -> None:
    """Project a fit's memory, passes and blocks from metadata alone."""
    _require_pairs(settings)

    from sft_dask.cli.fitting import FitRun
    from sft_dask.execution.clusters.starting import planned_resources
    from sft_dask.reporting.summary import plan_facts

    run = FitRun({name: value for name, value in settings.items() if name != "out"})
    projected = run.plan(planned_resources(settings))
    print(json.dumps(plan_facts(projected), indent=2) if settings.get("json") else projected)
    projected.check()


def _require_pairs(settings: Settings, *others: str) -> None:
    if "tasks" in settings and not {"paired_source", "paired_target"} <= settings.keys():
        raise InputError("only sweep reads the [tasks] of --config. Give one task's inputs as flags")
    options.require(settings, "paired_source", "paired_target", *others)
