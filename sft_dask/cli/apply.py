"""The `predict` and `transform` commands."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import typer

from sft_dask.cli import options
from sft_dask.cli.options import Settings, command, flag, switch
from sft_dask.cli.reading import as_input
from sft_dask.errors import InputError
from sft_dask.markup import printable

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A stored model.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A path or URL.")]
OUTPUT = {"out": flag(str, "OUT", "A .zarr, .npy, .csv, .tsv, .parquet or .h5ad path.")}
MAPPED = "mapped rows"
FLAGS = (OUTPUT, options.FORMULAS, options.OVERWRITE, options.WHERE, options.READING)
MAPPING = {
    "inverse": switch("--inverse", "Map target rows into the source's space."),
    "float32": switch("--float32", "Write float32, not float64."),
}
ANSWERS = {
    "probabilities": switch("--probabilities", "Write each class's probability, not the label."),
    "confidence": switch("--confidence", "Write with each answer how far to trust it."),
    "coverage": flag(float, "X", "With --confidence: how often the truth is covered. Default: 0.9."),
}


@command(*FLAGS, ANSWERS)
def predict(settings: Settings, model: Model, data: Data) -> None:
    """Label target rows, or predict their values."""
    if settings.get("confidence") and settings.get("probabilities"):
        raise InputError("--confidence and --probabilities write different tables: give one of them")
    if "coverage" in settings and not settings.get("confidence"):
        raise InputError("--coverage goes with --confidence")
    fitted = _load(settings, model)
    is_regressor = hasattr(fitted, "value_map")
    if not (is_regressor or hasattr(fitted, "classes")):
        raise InputError(
            f"MODEL: {model} is a map with no classifier. Fit it with --labels, or use transform"
        )
    if is_regressor and settings.get("probabilities"):
        raise InputError("--probabilities is for classes, but this model predicts numbers. Use --confidence")
    estimator = "TransferRegressor" if is_regressor else "TransferClassifier"
    write = partial(
        _write, settings, data, fitted.map.target_rows(as_input(data, settings), "DATA", estimator)
    )
    if settings.get("confidence"):
        if is_regressor:
            fitted.warn_of_intervals()
        write(fitted.confidence_map(settings.get("coverage", 0.9)), None, "answers")
    elif is_regressor:
        write(fitted.value_map(), fitted.verdict.names, "predictions")
    elif settings.get("probabilities"):
        write(fitted.probability_map(), [str(label) for label in fitted.classes], "rows of probabilities")
    else:
        write(fitted.label_map(), None, "labels")


@command(*FLAGS, MAPPING)
def transform(settings: Settings, model: Model, data: Data) -> None:
    """Map source rows into the target's space, or target rows back."""
    fitted = _load(settings, model).map
    if settings.get("inverse"):
        opened, row_map, names = fitted.target_rows, fitted.inverse_row_map(), fitted.source.prepared_names
    else:
        opened, row_map, names = fitted.source_rows, fitted.row_map(), fitted.target.prepared_names
    rows = opened(as_input(data, settings), "DATA", "the model")
    _write(settings, data, rows, row_map.narrowed() if settings.get("float32") else row_map, names, MAPPED)


def _load(settings: Settings, path: str) -> Any:
    options.require(settings, "out")

    from sft_dask.models.persistence import load_model

    return load_model(path)


def _write(
    settings: Settings, data: str, rows: Any, row_map: Any, names: Sequence[str] | None, what: str
) -> None:
    from sft_dask.execution.clusters.starting import running_on
    from sft_dask.execution.writing import write_in_parallel, writes_in_parallel
    from sft_dask.io.writers.outputs import check_output, write_blocks

    began, url = time.monotonic(), check_output(settings["out"], bool(settings.get("overwrite")))
    with running_on(settings):
        if writes_in_parallel(rows, url, row_map.shape):
            write_in_parallel(url, rows, row_map, names)
        else:
            source: Settings = {"source": as_input(data, settings), "is_mapped": what == MAPPED}
            columns: Settings = {"names": names, "ids": rows.ids, "dtype": row_map.dtype}
            write_blocks(
                url, row_map.blocks(rows), rows.n_rows, **options.writing(settings), **columns, **source
            )
    print(printable(f"Wrote {rows.n_rows:,} {what} to {url} in {time.monotonic() - began:.1f} s"))
