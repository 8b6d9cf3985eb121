"""The `export` command."""

from __future__ import annotations

from sft_dask.cli import options
from sft_dask.cli.apply import Model
from sft_dask.cli.options import Settings, command, flag, switch
from sft_dask.markup import printable

FLAGS = {
    "out": flag(str, "PATH", "The .onnx file to write."),
    "inverse": switch("--inverse", "Write the map from the target's space into the source's."),
}


@command(FLAGS, options.OVERWRITE)
def export(settings: Settings, model: Model) -> None:
    """Write a model as an ONNX file, which runs without this package."""
    options.require(settings, "out")

    from sft_dask.models.persistence import load_model
    from sft_dask.onnx.models import export_model

    url = export_model(
        load_model(model), settings["out"], bool(settings.get("overwrite")), bool(settings.get("inverse"))
    )
    print(printable(f"Wrote {url}"))
