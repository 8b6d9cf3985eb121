"""Rounds of matching over rows that no process holds: a streamed top k, split by rows across the workers.

A round takes a bounded sample of each domain as queries, so its cost is linear in the rows. It passes
over each domain twice: to search it, and to sum the rows that were found and draw the next queries.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.execution import budget
from sft_dask.execution.context import Resources
from sft_dask.execution.passes import fold, runs_on_workers
from sft_dask.execution.plan import Phase
from sft_dask.io.archives.stages import Stages
from sft_dask.io.rows import Rows
from sft_dask.matching.coordinates import Coordinates
from sft_dask.matching.inverted_file import InvertedFile
from sft_dask.matching.maps import FINE_WIDTH
from sft_dask.matching.self_learning import (
    PAIR_WEIGHT,
    CrossProducts,
    canonical_directions,
    directions,
    neighbour_weights,
    shared_directions,
)
from sft_dask.numerics.duplicates import row_hashes
from sft_dask.numerics.row_blocks import Block
from sft_dask.numerics.top_k import TILE_SCORES, TopK
from sft_dask.progress import Progress, report, reporting_to
from sft_dask.stats.sampling import priorities

THINNING, FEWEST_ROWS = (4, 2, 2, 1), 2**15
"""Each round searches one row in so many, but about that count at least. A rough map cannot use more."""
ROUNDS, QUERIES = len(THINNING), 12288
MOST_ASKED = 0.5
"""The largest share of rows that are one round's queries. With a quarter, 10,000 rows lose a point or two."""
PASSES = 2 * ROUNDS + 1
NEIGHBOURS, WIDTH, MEMORY = 6, 192, 0.5
"""Among many rows, fewer neighbours, directions and past rounds serve than in a sample."""
EXACT_SCORES = 2**26
"""Up to this many queries times rows, cells would save little, and every row is searched."""
HELD_ROWS = 2**15
"""Rows are searched this many at a time, so that each cell has enough for a fast product."""
STAGE = "Matching all rows"


@dataclass(frozen=True)
class Pool:
    """A domain's unpaired rows. Those whose marks are `barred` take no part."""

    rows: Rows
    coordinates: Coordinates
    barred: np.ndarray


@dataclass(frozen=True)
class _Search:
    """What a round looks for among every `step`th row of a domain."""

    queries: np.ndarray
    cells: InvertedFile | None
    projection: Coordinates
    barred: np.ndarray
    step: int
    device: str


class _Searching:
    def __init__(self, search: _Search) -> None:
        self._found = TopK(search.queries, NEIGHBOURS + 1, discount_hubs=True, device=search.device)
        self._search = search
        self._held: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, start: int, block: Block) -> None:
        search = self._search
        first = -start % search.step
        block = block[first :: search.step]
        kept = np.flatnonzero(~np.isin(row_hashes(block), search.barred))
        self._held.append((start + first + search.step * kept, directions(search.projection(block)[kept])))
        if sum(len(rows) for rows, _ in self._held) >= HELD_ROWS:
            self.found()

    def found(self) -> TopK:
        if self._held:
            (rows, candidates), self._held = map(np.concatenate, zip(*self._held, strict=True)), []
            if self._search.cells:
                self._search.cells.search(rows, candidates, self._found)
            else:
                self._found.add(rows, candidates)
        return self._found

    def merge(self, other: _Searching) -> None:
        self.found().merge(other.found())

    def __getstate__(self) -> dict[str, Any]:
        return {"_found": self.found(), "_held": []}


class _Collecting:
    """Sums the scaled rows that `weights` pick for a query, and draws those of a priority under `share`."""

    def __init__(
        self, weights: sparse.coo_array, coordinates: Coordinates, barred: np.ndarray, share: float, seed: int
    ) -> None:
        self.partners = np.zeros((weights.shape[0], len(coordinates.axes)), np.float32)
        self.drawn: list[np.ndarray] = []
        self._given = weights, coordinates, barred, share, seed

    def add(self, start: int, block: Block) -> None:
        weights, coordinates, barred, share, seed = self._given
        inside = (weights.col >= start) & (weights.col < start + block.shape[0])
        rows, columns = np.unique(weights.col[inside] - start, return_inverse=True)
        queries, places = np.unique(weights.row[inside], return_inverse=True)
        picked = sparse.csr_array((weights.data[inside], (places, columns)), shape=(len(queries), len(rows)))
        self.partners[queries] += picked @ coordinates.scaled(block[rows])
        drawn = block[np.flatnonzero(priorities(start + np.arange(block.shape[0]), seed) < share)]
        self.drawn.append(coordinates(drawn)[~np.isin(row_hashes(drawn), barred)])

    def merge(self, other: _Collecting) -> None:
        self.partners += other.partners
        self.drawn += other.drawn

    def __getstate__(self) -> dict[str, Any]:
        return {"partners": self.partners, "drawn": self.drawn}


def match_all(
    pools: tuple[Pool, Pool],
    pairs: CrossProducts,
    start: CrossProducts,
    seed: int,
    stages: Stages,
    device: str = "cpu",
) -> CrossProducts:
    """Go on from the matches `start`. Each round's sums and next queries are kept in `stages`."""

    def collect(side: int, weights: sparse.coo_array, number: int) -> tuple[np.ndarray, np.ndarray]:
        pool = pools[side]
        share = min(QUERIES / pool.rows.n_rows, MOST_ASKED) * (number < ROUNDS)
        make = partial(_Collecting, weights, pool.coordinates, pool.barred, share, seed + 1 + number)
        collected = _quietly(pool.rows, make)
        return collected.partners @ pool.coordinates.axes, np.vstack(collected.drawn)

    def play(number: int, last: CrossProducts, queries: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        known, partners, drawn = last + PAIR_WEIGHT * pairs, [], []
        matrices = canonical_directions(known, WIDTH) if number else shared_directions(known.cross, WIDTH)
        for side, pool in enumerate(pools):
            report(STAGE, 2 * number + side, 2 * ROUNDS, f"round {number + 1} of {ROUNDS}")
            asking = directions(queries[1 - side] @ matrices[1 - side])
            weights = _neighbours(pool, asking, matrices[side], THINNING[number], device)
            summed, fresh = collect(side, weights, number + 1)
            partners.append(summed)
            drawn.append(fresh)
        sums = CrossProducts.of(queries[0], partners[1]) + CrossProducts.of(partners[0], queries[1])
        return sums.source, sums.cross, sums.target, *drawn

    def draw() -> tuple[np.ndarray, ...]:
        return tuple(collect(side, sparse.coo_array((0, 1), dtype=np.float32), 0)[1] for side in (0, 1))

    report(STAGE, 0, 2 * ROUNDS)
    total, last, queries = 0.0 * start, start, stages.result("matching_queries", draw)
    for number in range(ROUNDS):
        result = stages.result(f"matching_round_{number + 1}", partial(play, number, last, queries))
        last, queries = CrossProducts(*result[:3]), result[3:]
        total = MEMORY * total + last
    report(STAGE, 1, 1, f"{ROUNDS} rounds")
    return total


def _neighbours(
    pool: Pool, queries: np.ndarray, matrix: np.ndarray, thinning: int, device: str
) -> sparse.coo_array:
    """Return each query's weights on the pool's rows, which `matrix` takes to the queries' space."""
    n_rows = pool.rows.n_rows
    if not len(queries):  # every row that was drawn may be barred
        return sparse.coo_array((0, n_rows), dtype=np.float32)
    step = min(thinning, math.ceil(n_rows / FEWEST_ROWS))
    cells = InvertedFile(queries) if len(queries) * n_rows > EXACT_SCORES and device == "cpu" else None
    search = _Search(queries, cells, pool.coordinates.then(matrix), pool.barred, step, device)
    return neighbour_weights(_quietly(pool.rows, partial(_Searching, search)).found(), n_rows).tocoo()


def matching_phase(rows: Rows, count: int, resources: Resources, sample_bytes: int) -> Phase:
    """Project the rounds over `count` of the rows."""
    queries = 4 * min(QUERIES, int(MOST_ASKED * count)) * rows.n_columns
    searching = (
        12 * TILE_SCORES + 8 * HELD_ROWS * min(WIDTH, rows.n_columns) + 4 * rows.n_columns * FINE_WIDTH
    )
    task = budget.reading_bytes([rows]) + 3 * queries + searching
    remote = resources.n_workers > 0 and runs_on_workers([rows])
    return Phase(
        f"matching {rows.name} ({count:,} rows), if held-out pairs gain",
        PASSES,
        budget.WORKER_BASE + resources.threads * task if remote else 0,
        budget.DRIVER_BASE + sample_bytes + 8 * queries + task * (not remote),
        "rewrite the input in smaller chunks with sft-dask convert, or set --match-rows 0",
    )


def _quietly(rows: Rows, make: Callable[[], Any]) -> Any:
    """The rounds have one bar between them, not one for each pass."""
    with reporting_to(Progress()):
        return fold([rows], make, STAGE)
