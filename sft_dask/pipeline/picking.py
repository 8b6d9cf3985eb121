"""`pick_pairs`: which rows to measure in the other space, from one pass over data of any size."""

from __future__ import annotations

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.execution.passes import fold
from sft_dask.io.ids import with_text_ids
from sft_dask.io.inputs import open_rows
from sft_dask.io.rows import Column, Rows
from sft_dask.mapping.typical_rows import pick_typical
from sft_dask.numerics.duplicates import distinct_rows, row_hashes
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.settings.allowed import Allowed
from sft_dask.settings.fit import ALLOWED
from sft_dask.stats.sampling import Sampler

SAMPLE_ROWS, SAMPLE_VALUES, ROWS_PER_PICK = 20_000, 2**23, 10
MAX_PICKS = 10_000
WIDEST, SKETCH_WIDTH = 4096, 1024
"""Wider rows are hashed into this many columns, which keeps their distances."""


def pick_pairs(data: Any, count: int, already: Any = None, random_state: int = 0) -> np.ndarray:
    """Choose the rows that are most worth measuring in the other space.

    They are the most typical rows of `count` clusters, found on a seeded sample with its outliers left out.

    Parameters
    ----------
    data : DATA
        Rows of either space. They are read once.
    count : int
        How many new rows to pick, up to 10,000.
    already : sequence, optional
        The rows that are paired already: integer positions, or text ids if `data` has ids.
        The new rows cover what those do not.
    random_state : int

    Returns
    -------
    ndarray of shape (count,)
        Positions in `data`, counting from 0, in ascending order. None is in `already`.
    """
    rows = with_text_ids(open_rows(data, "data"))
    given = np.asarray([] if already is None else list(already) if isinstance(already, set) else already)
    if given.dtype.kind in "OUT" and given.size:
        given = positions_of(given, rows, "already")
    return pick_rows(rows, count, checked_positions(given, rows, "already"), random_state)


def pick_rows(rows: Rows, count: int, already: np.ndarray, seed: int) -> np.ndarray:
    """`already` holds distinct positions in ascending order."""
    Allowed((), Integral, 1, most=MAX_PICKS).check("count", count)
    ALLOWED["random_state"].check("random_state", seed)
    if count > (left := rows.n_rows - len(already)):
        besides = " that are not paired already" if len(already) else ""
        raise InputError(f"count is {count:,}, but {rows.name} has only {left:,} rows{besides}")
    if rows.n_columns > WIDEST:
        rows = rows.then(partial(_sketched, _sketch(rows.n_columns)), SKETCH_WIDTH, None)
    size = max(min(SAMPLE_ROWS, SAMPLE_VALUES // rows.n_columns), ROWS_PER_PICK * count) + len(already)
    drawn = fold([rows], partial(_Drawing, size, rows.n_rows, seed, already), f"Reading {rows.name}")
    sample, taken = drawn.sampler.finish(), np.concatenate(drawn.taken)

    # A copy of a row teaches nothing new, so only the first of each is a candidate.
    first = distinct_rows(sample.rows, row_hashes(taken))
    if len(first) < count:
        among = f" among the {len(sample.rows):,} sampled" if len(sample.rows) < rows.n_rows else ""
        raise InputError(f"count is {count:,}, but {rows.name} has only {len(first):,} distinct rows{among}")
    picked = pick_typical(sample.rows[first].astype(np.float64), taken.astype(np.float64), count, seed)
    return sample.index[first[picked]]


def checked_positions(given: np.ndarray, rows: Rows, name: str) -> np.ndarray:
    if given.ndim != 1 or (given.size and (given.dtype.kind not in "iuf" or (given % 1 != 0).any())):
        raise InputError(f"{name} must be a list of row positions, as whole numbers, or of ids, as text")
    if (outside := (given < 0) | (given >= rows.n_rows)).any():
        raise InputError(
            f"{name} has the position {given[outside][0]}, "
            f"but those of {rows.name} run from 0 to {rows.n_rows - 1}"
        )
    return np.unique(given.astype(np.int64))


def positions_of(ids: np.ndarray, rows: Rows, name: str) -> np.ndarray:
    """Return the positions of the rows with these ids, which are compared as text."""
    if rows.ids is None:
        raise InputError(f"{name} holds ids, but {rows.name} has none. Name its id column, or give positions")
    wanted = ids.astype(str)
    positions, found = _found(rows.ids, wanted, by_id=True)
    if (absent := np.setdiff1d(wanted, found.astype(str))).size:
        raise InputError(f"{name} has the id {str(absent[0])!r}, which is not in {rows.name}")
    return positions


def ids_at(ids: Column, positions: np.ndarray) -> np.ndarray:
    return _found(ids, positions, by_id=False)[1]


def _found(ids: Column, wanted: np.ndarray, by_id: bool) -> tuple[np.ndarray, np.ndarray]:
    finding = fold([ids], partial(_Finding, wanted, by_id), "Reading the ids")
    return np.concatenate(finding.positions), np.concatenate(finding.ids)


class _Drawing:
    """A seeded sample, and the rows at some positions."""

    def __init__(self, size: int, n_rows: int, seed: int, positions: np.ndarray) -> None:
        self.sampler, self.positions = Sampler(size, n_rows, seed), positions
        self.taken: list[np.ndarray] = []

    def add(self, start: int, *blocks: Block) -> None:
        self.sampler.add(start, blocks[0])
        first, last = np.searchsorted(self.positions, [start, start + blocks[0].shape[0]])
        self.taken.append(dense(blocks[0][self.positions[first:last] - start]))

    def merge(self, other: _Drawing) -> None:
        self.sampler.merge(other.sampler)
        self.taken += other.taken


class _Finding:
    """The positions and ids of the rows that have one of the wanted ids, or positions."""

    def __init__(self, wanted: np.ndarray, by_id: bool) -> None:
        self.wanted, self.by_id = wanted, by_id
        self.positions: list[np.ndarray] = []
        self.ids: list[np.ndarray] = []

    def add(self, start: int, *blocks: np.ndarray) -> None:
        positions = np.arange(start, start + len(blocks[0]))
        found = np.isin(blocks[0].astype(str) if self.by_id else positions, self.wanted)
        self.positions.append(positions[found])
        self.ids.append(blocks[0][found])

    def merge(self, other: _Finding) -> None:
        self.positions += other.positions
        self.ids += other.ids


def _sketch(width: int) -> sparse.csr_array:
    rng = np.random.default_rng(0)
    entries = rng.choice([-1.0, 1.0], width), rng.integers(SKETCH_WIDTH, size=width), np.arange(width + 1)
    return sparse.csr_array(entries, shape=(width, SKETCH_WIDTH))


def _sketched(sketch: sparse.csr_array, block: Block) -> Block:
    return block @ sketch
