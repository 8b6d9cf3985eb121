"""Project a fit's memory, passes and blocks before it starts, and refuse one that cannot fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dask.utils import format_bytes

from sft_dask.errors import InputError
from sft_dask.execution import budget
from sft_dask.execution.context import Resources
from sft_dask.execution.passes import runs_on_workers
from sft_dask.execution.spans import Input, block_rows, row_bytes
from sft_dask.io.memory import ArrayReader
from sft_dask.io.rows import Rows
from sft_dask.markup import aligned, html_table
from sft_dask.stats.moments import band_bytes

NARROWER = "use fewer features (prepare with 'svd:N')"


@dataclass(frozen=True)
class Phase:
    """`worker_bytes` is for each worker, and 0 where the driver does the work."""

    name: str
    passes: int
    worker_bytes: int
    driver_bytes: int
    remedy: str


@dataclass(frozen=True)
class Plan:
    resources: Resources
    phases: tuple[Phase, ...]
    column_blocks: int = 0
    learns_on_workers: bool = False

    @property
    def worker_bytes(self) -> int:
        return max(phase.worker_bytes for phase in self.phases)

    @property
    def driver_bytes(self) -> int:
        return max(phase.driver_bytes for phase in self.phases)

    def refusal(self) -> str | None:
        """Say why the job cannot fit, with the sizes and the remedy. None if it can."""
        worker, driver = self.resources.worker_memory, self.resources.driver_memory
        for phase in self.phases:
            if phase.driver_bytes > driver:
                return (
                    f"{phase.name} needs {format_bytes(phase.driver_bytes)} of memory on the driver, which "
                    f"has {format_bytes(driver)}. Run it on a larger machine, or {NARROWER}"
                )
        largest = max(self.phases, key=lambda phase: phase.worker_bytes)
        if (needed := int(largest.worker_bytes / budget.KILL_SHARE)) > worker:
            return (
                f"{largest.name} needs {format_bytes(needed)} of memory on each worker, and the limit is "
                f"{format_bytes(worker)}. Raise --memory-limit, or {largest.remedy}"
            )
        return None

    def tables(self) -> tuple[list[tuple[str, str, str, str]], list[tuple[str, str]]]:
        """Return a header and a row for each phase, and the totals as labelled lines."""
        has, rows = self.resources, [("Phase", "Passes", "Memory per worker", "Memory on the driver")]
        for phase in self.phases:
            rows.append((phase.name, str(phase.passes), _size(phase.worker_bytes), _size(phase.driver_bytes)))
        workers = f"{has.n_workers}, each with {has.threads} thread(s)" if has.n_workers else "none"
        lines = [("Workers", workers), ("Column blocks", str(self.column_blocks))]
        if has.n_workers:
            lines.append(("Peak per worker", f"{_size(self.worker_bytes)} of {_size(has.worker_memory)}"))
        lines.append(("Peak on the driver", f"{_size(self.driver_bytes)} of {_size(has.driver_memory)}"))
        lines.append(("Fits", "no" if self.refusal() else "yes"))
        return rows, lines

    def __str__(self) -> str:
        rows, lines = self.tables()
        return f"{aligned(rows, right_from=1)}\n\n{aligned(lines)}"

    def _repr_html_(self) -> str:
        (header, *rows), lines = self.tables()
        why = [("Why not", refusal)] if (refusal := self.refusal()) else []
        return html_table(rows, header=header) + html_table(lines + why)

    def check(self) -> None:
        if refusal := self.refusal():
            raise InputError(f"the job cannot fit: {refusal}")


def pass_phase(
    inputs: Sequence[Input],
    resources: Resources,
    sample: int = 0,
    more_passes: int = 0,
    summed: bool = True,
    preparing: int = 0,
) -> Phase:
    """Project one input's summary. Without `summed`, its rows are only collected.

    `preparing` is what a task holds while the preparation is fitted.
    """
    parts = [data for data in inputs if isinstance(data, Rows)]
    width, n_rows = sum(rows.n_columns for rows in parts), parts[0].n_rows
    remote = resources.n_workers > 0 and runs_on_workers(parts)
    bands = budget.covariance_bands(parts, resources) if remote and summed else [(0, width)]
    reading, kept = budget.reading_bytes(inputs), 8 * width * min(sample, n_rows)
    task = reading + max(budget.summing_bytes(width, bands) * summed, preparing)
    held = sum(n_rows * row_bytes(data) for data in inputs if isinstance(data.reader, ArrayReader))
    arriving = 4 * max(band_bytes(width, band) for band in bands) * summed if remote else task
    chunky = max(rows.reader.chunk_rows for rows in parts) > 2 * block_rows(inputs)
    return Phase(
        f"reading {' and '.join(rows.name for rows in parts)} ({n_rows:,} x {width:,})",
        len(bands) + more_passes,
        budget.WORKER_BASE + resources.threads * task + kept if remote else 0,
        int(budget.DRIVER_BASE + held + 8 * width**2 * summed + max(arriving, 3 * preparing) + 3 * kept),
        "rewrite the input in smaller chunks with sft-dask convert" if chunky else NARROWER,
    )


def plan_fit(
    passes: Sequence[Phase], solve: budget.Solve, resources: Resources, sample_bytes: int, learning_rows: int
) -> Plan:
    """Add the solve to the passes. The driver keeps what each pass found until the fit ends.

    `learning_rows` are the sampled rows that selection and the classifier work on, or 0 if neither runs.
    """
    source, target = solve.source_width, solve.target_width
    n_blocks, remote = budget.solver_layout(source, target, solve.parameters["column_blocks"], resources)
    found = sample_bytes + 8 * (2 * source**2 + target**2)
    problem = 8 * (2 * source**2 + 2 * target**2 + 14 * source * target)
    solving = solve.block_bytes(1) + 24 * source * target * (n_blocks > 1)
    blocks = solve.block_bytes(n_blocks) * math.ceil(n_blocks / resources.n_workers) if remote else 0
    here, learns_on_workers = solving * (not remote), False
    if learning_rows:  # a fold of the pairs may be solved whole even when the map itself is not
        learning = solving + solve.learning_bytes(learning_rows)
        in_tasks = found + sample_bytes + resources.threads * (problem + learning)
        learns_on_workers = solve.learning_pays_on_workers(learning_rows, in_tasks, resources)
        here, blocks = (here, max(blocks, in_tasks)) if learns_on_workers else (learning, blocks)
    last = Phase(
        f"solving for the {source:,} x {target:,} map",
        0,
        budget.WORKER_BASE + blocks if blocks else 0,
        budget.DRIVER_BASE + found + 2 * sample_bytes + problem + here,
        ("add workers and raise --column-blocks, or " if target > source else "") + NARROWER,
    )
    carried = [replace(phase, driver_bytes=phase.driver_bytes + found) for phase in passes]
    return Plan(resources, (*carried, last), n_blocks, learns_on_workers)


def _size(n_bytes: int) -> str:
    return format_bytes(n_bytes) if n_bytes else "-"
