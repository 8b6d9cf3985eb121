"""A fitted feature space, and how new rows of it are opened."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sft_dask.checks.reference_distribution import Reference
from sft_dask.checks.watching import WatchedRows
from sft_dask.errors import InputError
from sft_dask.io.rows import Rows
from sft_dask.preprocessing.preparation import Preparation, open_for
from sft_dask.stats.moments import Moments


@dataclass(frozen=True)
class Domain:
    width: int
    feature_names: tuple[str, ...] | None
    preparation: Preparation
    prepared_names: tuple[str, ...] | None
    reference: Reference | None = None  # of the fit's prepared rows, which new ones are compared with

    def open(self, data: Any, name: str, owner: str, other: Domain, side: str) -> Rows:
        """Open new rows of this domain, in the fitted order of features, prepared."""
        if isinstance(data, Moments):
            raise InputError(f"{name} must be rows, not moments")
        rows, steps = open_for(self.preparation, data, name), self.preparation
        try:
            rows = steps.apply(steps.matched(rows, self.feature_names, self.width, owner))
        except InputError as error:
            names = rows.feature_names and other.feature_names
            if rows.n_columns == other.width != self.width and (not names or rows.feature_names == names):
                raise InputError(f"{error}. That is the other domain's width: give {side} rows") from error
            raise
        if self.reference is None:
            return rows
        return WatchedRows(**vars(rows), reference=self.reference, count=rows.n_rows)
