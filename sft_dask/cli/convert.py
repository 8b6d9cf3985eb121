"""The `convert` command."""

from __future__ import annotations

from sft_dask.cli import options
from sft_dask.cli.apply import Data
from sft_dask.cli.options import Settings, command, flag
from sft_dask.cli.reading import as_input
from sft_dask.errors import InputError
from sft_dask.markup import printable

FLAGS = {
    "out": flag(str, "OUT", "A .zarr path."),
    "sample": flag(int, "N", "Keep N random rows, stratified if DATA has labels.", min=1),
    "seed": flag(int, "N", "The seed of the sample. Default: 0.", min=0),
}


@command(FLAGS, options.OVERWRITE, options.READING)
def convert(settings: Settings, data: Data) -> None:
    """Stream a file into well-chunked Zarr, keeping its feature names, labels and ids."""
    options.require(settings, "out")

    from sft_dask.inputs.subsets import sample_rows
    from sft_dask.io.rows import Rows
    from sft_dask.io.writers import convert as conversion

    url = conversion.check_store_output(settings["out"], overwrite := bool(settings.get("overwrite")))
    source = as_input(data, settings, require=("label_column", "id_column", "ignore_columns", "columns"))
    opened, what = conversion.open_any(source, "DATA"), "labels"
    if isinstance(opened, Rows):
        what = f"rows of {opened.n_columns:,} features" + (", with labels" if opened.labels else "")
        if "sample" in settings:
            opened = sample_rows(opened, settings["sample"], settings.get("seed", 0), opened.labels)
    elif "sample" in settings:
        raise InputError("--sample needs features: labels sampled apart would not match their rows")
    conversion.convert(opened, url, overwrite)
    print(printable(f"Wrote {opened.n_rows:,} {what}{', with ids' if opened.ids else ''} to {url}"))
