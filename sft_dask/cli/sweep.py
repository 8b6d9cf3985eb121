"""The `sweep` command."""

from __future__ import annotations

from sft_dask.cli import options
from sft_dask.cli.jobs import DETACH
from sft_dask.cli.options import Settings, command, flag

SWEEP_FLAGS = (
    options.INPUTS,
    {
        "target_labels": flag(
            str, "DATA", "They add an accuracy or rmse column, and choose nothing.", "Data"
        ),
        "out": flag(str, "DIR", "The folder for results.csv, best.zarr, plots and the stored trials."),
        "grid": flag(
            list[str],
            "NAME=A,B",
            "A parameter and its values. Repeat it for more. With --random, also NAME=LOW..HIGH.",
            "Search",
        ),
        "random": flag(int, "N", "Draw N points in place of the full grid.", "Search", min=1),
        "seeds": flag(int, "N", "Run each point with N seeds, and rank by the mean.", "Search", min=1),
        "score": flag(str, "NAME", "soft-agreement, expected-r2, r2, partner-rank or source-cv.", "Search"),
        "folds": flag(int, "N", "The parts into which the pairs are split. Default: 5.", "Search", min=2),
    },
    options.OVERWRITE,
    options.TRANSFORMER,
    options.TASK,
    options.CLASSIFIER,
    options.WHERE,
    options.READING,
)


@command(*SWEEP_FLAGS, DETACH, tables=("grid", "tasks"))
def sweep(settings: Settings) -> None:
    """Try many settings, and rank them without target labels. Run it again to resume or widen it."""
    options.require(settings, "out")

    from sft_dask.cli.sweeping import with_task_paths

    start(with_task_paths(settings))


def start(settings: Settings) -> None:
    from sft_dask.cli.launching import Work, launch
    from sft_dask.cli.sweeping import SweepRun

    run = SweepRun(settings)
    inputs = {id(trial.passes.inputs): trial.passes.inputs for trial in run.search.trials}
    launch(Work("sweep", list(inputs.values()), run.search.check, run.finish), settings, SWEEP_FLAGS)
