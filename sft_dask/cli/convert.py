"""The `convert` command."""

from __future__ import annotations

from typing import Annotated

import typer

from sft_dask.cli import reading
from sft_dask.cli.guarding import guarded
from sft_dask.errors import InputError
from sft_dask.markup import printable


def convert(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A path or URL, in any format that fit reads.")],
    out: Annotated[str, typer.Option(metavar="OUT.zarr", help="Where to write.")],
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Keep N random rows, stratified if DATA has labels."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the sample.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a finished output.")] = False,
    label_column: reading.LabelColumn = None,
    id_column: reading.IdColumn = None,
    ignore_columns: reading.IgnoreColumns = None,
    missing_chunks: reading.MissingChunks = None,
    header: reading.Header = None,
    separator: reading.Separator = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    index_base: reading.IndexBase = None,
    transpose: reading.Transpose = None,
) -> None:
    """Stream a file into well-chunked Zarr, keeping its feature names, labels and ids."""
    source = reading.as_input(data, locals(), require=("label_column", "id_column", "ignore_columns"))

    from rich.console import Console
    from rich.progress import Progress

    from sft_dask.inputs.subsets import sample_rows
    from sft_dask.io.rows import Rows
    from sft_dask.io.writers import convert as conversion

    with guarded("sft-dask convert", {"out": out}, [data]):
        conversion.check_store_output(out, overwrite)
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("Reading", total=None)
            opened = conversion.open_any(source, "DATA")
            if sample is not None:
                if not isinstance(opened, Rows):
                    raise InputError(
                        "--sample needs features: labels sampled apart would not match their rows"
                    )
                opened = sample_rows(opened, sample, seed, opened.labels)
            progress.update(task, description="Writing", total=opened.n_rows)
            url = conversion.convert(opened, out, overwrite, lambda count: progress.advance(task, count))
    what = "labels"
    if isinstance(opened, Rows):
        what = f"rows of {opened.n_columns:,} features" + (", with labels" if opened.labels else "")
    typer.echo(printable(f"Wrote {opened.n_rows:,} {what}{', with ids' if opened.ids else ''} to {url}"))
