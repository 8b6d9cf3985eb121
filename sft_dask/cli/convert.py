"""The `convert` command."""

from sft_dask.cli.console import say
from sft_dask.cli.options import Settings, as_input
from sft_dask.errors import InputError
from sft_dask.inputs.subsets import sample_rows
from sft_dask.io.rows import Rows
from sft_dask.io.writers import convert as conversion


def convert(settings: Settings, data: str) -> None:
    url = conversion.check_store_output(settings["out"], overwrite := settings.get("overwrite", False))
    source = as_input(data, settings, require=("label_column", "id_column", "ignore_columns", "columns"))
    opened, what = conversion.open_any(source, "DATA"), "labels"
    if isinstance(opened, Rows):
        what = f"rows of {opened.n_columns:,} features" + (", with labels" if opened.labels else "")
        if "sample" in settings:
            opened = sample_rows(opened, settings["sample"], settings.get("seed", 0), opened.labels)
    elif "sample" in settings:
        raise InputError("--sample needs features: labels sampled apart would not match their rows")
    conversion.convert(opened, url, overwrite)
    say(f"Wrote {opened.n_rows:,} {what}{', with ids' if opened.ids else ''} to {url}")
