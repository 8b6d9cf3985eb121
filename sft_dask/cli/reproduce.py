"""The `reproduce` command."""

from __future__ import annotations

from typing import Annotated

import typer

from sft_dask.cli import options
from sft_dask.cli.options import Settings, command, flag

RUNS = 20
REPRODUCE_FLAGS = (
    {
        "out": flag(str, "DIR", "The folder for results.csv and the stored trials."),
        "runs": flag(int, "N", f"Random splits of each task. Default: {RUNS}, as in the paper.", min=1),
        "data": flag(str, "PATH", "wikipedia.npz or office_caltech.npz, or the folder that holds it."),
        "solver": options.TRANSFORMER["solver"],
    },
    options.OVERWRITE,
    options.WHERE,
)


@command(*REPRODUCE_FLAGS)
def reproduce(
    settings: Settings,
    experiment: Annotated[str, typer.Argument(help="digits, wikipedia, office or sensitivity.")],
) -> None:
    """Repeat an experiment of the paper, beside its figures. Run it again to resume or to add runs."""
    options.require(settings, "out")

    from sft_dask.execution.clusters.starting import running_on
    from sft_dask.paper.protocols import open_protocol
    from sft_dask.paper.reproduction import Reproduction
    from sft_dask.paper.tables import complete

    protocol = open_protocol(experiment, settings.get("data"))
    choices = {name: settings[name] for name in ("solver", "overwrite") if name in settings}
    reproduction = Reproduction(protocol, settings.get("runs", RUNS), settings["out"], **choices)
    with running_on(settings):
        print(complete(reproduction))
