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
FLAGS = (OUTPUT, options.CHECKS, options.FORMULAS, options.OVERWRITE, options.WHERE, options.READING)
MAPPING = {
    "inverse": switch("--inverse", "Map target rows into the source's space."),
    "float32": switch("--float32", "Write float32, not float64."),
    "normalize": switch("--normalize", "Scale each mapped row to length 1."),
    "vector_column": flag(str, "NAME", "In a table, write one column of vectors, as vector stores take."),
    "keep_columns": switch("--keep-columns", "In a table, keep the input's columns that are not features."),
}
ANSWERS = {
    "probabilities": switch("--probabilities", "Write each class's probability, not the label."),
    "confidence": switch("--confidence", "Write with each answer how far to trust it."),
    "coverage": flag(float, "X", "With --confidence: how often the truth is covered. Default: 0.9."),
}


@command(*FLAGS, ANSWERS)
def predict(settings: Settings, model: Model, data: Data) -> None:
    """Label target rows, or predict their values."""
    from sft_dask.io.stores.locations import absolute_url
    from sft_dask.io.writers.outputs import output_format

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
    coverage = settings.get("coverage", 0.9) if settings.get("confidence") else None
    kind = output_format(absolute_url(settings["out"]))
    is_bare = kind in (".npy", ".zarr") and coverage is None  # such an array has no room for a row's status
    if is_regressor and coverage is not None:
        fitted.warn_of_intervals()
        write(fitted.confidence_map(coverage), None, "answers")
    elif is_regressor:
        row_map, names = (fitted.value_map(), fitted.verdict.names) if is_bare else (fitted.table_map(), None)
        write(row_map, names, "predictions")
    else:
        scored = bool(settings.get("probabilities"))
        names = [str(label) for label in fitted.classes] if scored else None
        if is_bare:
            row_map = fitted.probability_map() if scored else fitted.label_map()
        else:
            row_map = fitted.table_map(coverage, scored, cells=kind == ".h5ad")
        what = "rows of probabilities" if scored else "labels" if coverage is None else "answers"
        write(row_map, names, what, fitted.notes())


@command(*FLAGS, MAPPING)
def transform(settings: Settings, model: Model, data: Data) -> None:
    """Map source rows into the target's space, or target rows back."""
    from sft_dask.models.map import FittedMap, moving

    fitted, inverse = _load(settings, model).map, settings.get("inverse")
    is_table = settings["out"].lower().endswith((".parquet", ".csv", ".tsv"))
    if not is_table and (settings.get("vector_column") or settings.get("keep_columns")):
        raise InputError("--vector-column and --keep-columns need an --out of .parquet, .csv or .tsv")
    start, end = (fitted.target, fitted.source) if inverse else (fitted.source, fitted.target)
    rows = start.open(as_input(data, settings), "DATA", "the model", end, "target" if inverse else "source")
    device = fitted.settings.device if isinstance(fitted, FittedMap) else "cpu"
    form = (bool(settings.get(name)) for name in ("float32", "normalize"))
    row_map = moving(fitted.backward if inverse else fitted.affine, device, *form)
    _write(settings, data, rows, row_map, end.prepared_names, MAPPED)


def _load(settings: Settings, path: str) -> Any:
    options.require(settings, "out")

    from sft_dask.models.persistence import load_model

    return load_model(path)


def _write(
    settings: Settings,
    data: str,
    rows: Any,
    row_map: Any,
    names: Sequence[str] | None,
    what: str,
    notes: Any = None,
) -> None:
    from sft_dask.checks.watching import under_policy
    from sft_dask.execution.clusters.starting import running_on
    from sft_dask.execution.writing import write_in_parallel, writes_in_parallel
    from sft_dask.io.writers.kept_columns import KeptColumns
    from sft_dask.io.writers.outputs import check_output, write_blocks

    began, url = time.monotonic(), check_output(settings["out"], bool(settings.get("overwrite")))
    with running_on(settings):
        rows = under_policy(rows, settings.get("on_failed_check", "raise"))
        if writes_in_parallel(rows, url, row_map.shape):
            write_in_parallel(url, rows, row_map, names)
        else:
            source: Settings = {"source": as_input(data, settings), "is_mapped": what == MAPPED}
            columns: Settings = {"names": names, "ids": rows.ids, "dtype": row_map.dtype, "notes": notes}
            if settings.get("keep_columns"):
                columns |= {"ids": None, "kept": KeptColumns(source["source"])}
            elif "vector_column" in settings and not rows.ids and (held := rows.held_ids):
                columns |= {"ids": held, "id_name": held.name} if held.name != "index" else {}
            columns["vector_column"] = settings.get("vector_column")
            write_blocks(
                url, row_map.blocks(rows), rows.n_rows, **options.writing(settings) | columns | source
            )
    print(printable(f"Wrote {rows.n_rows:,} {what} to {url} in {time.monotonic() - began:.1f} s"))
