"""The features that a domain's cells have in common, and the form that their counts come in."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.callers import users_level
from sft_dask.errors import DataWarning, InputError
from sft_dask.io.aligning import match_features
from sft_dask.io.readers.base import some
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.counts import unlogged
from sft_dask.preprocessing.names import merged_peaks, places_by_name
from sft_dask.preprocessing.steps import Log1p, Step

NOUNS = {"rna": "genes", "atac": "peaks", "adt": "antibodies", "": "features"}
FEATURE_TYPES = {
    "rna": ("gene expression", "gex", "rna"),
    "atac": ("peaks", "atac"),
    "adt": ("antibody capture", "adt", "protein", "prot"),
}
MIN_SHARED = 0.2
"""Of the shorter list. Peaks of two builds of a genome overlap less than this by chance."""
MIN_PRESENT = 0.5
"""New rows may lack the rest of the genes or peaks, as files are often cut to those that were seen."""
PROBED_ROWS, MAX_LOG = 256, 20
COUNTS, LOGGED, SCALED = "counts", "logged", "scaled"


@dataclass(frozen=True, eq=False)
class Features(Step):
    """Sums the domain's columns into the shared features. `groups` has the feature of each, or -1.

    The columns are those of the domain's first input, and `aliases` are their other names. Every input is
    brought to that one's `form`, unless it is None, as for steps that the user chose.
    """

    name = "features"
    assay: str
    groups: np.ndarray
    aliases: Any = None
    form: str | None = None

    @classmethod
    def shared(cls, inputs: Sequence[Rows], assay: str, form: str | None) -> tuple[Features, list[Rows]]:
        """Find what all inputs have, and give each the columns of the first."""
        first, *others = inputs
        names, aliases = first.feature_names, first.var and first.var.aliases
        own = np.where(of_assay(first, assay), np.arange(first.n_columns), -1)
        step = cls(assay, own, None if aliases is None else np.array(aliases), form)
        differing = [rows for rows in others if names and rows.feature_names not in (None, names)]
        if differing and names:
            if assay == "atac" and (regions := merged_peaks(*map(_peaks, (first, *differing)))):
                own = _spread(regions[0], own >= 0)
            step = replace(step, groups=own)
            for rows in differing:
                found = own[(places := step._places(rows, names))[places >= 0]]
                fewest = min(np.sum(step.groups >= 0), of_assay(rows, assay).sum())
                if len(np.unique(found[found >= 0])) < max(MIN_SHARED * fewest, min(fewest, 3)):
                    raise step._too_few(rows, places, names, first.name)
                own = np.where(np.isin(own, found), own, -1)
        # Features are numbered in the order of their first columns.
        used = own >= 0
        _, firsts, inverse = np.unique(own[used], return_index=True, return_inverse=True)
        own[used] = firsts.argsort().argsort()[inverse]
        step = replace(step, groups=own)
        if any(of_assay(rows, assay).sum() > step.count for rows in (first, *differing)) and differing:
            sizes = ", ".join(f"{r.name} has {of_assay(r, assay).sum():,}" for r in (first, *differing))
            _warn(f"the {step.count:,} {NOUNS[assay]} in common are used: {sizes}")
        return step, [first, *(step.matched(rows, names, first.n_columns, first.name) for rows in others)]

    @property
    def count(self) -> int:
        return int(self.groups.max()) + 1

    def __call__(self, block: Block) -> Block:
        return _Regrouped(self.groups, self.count)(block)

    def matched(self, rows: Rows, names: tuple[str, ...] | None, width: int, against: str) -> Rows:
        """Give other rows the domain's columns and form."""
        if names is None or rows.feature_names in (None, names):
            rows = match_features(rows, names, width, against)
        else:
            places = self._places(rows, names)
            present = np.isin(np.arange(self.count), self.groups[places[places >= 0]])
            if present.mean() < (MIN_PRESENT if self.assay in ("rna", "atac") and self.form else 1):
                raise self._too_few(rows, places, names, against)
            if not present.all():
                lacking = f"{np.sum(~present):,} of the {self.count:,} {NOUNS[self.assay]} of {against}"
                _warn(f"{rows.name} lacks {lacking}, which count as 0")
            rows = rows.then(_Regrouped(places, width), width, names)
        if self.form is None or self.assay == "atac":
            return rows
        found = form_of(self.applied(rows), self.assay)
        if SCALED in (found, self.form) and found != self.form:
            scaled, other = (rows.name, against) if found == SCALED else (against, rows.name)
            raise InputError(
                f"{scaled} has negative values, as scaled data does, but {other} has none. "
                "Give counts for both, as in cells.h5ad:layers/counts or cells.h5ad:raw/X"
            )
        converted = unlogged if found == LOGGED else Log1p()
        return rows if found == self.form else rows.then(converted, width, names)

    def _places(self, rows: Rows, names: Sequence[str]) -> np.ndarray:
        """Return the domain's column for each of the rows' own, or -1."""
        columns, wanted = np.flatnonzero(self.groups >= 0), of_assay(rows, self.assay)
        ours = [_kept(part, self.groups) for part in (names, self.aliases) if part is not None]
        if self.assay == "atac" and (regions := merged_peaks(ours[0], _peaks(rows))):
            firsts = dict(zip(regions[0][::-1].tolist(), range(len(columns))[::-1], strict=True)) | {-1: -1}
            found = np.array([firsts.get(region, -1) for region in regions[1].tolist()])
        else:
            theirs = (rows.feature_names, rows.var and rows.var.aliases)
            found = places_by_name(ours, [_kept(part, wanted - 1) for part in theirs if part], self.assay)
        return _spread(np.append(columns, -1)[found], wanted)

    def _too_few(self, rows: Rows, places: np.ndarray, names: Sequence[str], against: str) -> InputError:
        lacking = ~np.isin(self.groups, self.groups[places[places >= 0]]) & (self.groups >= 0)
        added = _kept(rows.feature_names or (), -1 - places)
        return InputError(
            f"{rows.name} has too few of the {NOUNS[self.assay]} of {against} to be the same assay: "
            f"{np.sum(places >= 0):,} match. It lacks {some(_kept(names, lacking - 1), 4) or 'none'}"
            + (f", and has {some(added, 4)}" if added else "")
        )

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        numbers, firsts = np.unique(self.groups, return_index=True)
        return tuple(names[column] for column in firsts[numbers >= 0])

    def output_width(self, width: int) -> int:
        return self.count

    def describe(self) -> str:
        count = f"{self.count:,}" + f" of {len(self.groups):,}" * (self.count < len(self.groups))
        form = f", already {self.form}" * (self.form in (LOGGED, SCALED))
        return f"{self.assay or 'shared'} ({count} {NOUNS[self.assay]}{form})"


@dataclass(frozen=True, eq=False)
class _Regrouped:
    """Adds each column to the one that `groups` names, among `width`. Those with -1 are dropped."""

    groups: np.ndarray
    width: int

    def __call__(self, block: Block) -> Block:
        if self.width == len(self.groups) and np.array_equal(self.groups, np.arange(self.width)):
            return block
        given = sparse.csr_array(block)
        places = self.groups.astype(given.indices.dtype)[given.indices]
        parts = np.where(places >= 0, given.data, 0), np.maximum(places, 0), given.indptr.copy()
        result = sparse.csr_array(parts, shape=(block.shape[0], self.width))
        result.eliminate_zeros()
        result.sum_duplicates()
        return result if sparse.issparse(block) else dense(result)


def of_assay(rows: Rows, assay: str) -> np.ndarray:
    """Return a mask of the columns whose stated type is the assay's, or of all if none is."""
    types = np.char.lower(np.array((rows.var and rows.var.types) or [""] * rows.n_columns))
    found = np.isin(types, FEATURE_TYPES.get(assay, ()))
    return found if found.any() else ~found


def probe(rows: Rows) -> sparse.csr_array:
    return sparse.csr_array(replace(rows, allow_missing=True).read(0, min(rows.n_rows, PROBED_ROWS)))


def form_of(rows: Rows, assay: str) -> str:
    """Tell from the first rows whether they were normalised. Rates, such as TPM, serve as counts."""
    values = probe(rows).data
    if (values < 0).any():
        return LOGGED if assay == "adt" else SCALED
    return LOGGED if (values % 1 > 0).any() and values.max() < MAX_LOG and assay != "atac" else COUNTS


def _peaks(rows: Rows) -> list[str]:
    return _kept(rows.feature_names or (), of_assay(rows, "atac") - 1)


def _kept(names: Any, places: np.ndarray) -> list[str]:
    return [str(names[column]) for column in np.flatnonzero(places >= 0)]


def _spread(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    result = np.full(len(mask), -1)
    result[mask] = values
    return result


def _warn(text: str) -> None:
    warnings.warn(text, DataWarning, users_level())
