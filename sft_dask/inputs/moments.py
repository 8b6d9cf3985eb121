"""The public function that summarises data in one pass."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from sft_dask.execution.context import current_resources
from sft_dask.execution.plan import Plan, pass_phase
from sft_dask.execution.summaries import summarise
from sft_dask.inputs.opening import as_moments
from sft_dask.io.inputs import open_rows
from sft_dask.io.rows import Rows
from sft_dask.stats.moments import Moments


def moments(data: Any, *more: Any) -> Moments:
    """Return the count, mean and covariance of rows, from one streamed pass.

    Parameters
    ----------
    data, *more : data, Moments, or the path of stored moments
        All are taken together, so new rows can be added without rereading the old.
    """
    return moments_of_opened(open_parts([data, *more], "data"))


def open_parts(given: Sequence[Any], name: str) -> list[Rows | Moments]:
    names = [name] if len(given) == 1 else [f"{name} {number + 1}" for number in range(len(given))]
    return [as_moments(data) or open_rows(data, label) for data, label in zip(given, names, strict=True)]


def moments_of_opened(parts: Sequence[Rows | Moments]) -> Moments:
    resources = current_resources()
    if phases := tuple(pass_phase([rows], resources) for rows in parts if isinstance(rows, Rows)):
        Plan(resources, phases).check()
    found = (summarise(part).moments if isinstance(part, Rows) else part for part in parts)
    return reduce(Moments.merge, found)
