"""The `predict` and `transform` commands."""

import time
from functools import partial
from typing import Any

from sft_dask.checks.watching import under_policy
from sft_dask.cli.console import say
from sft_dask.cli.options import Settings, as_input, writing
from sft_dask.errors import InputError
from sft_dask.execution.clusters.starting import running_on
from sft_dask.execution.row_map import RowMap
from sft_dask.execution.writing import write_in_parallel, writes_in_parallel
from sft_dask.io.rows import Rows
from sft_dask.io.stores.locations import absolute_url
from sft_dask.io.writers.kept_columns import KeptColumns
from sft_dask.io.writers.outputs import check_output, output_format, write_blocks
from sft_dask.models.map import FittedMap, moving
from sft_dask.models.persistence import load_model


def predict(settings: Settings, model: str, data: str) -> None:
    if settings.get("confidence") and settings.get("probabilities"):
        raise InputError("--confidence and --probabilities write different tables: give one of them")
    if "coverage" in settings and not settings.get("confidence"):
        raise InputError("--coverage goes with --confidence")
    fitted = load_model(model)
    is_regressor = hasattr(fitted, "value_map")
    if not (is_regressor or hasattr(fitted, "classes")):
        raise InputError(
            f"MODEL: {model} is a map with no classifier. Fit it with --labels, or use transform"
        )
    if is_regressor and settings.get("probabilities"):
        raise InputError("--probabilities is for classes, but this model predicts numbers. Use --confidence")
    estimator = "TransferRegressor" if is_regressor else "TransferClassifier"
    rows = fitted.map.target_rows(as_input(data, settings), "DATA", estimator)
    write = partial(_write, settings, data, rows)
    coverage = settings.get("coverage", 0.9) if settings.get("confidence") else None
    kind = output_format(absolute_url(settings["out"]))
    is_bare = kind in (".npy", ".zarr") and coverage is None  # such an array has no room for a row's status
    if is_regressor and coverage is not None:
        fitted.warn_of_intervals()
        write(fitted.confidence_map(coverage), "answers")
    elif is_regressor:
        row_map, names = (fitted.value_map(), fitted.verdict.names) if is_bare else (fitted.table_map(), None)
        write(row_map, "predictions", names=names)
    else:
        scored = bool(settings.get("probabilities"))
        names = [str(label) for label in fitted.classes] if scored else None
        if is_bare:
            row_map = fitted.probability_map() if scored else fitted.label_map()
        else:
            row_map = fitted.table_map(coverage, scored, cells=kind == ".h5ad")
        what = "rows of probabilities" if scored else "labels" if coverage is None else "answers"
        write(row_map, what, names=names, notes=fitted.notes())


def transform(settings: Settings, model: str, data: str) -> None:
    fitted, inverse = load_model(model).map, settings.get("inverse")
    is_table = settings["out"].lower().endswith((".parquet", ".csv", ".tsv"))
    if not is_table and (settings.get("vector_column") or settings.get("keep_columns")):
        raise InputError("--vector-column and --keep-columns need an --out of .parquet, .csv or .tsv")
    start, end = (fitted.target, fitted.source) if inverse else (fitted.source, fitted.target)
    rows = start.open(as_input(data, settings), "DATA", "the model", end, "target" if inverse else "source")
    device = fitted.settings.device if isinstance(fitted, FittedMap) else "cpu"
    form = (bool(settings.get(name)) for name in ("float32", "normalize"))
    row_map = moving(fitted.backward if inverse else fitted.affine, device, *form)
    _write(settings, data, rows, row_map, "mapped rows", names=end.prepared_names, is_mapped=True)


def _write(settings: Settings, data: str, rows: Rows, row_map: RowMap, what: str, **more: Any) -> None:
    """`more` has the `names` of the columns, and any other fields of `Results`."""
    began, url = time.monotonic(), check_output(settings["out"], settings.get("overwrite", False))
    with running_on(settings):
        rows = under_policy(rows, settings.get("on_failed_check", "raise"))
        if writes_in_parallel(rows, url, row_map.shape):
            write_in_parallel(url, rows, row_map, more.get("names"))
        else:
            more |= writing(settings) | {"source": as_input(data, settings), "ids": rows.ids}
            if settings.get("keep_columns"):
                more |= {"ids": None, "kept": KeptColumns(more["source"])}
            elif "vector_column" in settings and not rows.ids and (held := rows.held_ids):
                more |= {"ids": held, "id_name": held.name} if held.name != "index" else {}
            write_blocks(url, row_map.blocks(rows), rows.n_rows, dtype=row_map.dtype, **more)
    say(f"Wrote {rows.n_rows:,} {what} to {url} in {time.monotonic() - began:.1f} s")
