"""Batch correction by mutual nearest neighbours, with one stored shift for each batch.

Only cells that have a counterpart in the other data set decide the shift, so types that one lacks keep
their distance. The cells of a named batch all move alike. Only the pairs are moved cell by cell.

References
----------
Haghverdi et al. (2018), "Batch effects in single-cell RNA-sequencing data are corrected by matching mutual
nearest neighbors", Nature Biotechnology 36.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import Derived
from sft_dask.io.rows import Reader, Rows
from sft_dask.numerics.counterparts import detours
from sft_dask.numerics.neighbours import nearest_neighbours, unit_rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.external import is_projected
from sft_dask.preprocessing.steps import Step, held
from sft_dask.preprocessing.sums import drawn

NEIGHBOURS, ROUNDS = 20, 4
"""Mutual neighbours lie on the facing edges of two clouds, so one round finds only a part of the shift."""
SMOOTHING = 100
"""The pairs of mutual neighbours that move one cell. A few cells lend about so many."""
DETOUR = 4.0
"""Cells with a longer detour have no counterpart. A type with its own batch effect reaches about 3."""
MIXED_SHARE = 0.65
"""Mixed sets give 0.5, and two laboratories over 0.8. Moving mixed cells one by one would only blur types."""
MIXED_BY_ANGLE, MIXED_BY_DISTANCE = 1.05, 1.4
"""Cells whose local outlier factor is under these lie among the others. Moving them further would only drag
a sorted population towards the dense middle. By distance, depth gives up to 1.2 and a laboratory 1.8."""
NARROWER = 1.1
"""Cells whose variance is so many times smaller than the others' are taken for a sorted population."""
ALIKE = 0.7
"""Sets whose covariances agree so well are not sorted, so equal means are tried as a start too."""
MIN_CELLS, MAX_CELLS, MAX_SAMPLED = 20, 2000, 50_000
"""The fewest cells that give a batch its own shift, the most that find it, and the most of all batches."""


@dataclass(frozen=True, eq=False)
class Mnn(Step):
    """Centres the rows, and moves each of `batches` by its row of `shifts`. Those average to 0.

    So a row of an unknown batch is taken for one of the average batch. The pairs are moved onto the rest
    during the fit, and need no stored shift. `column` is where new data is expected to name its batches.
    """

    name = "mnn"
    keeps_columns = False
    sets_pairs_apart = True
    mean: Any = None
    batches: Any = ()
    shifts: Any = None
    column: str | None = None
    centres: bool = True
    moved_pairs: bool = False

    def __call__(self, block: Block) -> Block:
        return dense(block) - self.mean

    def applied(self, rows: Rows) -> Rows:
        if rows.batches is not None and len(self.batches):
            codes = pd.Index(self.batches).get_indexer(_batches_of(rows))
            moved = _Moved(rows.steps, np.vstack([self.shifts, 0 * self.mean]))
            rows = replace(rows, reader=_Coded(rows.reader, codes), steps=(moved,), width=rows.n_columns)
        return super().applied(rows)

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        return self._onto(inputs, None)[0]

    def fitted_with_pairs(self, own: Sequence[Rows], pairs: Rows, guide: Any) -> tuple[Step, Rows]:
        bridge, names = held(pairs, "Batches of the pairs"), _batches_of(pairs)
        # The bridge has every type that can be labelled, so even sorted batches find their place on it.
        step, home = self._onto(own, bridge)
        moved = mnn_corrected(bridge, home, by_angle := is_projected(own[0]))
        for name in _large(names):
            moved[names == name] = mnn_corrected(bridge[names == name], home, by_angle)
        step = replace(step, moved_pairs=not np.array_equal(moved, bridge))
        return step, Rows(pairs.name, ArrayReader(step(moved)), pairs.feature_names)

    def _onto(self, inputs: Sequence[Rows], anchor: np.ndarray | None) -> tuple[Mnn, np.ndarray]:
        """Return the step that lines the batches up on `anchor`, or on the largest, and a moved sample."""
        names = np.concatenate([_batches_of(rows) for rows in inputs])
        batches, order = _large(names), np.random.default_rng(0).permutation(len(names))
        kept = np.empty(len(names), bool)
        each = np.clip(MAX_SAMPLED // max(1, len(batches)), MIN_CELLS, MAX_CELLS)
        kept[order] = pd.Series(names[order]).groupby(names[order]).cumcount() < each
        masks = np.split(kept, np.cumsum([rows.n_rows for rows in inputs[:-1]], dtype=int))
        sample = np.vstack([held(rows, "Batches", mask) for rows, mask in zip(inputs, masks, strict=True)])
        members, shifts = [names[kept] == name for name in batches], np.zeros((0, sample.shape[1]))
        if len(batches):
            anchor = sample[members[0]] if anchor is None else anchor
            shifts = np.array([mnn_shift(sample[member], anchor) for member in members])
            shifts -= np.average(shifts, 0, [member.sum() for member in members])
        for member, shift in zip(members, shifts, strict=True):
            sample[member] += shift
        column = next((rows.batch_column for rows in inputs if rows.batch_column), None)
        return Mnn(sample.mean(axis=0) * self.centres, batches, shifts, column, self.centres), sample

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names

    def fit_bytes(self, width: int) -> int:
        return 16 * width * MAX_CELLS

    def describe(self) -> str:
        notes = f"{len(self.batches)} batches" * bool(len(self.batches)), "pairs moved" * self.moved_pairs
        return "mnn" + f" ({', '.join(filter(None, notes))})" * any(notes)


def mnn_corrected(rows: np.ndarray, home: np.ndarray, by_angle: bool) -> np.ndarray:
    """Shift `rows` onto `home`, and then move each by the mean gap of the mutual neighbours nearest to it.

    That takes out what a batch does to one type alone. Principal components are moved twice `by_angle`,
    since their length follows a cell's depth. A panel's types lie closer, and two moves would merge them.
    """
    if not (shift := mnn_shift(rows, home)).any():
        return rows.copy()
    rows, home = rows + shift, home[drawn(len(home), MAX_CELLS)]
    if not by_angle or _is_sorted(home, rows):
        return _locally_moved(rows, home, 1)
    origin = home.mean(axis=0)
    moved = _locally_moved(unit_rows(rows - origin), unit_rows(home - origin), 2)
    return origin + unit_rows(moved) * np.linalg.norm(rows - origin, axis=1, keepdims=True)


def _locally_moved(rows: np.ndarray, home: np.ndarray, rounds: int) -> np.ndarray:
    """Cells of a type that `home` lacks stay, or they would be pulled into a type that is there."""
    probed = np.flatnonzero(drawn(len(rows), MAX_CELLS))
    if _own_share(rows[probed], home) < MIXED_SHARE:
        return rows
    lengths = detours(rows[probed], home)
    # Where most cells of both sets take a long detour, that is what is left of the batch effect.
    usual = min(np.median(lengths), np.median(detours(home, rows[probed])))
    moves = lengths[nearest_neighbours(rows, rows[probed], 1)[0]] < max(DETOUR, usual**2)
    for _ in range(rounds):
        matched = rows[probed[moves[probed, 0]]]
        forth, mutual = _mutual_neighbours(matched, home)
        anchors = matched[mutual.nonzero()[0]]
        gaps, near = home[forth[mutual]] - anchors, nearest_neighbours(rows, anchors, SMOOTHING)[0]
        rows = rows + moves * sum(gaps[places] for places in near.T) / near.shape[1]
    return rows


def _own_share(rows: np.ndarray, others: np.ndarray) -> float:
    """Return the share of the rows' neighbours that are their own, among equally many of both sets."""
    count = min(len(rows), len(others))
    both = np.vstack([part[drawn(len(part), count)] for part in (rows, others)])
    return float(np.mean(nearest_neighbours(both[:count], both, NEIGHBOURS // 2 + 1)[0][:, 1:] < count))


def _is_sorted(rows: np.ndarray, others: np.ndarray) -> bool:
    return bool(NARROWER * rows.var(axis=0).sum() < others.var(axis=0).sum())


def mnn_shift(rows: np.ndarray, home: np.ndarray) -> np.ndarray:
    """Return the vector that moves `rows` onto `home`, or 0 if either has too few cells to tell.

    They are placed within `home`, or it within them if it is sorted, by cosines about the wider one's mean.
    Those see through differences of depth, and keep a sorted population on its own side.
    """
    if min(len(rows), len(home)) < MIN_CELLS:
        return np.zeros(rows.shape[1])
    rows, home = (part[drawn(len(part), MAX_CELLS)] for part in (rows, home))
    sign, narrow, wide = (-1, home, rows) if _is_sorted(home, rows) else (1, rows, home)
    narrow, wide = narrow - wide.mean(axis=0), wide - wide.mean(axis=0)
    shift, n_mutual = _placed(narrow, wide, np.zeros(rows.shape[1]))
    if shift.any() and _likeness(narrow, wide) > ALIKE:
        # A shift that dwarfs the types is found only by starting from equal means.
        other, n_other = _placed(narrow, wide, -narrow.mean(axis=0))
        shift = other if n_other > n_mutual else shift
    return sign * shift


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Return 1 - |A - B|^2 / (|A|^2 + |B|^2), for the covariances A and B."""
    ours, theirs = (np.cov(rows, rowvar=False) for rows in (first, second))
    return 2 * np.vdot(ours, theirs) / (np.vdot(ours, ours) + np.vdot(theirs, theirs))


def _placed(rows: np.ndarray, wide: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, int]:
    """Move the rows until they lie among `wide`. Return the shift, and the count of mutual neighbours."""
    count, directions = _neighbour_count(rows, wide) // 2, unit_rows(wide)
    by_angle, by_distance = _outlier_factor(directions, count), _outlier_factor(wide, count)
    for number in range(ROUNDS):
        moved = unit_rows(rows + shift)
        forth, mutual = _mutual_neighbours(moved, directions)
        is_mixed = by_angle(moved) < MIXED_BY_ANGLE and by_distance(rows + shift) < MIXED_BY_DISTANCE
        # Rows that have only just come to touch are moved once more.
        if (anchors := mutual.any(axis=1)).any() and (number or not is_mixed):
            shift = wide[forth[anchors, :count]].mean(axis=(0, 1)) - rows[anchors].mean(axis=0)
        if is_mixed:
            break
    return shift, int(mutual.sum())


def _outlier_factor(home: np.ndarray, count: int) -> Callable[[np.ndarray], float]:
    """Return a function that gives the median local outlier factor of rows, over that of `home` itself."""
    near, squares = (part[:, 1:] for part in nearest_neighbours(home, home, count + 1))
    reach = np.sqrt(squares).mean(axis=1) + 1e-12
    usual = np.median(reach / reach[near].mean(axis=1))

    def factor(rows: np.ndarray) -> float:
        near, squares = nearest_neighbours(rows, home, count)
        return float(np.median(np.sqrt(squares).mean(axis=1) / reach[near].mean(axis=1)) / usual)

    return factor


def _neighbour_count(rows: np.ndarray, others: np.ndarray) -> int:
    return min(NEIGHBOURS, len(rows) // 5, len(others) // 5)


def _mutual_neighbours(rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest `others`, and whether it is among theirs."""
    forth = nearest_neighbours(rows, others, _neighbour_count(rows, others))[0]
    back = nearest_neighbours(others, rows, forth.shape[1])[0]
    return forth, (back[forth] == np.arange(len(rows))[:, None, None]).any(axis=2)


def _batches_of(rows: Rows) -> np.ndarray:
    """Rows without a batch have the name ""."""
    return np.full(rows.n_rows, "") if rows.batches is None else rows.batches.read(0, rows.n_rows).astype(str)


def _large(names: np.ndarray) -> np.ndarray:
    """Return the batches with enough cells for a shift, largest first, unless all cells are of one."""
    found, counts = np.unique(names, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return found[order][(counts[order] >= MIN_CELLS) & (found[order] != "") & (len(found) > 1)]


class _Coded(Derived):
    """Rows with their batch's number as a last column, which then follows them through any selection."""

    def __init__(self, source: Reader, codes: np.ndarray) -> None:
        super().__init__(source, settings=codes.astype(np.min_scalar_type(-1 - abs(codes).max())))
        self.shape = (source.shape[0], source.shape[1] + 1)

    def read(self, start: int, stop: int) -> Any:
        block, codes = self.parts[0].read(start, stop), np.asarray(self.settings)[start:stop, None]
        if sparse.issparse(block):
            return sparse.hstack([block, sparse.csr_array(codes)], format="csr")
        return np.hstack([block, codes])


@dataclass(frozen=True, eq=False)
class _Moved:
    """Runs `steps` on the rows of a `_Coded`, and adds each row's shift."""

    steps: tuple[Any, ...]
    shifts: np.ndarray

    def __call__(self, block: Block) -> Block:
        block, codes = block[:, :-1], dense(block[:, -1:]).ravel().astype(int)
        for step in self.steps:
            block = step(block)
        return dense(block) + self.shifts[codes]
