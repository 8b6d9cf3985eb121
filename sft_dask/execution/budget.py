"""The memory and work that each phase takes, from shapes alone. `benchmarks/memory.py` checks it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sft_dask.execution.context import Resources
from sft_dask.execution.spans import BLOCK_BYTES, Input, block_rows, read_rows, row_bytes
from sft_dask.io.rows import Rows
from sft_dask.solver.columns import OUTLINE_RANK, has_thin_curvature
from sft_dask.stats.moments import PANEL, band_bytes, bands_within

MIB = 2**20
WORKER_BASE, DRIVER_BASE = 200 * MIB, 330 * MIB
"""An idle process with the libraries loaded. The driver may hold a local scheduler."""
PAUSE_SHARE, KILL_SHARE = 0.8, 0.95
"""Of its limit, Dask pauses a worker at the first share and kills it at the second."""
ACCUMULATOR_COPIES = 2.5
"""The one being filled, and the last one on its way to the driver with its buffers."""
SCHEDULING_WORK = 1e9
"""The arithmetic that takes as long as scheduling one block's tasks of an iteration."""
MIN_REMOTE_WORK, MIN_LEARNING_WORK = 8e9, 2e9


def reading_bytes(inputs: Sequence[Input]) -> int:
    """Return what one task holds to read and centre a block: compressed, decoded and copied."""
    n_rows, size = inputs[0].n_rows, sum(map(row_bytes, inputs))
    chunks = sum(min(data.reader.chunk_rows, n_rows) * row_bytes(data) for data in inputs)
    read = max(min(read_rows(inputs), n_rows) * size, chunks)
    return int(3 * read + 3 * min(block_rows(inputs), n_rows) * size)


def summing_bytes(width: int, bands: Sequence[tuple[int, int]]) -> int:
    """Return what one task holds to sum the largest band, with the products of a panel."""
    height = max(stop - start for start, stop in bands)
    products = 8 * min(PANEL, height) * (width + height)
    return int(ACCUMULATOR_COPIES * max(band_bytes(width, band) for band in bands)) + products


def covariance_bands(parts: Sequence[Rows], resources: Resources) -> list[tuple[int, int]]:
    """Split the covariance so that every thread of a worker can hold a band."""
    width = sum(rows.n_columns for rows in parts)
    room = (PAUSE_SHARE * resources.worker_memory - WORKER_BASE) / resources.threads - reading_bytes(parts)
    budget = max((room - 8 * PANEL * width) / ACCUMULATOR_COPIES, room / (ACCUMULATOR_COPIES + 1.1))
    return bands_within(width, max(budget, BLOCK_BYTES))


@dataclass(frozen=True)
class Solve:
    """What the size of a solve depends on."""

    source_width: int
    target_width: int
    n_pairs: int
    parameters: Mapping[str, Any]

    def block_bytes(self, n_blocks: int) -> int:
        """Return what one column block holds at its peak."""
        source, target = self.source_width, self.target_width
        columns, fast = -(-target // n_blocks), self.parameters["solver"] == "auto"
        # Unscaled data and a tight tol may need float64 for more than the last check.
        single = self.parameters["tol"] >= 1e-4 and self.parameters["scaling"] not in ("center", "none")
        if fast and has_thin_curvature(source, target, self.n_pairs):
            pairs, curvature = source * self.n_pairs, source * (target + self.n_pairs + OUTLINE_RANK)
        else:
            pairs = curvature = source**2
        fixed = source**2 + pairs + columns * (source + target)
        factorising = 7 * curvature + 10 * source * columns
        stepping = 2 * curvature + columns * (20 * source + 1.5 * target)
        changing = max(factorising, stepping) + 3 * source * target * (n_blocks > 1)
        return int(12 * fixed + (4 if fast and single else 8) * changing)

    def learning_bytes(self, n_rows: int) -> int:
        """Return what selection and the default classifier hold. Metadata has no classes: 100 are assumed."""
        source, target = self.source_width, self.target_width
        each_row = 3 * 1024 + 3 * max(source, target) + 20 * 100  # kernel features, copies, scores
        return 30 * MIB + 8 * (n_rows * each_row + 6 * (source**2 + target**2))

    def learning_pays_on_workers(self, n_rows: int, task_bytes: int, resources: Resources) -> bool:
        """Say whether selection, folds and the classifier are worth sending to workers, and fit there."""
        width = self.source_width + self.target_width
        has_room = WORKER_BASE + task_bytes < PAUSE_SHARE * resources.worker_memory
        return resources.n_workers > 0 and has_room and width**2 * (n_rows + width) > MIN_LEARNING_WORK


def solver_layout(
    source_width: int, target_width: int, column_blocks: int | str, resources: Resources
) -> tuple[int, bool]:
    """Return the number of column blocks, and whether they run on workers."""
    if not isinstance(column_blocks, str):
        return min(column_blocks, target_width), resources.n_workers > 0
    work = source_width * target_width * (12 * source_width + 4 * target_width)
    if not resources.n_workers or work < MIN_REMOTE_WORK:
        return 1, False
    fastest = (work / SCHEDULING_WORK) ** 0.5  # minimises work / B + B scheduling
    return int(max(1, min(resources.n_workers, fastest, target_width // 32))), True
