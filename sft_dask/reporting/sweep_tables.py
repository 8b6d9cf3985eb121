"""A sweep's tables: as cells of text, and as CSV."""

from typing import Any

import pandas as pd

from sft_dask.io.writers.text import write_csv

FORMATS = {
    "score": "{:.4f}",
    "score_error": "{:.4f}",
    "accuracy": "{:.1f}",
    "rmse": "{:.4g}",
    "nonzero": "{:.1%}",
}


def cells(table: pd.DataFrame, first: str) -> list[list[str]]:
    """Return the header and the rows, numbered from 1 in a column named `first`."""

    def cell(name: str, value: Any) -> str:
        if pd.isna(value):
            return ""
        if name == "converged":
            return "yes" if value else "no"
        return FORMATS.get(name, "{:g}" if isinstance(value, float) else "{}").format(value)

    rows = [[first, *("±" if name == "score_error" else name for name in table.columns)]]
    for number, row in enumerate(table.to_dict("records"), 1):
        rows.append([str(number), *(cell(name, value) for name, value in row.items())])
    return rows


def write_table(url: str, table: pd.DataFrame) -> None:
    values = table.astype(object).where(table.notna(), None)
    write_csv(url, list(table.columns), values.itertuples(index=False))
