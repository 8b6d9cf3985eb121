"""The steps for counts of genes and of antibodies.

References
----------
Satija et al. (2015), "Spatial reconstruction of single-cell gene expression data", Nature Biotechnology 33.
Stoeckius et al. (2017), "Simultaneous epitope and transcriptome measurement in single cells", Nature
Methods 14.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.steps import Log1p, Step, divided, mapped, refuse
from sft_dask.preprocessing.sums import column_sums, row_sums, summed
from sft_dask.preprocessing.svd import sums_and_squares

MIN_CELLS, BINS = 3, 20
"""A gene counts in a data set if this many cells have it, and is ranked within one of so many bins."""
MAX_DEVIATIONS = 10
VARIANCE_FLOOR = 0.3
"""This share of the mean variance is added to each gene's, so that rare genes do not become loud noise."""


@dataclass(frozen=True, eq=False)
class LogNormalize(Step):
    """log1p of counts per `total`, as scanpy's `normalize_total` and `log1p`.

    `logged` rows are turned back first, so that doing it again changes nothing.
    """

    name = "lognorm"
    total: float = 1e4
    logged: bool = False

    def __call__(self, block: Block) -> Block:
        refuse(block, lambda values: values < 0, "lognorm needs counts of 0 or more")
        block = unlogged(block) if self.logged else block
        return mapped(divided(block, row_sums(block) / self.total), lambda values, _: np.log1p(values))


@dataclass(frozen=True, eq=False)
class VariableGenes(Step):
    """Keeps the highly variable genes of logged rows: those most dispersed for their mean, as in Seurat.

    Each input ranks the genes by itself, so that no gene is kept for its batch effect.
    """

    name, usage = "hvg", ":COUNT"
    count: int = 2000
    columns: Any = None

    @classmethod
    def parse(cls, *settings: int) -> Step:
        if 0 in settings:
            raise InputError("hvg needs a positive number of genes, as in hvg:2000")
        return cls(*settings)

    def __call__(self, block: Block) -> Block:
        return block[:, self.columns]

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        scores = np.array([_dispersions(rows) for rows in inputs])
        if not (seen := np.isfinite(scores).any(axis=0)).any():
            raise InputError(f"{inputs[0].name} has no gene that varies among {MIN_CELLS} cells or more")
        scores = np.where(np.isfinite(scores), scores, np.nanmin(scores))
        ranked = np.argsort(-np.average(scores, 0, [rows.n_rows for rows in inputs]), kind="stable")
        columns = np.sort(ranked[seen[ranked]][: self.count])
        return VariableGenes(len(columns), columns)

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names[column] for column in self.columns)

    def output_width(self, width: int) -> int:
        return min(self.count, width)

    def describe(self) -> str:
        return f"hvg:{self.count}"


@dataclass(frozen=True, eq=False)
class Scale(Step):
    """Divides each column by its standard deviation, and caps it, as scanpy's `scale` without centring.

    The pairs are divided by their own deviations, since laboratories differ in how well they see each gene.
    """

    name = "scale"
    sets_pairs_apart = True
    deviations: Any = None
    caps: Any = None

    def __call__(self, block: Block) -> Block:
        return mapped(block, lambda values, at: np.minimum(values / self.deviations[at], self.caps[at]))

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        means, squares = summed(inputs, sums_and_squares, "Deviations") / sum(rows.n_rows for rows in inputs)
        variances = np.maximum(squares - means**2, 0)
        deviations = np.sqrt(variances + VARIANCE_FLOOR * variances.mean())
        deviations[deviations == 0] = 1
        return Scale(deviations, MAX_DEVIATIONS + means / deviations)

    def fitted_with_pairs(self, own: Sequence[Rows], pairs: Rows, guide: Any) -> tuple[Step, Rows]:
        return self.fitted(own), self.fitted([pairs]).applied(pairs)


@dataclass(frozen=True, eq=False)
class Clr(Step):
    """The centred log ratio: log1p of each count, less the cell's mean. `logged` rows are only centred."""

    name = "clr"
    logged: bool = False

    def __call__(self, block: Block) -> Block:
        rows = dense(block if self.logged else Log1p()(block)).astype(np.float64, copy=False)
        return rows - rows.mean(axis=1, keepdims=True)


def unlogged(block: Block) -> Block:
    return mapped(block, lambda values, _: np.expm1(np.clip(values, -30, 300)))


def _count_moments(block: Block) -> np.ndarray:
    return np.vstack([sums_and_squares(unlogged(block)), column_sums(block, lambda values: values != 0)])


def _dispersions(rows: Rows) -> np.ndarray:
    """Return each gene's log dispersion, standardised among genes of like mean. NaN if it is hardly seen."""
    sums, squares, cells = summed([rows], _count_moments, "Variable genes")
    means = sums / rows.n_rows
    variances = squares / rows.n_rows - means**2
    seen, scores = (cells >= MIN_CELLS) & (means > 0) & (variances > 0), np.full(len(means), np.nan)
    if seen.any():
        logs = pd.Series(np.log(variances[seen] / means[seen]))
        bins = logs.groupby(pd.cut(np.log1p(means[seen]), BINS), observed=True)
        scores[seen] = ((logs - bins.transform("mean")) / bins.transform("std")).fillna(1)
    return scores
