"""Rounds of matching over rows that no process holds: a streamed top k, split by rows across the workers.

A round takes a bounded sample of each domain as queries, so its cost is linear in the rows. It passes
over each domain twice: to search it, and to sum the rows that were found and draw the next queries.
"""

from __future__ import annotations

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
from sft_dask.matching.maps import FINE_WIDTH
from sft_dask.matching.self_learning import (
    MEMORY,
    PAIR_WEIGHT,
    TURNS,
    CrossProducts,
    directions,
    neighbour_weights,
    shared_directions,
    start_search,
)
from sft_dask.numerics.duplicates import row_hashes
from sft_dask.numerics.row_blocks import Block
from sft_dask.numerics.top_k import TILE_SCORES
from sft_dask.progress import Progress, report, reporting_to
from sft_dask.stats.sampling import priorities

ROUNDS, QUERIES = 6, 4096
PASSES = 2 * ROUNDS + 1
STEERING_MEMORY = 0.5
"""The map that matches forgets sooner than the final one, as early matches would hold it back."""
STAGE = "Matching all rows"


@dataclass(frozen=True)
class Pool:
    """A domain's unpaired rows. Those whose marks are `barred` take no part."""

    rows: Rows
    coordinates: Coordinates
    barred: np.ndarray


class _Searching:
    def __init__(self, queries: np.ndarray, projection: Coordinates, barred: np.ndarray, device: str) -> None:
        self.found, self._given = start_search(queries, device), (projection, barred)

    def add(self, start: int, block: Block) -> None:
        projection, barred = self._given
        kept = np.flatnonzero(~np.isin(row_hashes(block), barred))
        self.found.add(start + kept, directions(projection(block)[kept]))

    def merge(self, other: _Searching) -> None:
        self.found.merge(other.found)

    def __getstate__(self) -> dict[str, Any]:
        return {"found": self.found}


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
        share = min(QUERIES / pool.rows.n_rows, 1 / TURNS)
        make = partial(_Collecting, weights, pool.coordinates, pool.barred, share, seed + 1 + number)
        collected = _quietly(pool.rows, make)
        return collected.partners @ pool.coordinates.axes, np.vstack(collected.drawn)

    def play(number: int, cross: np.ndarray, queries: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        matrices, partners, drawn = shared_directions(cross + PAIR_WEIGHT * pairs.cross), [], []
        for side, pool in enumerate(pools):
            report(STAGE, 2 * number + side, 2 * ROUNDS, f"round {number + 1} of {ROUNDS}")
            asking, projection = queries[1 - side] @ matrices[1 - side], pool.coordinates.then(matrices[side])
            weights = sparse.coo_array((0, pool.rows.n_rows), dtype=np.float32)
            if len(asking):  # every row that was drawn may be barred
                found = _quietly(
                    pool.rows, partial(_Searching, asking, projection, pool.barred, device)
                ).found
                weights = neighbour_weights(found, pool.rows.n_rows).tocoo()
            summed, fresh = collect(side, weights, number + 1)
            partners.append(summed)
            drawn.append(fresh)
        sums = CrossProducts.of(queries[0], partners[1]) + CrossProducts.of(partners[0], queries[1])
        return sums.source, sums.cross, sums.target, *drawn

    def draw() -> tuple[np.ndarray, ...]:
        return tuple(collect(side, sparse.coo_array((0, 1), dtype=np.float32), 0)[1] for side in (0, 1))

    report(STAGE, 0, 2 * ROUNDS)
    total, cross, queries = 0.0 * start, start.cross, stages.result("matching_queries", draw)
    for number in range(ROUNDS):
        result = stages.result(f"matching_round_{number + 1}", partial(play, number, cross, queries))
        sums, queries = CrossProducts(*result[:3]), result[3:]
        total, cross = MEMORY * total + sums, STEERING_MEMORY * cross * (number > 0) + sums.cross
    report(STAGE, 1, 1, f"{ROUNDS} rounds")
    return total


def matching_phase(rows: Rows, count: int, resources: Resources, sample_bytes: int) -> Phase:
    """Project the rounds over `count` of the rows."""
    queries = 4 * QUERIES * rows.n_columns
    task = budget.reading_bytes([rows]) + 4 * queries + 12 * TILE_SCORES + 4 * rows.n_columns * FINE_WIDTH
    remote = resources.n_workers > 0 and runs_on_workers([rows])
    return Phase(
        f"matching {rows.name} ({count:,} rows), if held-out pairs gain",
        PASSES,
        budget.WORKER_BASE + resources.threads * task if remote else 0,
        budget.DRIVER_BASE + sample_bytes + 10 * queries + task * (not remote),
        "rewrite the input in smaller chunks with sft-dask convert, or set --match-rows 0",
    )


def _quietly(rows: Rows, make: Callable[[], Any]) -> Any:
    """The rounds have one bar between them, not one for each pass."""
    with reporting_to(Progress()):
        return fold([rows], make, STAGE)
