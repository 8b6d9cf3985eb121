"""Invert the curvature on one block's worker, or share that out when it is large and dense."""

from collections.abc import Sequence

from sft_dask.solver import curvature as kernels
from sft_dask.solver.columns import column_spans
from sft_dask.solver.curvature import Curvature
from sft_dask.solver.executor import Blocks, Handle

PANEL_WIDTH, MAX_PANELS = 512, 16
"""Each panel costs a round of tasks, so there are few, and none is narrow."""


def inverses(blocks: Blocks, curvature: Curvature, shares: Sequence[Handle], thin: bool) -> list[Handle]:
    """Return the inverse for each block."""
    width, n_blocks, run = blocks.columns[0].cross.shape[0], len(blocks.columns), blocks.executor.run
    n_panels = min(width // PANEL_WIDTH, MAX_PANELS)
    if thin or n_blocks == 1 or n_panels < 3:
        return [blocks.run(0, kernels.invert, curvature, *shares)] * n_blocks
    homes = [number % n_blocks for number in range(n_panels)]
    panels = [
        blocks.run(home, kernels.panel, span, curvature, *shares)
        for home, span in zip(homes, column_spans(width, n_panels), strict=True)
    ]
    for number, owner in enumerate(homes):
        pivoted = run(owner, kernels.pivot, panels[number])
        # The next pivot's panel goes first, so that its owner can pivot while the others still work.
        for later in [*range(number + 1, n_panels), *range(number + 1)]:
            panels[later] = run(homes[later], kernels.eliminate, panels[later], pivoted)
    return [run(block, kernels.assemble, *panels) for block in range(n_blocks)]
