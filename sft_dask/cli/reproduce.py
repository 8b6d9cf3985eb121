"""The `reproduce` command."""

from sft_dask.cli.options import Settings, given
from sft_dask.execution.clusters.starting import running_on
from sft_dask.paper.protocols import open_protocol
from sft_dask.paper.reproduction import Reproduction
from sft_dask.paper.tables import complete


def reproduce(settings: Settings, experiment: str) -> None:
    protocol = open_protocol(experiment, settings.get("data"))
    choices = given(settings, "solver", "overwrite")
    reproduction = Reproduction(protocol, settings.get("runs", 20), settings["out"], **choices)
    with running_on(settings):
        print(complete(reproduction))
