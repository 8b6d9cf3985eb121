"""Compare the rows given to a fitted model with those of its fit, in the pass that reads them anyway."""

from __future__ import annotations

import secrets
import sys
import warnings
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from sft_dask.callers import users_level
from sft_dask.checks.differences import ANY_PART, PROJECTED, describe_outliers, find_difference
from sft_dask.checks.reference_distribution import ColumnMoments, ReferenceDistribution
from sft_dask.errors import DataWarning
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.external import is_projected
from sft_dask.stats.outliers import Fence

WATCHED_ROWS = 64
"""The rows of each block that are compared. Every row is looked at for outliers."""

_told: deque[tuple[int, str]] = deque(maxlen=1000)
"""The calls and kinds of fault that this process has warned of, since tasks each copy the rows."""


@dataclass(frozen=True, kw_only=True)
class WatchedRows(Rows):
    """Rows that warn, wherever they are read, if they leave `reference`."""

    reference: ReferenceDistribution | ColumnMoments
    count: int  # of the rows, which a task's copy has no reader to tell
    call: int = field(default_factory=lambda: secrets.randbits(64))

    def finish(self, raw: Any, start: int) -> Block:
        block = super().finish(raw, start)
        if (self.call, "difference") not in _told and not self._differs(block, start) and block.shape[0] > 1:
            self._look_for_outliers(block, start)
        return block

    def _differs(self, block: Block, start: int) -> bool:
        count = block.shape[0]
        probe = dense(block if count <= WATCHED_ROWS else block[_probed(count)])
        bars = PROJECTED if is_projected(self) else ANY_PART
        if not (difference := find_difference(probe, self.reference, self.feature_names, bars)):
            return False
        which = f"rows {start} to {start + count - 1}" if count < self.count else "the rows"
        some = f"about {difference.share:.0%} of " * (difference.share < 1)
        self._tell(
            "difference",
            f"{self.name} may get wrong answers, whatever the verdict says, as {some}{which} are unlike "
            f"those that the model was fitted on: {difference.text}",
        )
        return True

    def _look_for_outliers(self, block: Block, start: int) -> None:
        fence = self.reference.fence
        if (self.call, "outliers") in _told or not fence.outside(block[[_wildest(block, fence)]])[0]:
            return
        found = describe_outliers(
            fence.outliers(block, fence.outside(block), start), self.name, self.feature_names
        )
        self._tell(
            "outliers", f"{found}. Answers for rows so far from those of the fit are not to be trusted"
        )

    def _tell(self, kind: str, text: str) -> None:
        _told.append((self.call, kind))
        if _on_worker():
            sys.modules["distributed"].warn(text, DataWarning)
        else:
            warnings.warn(text, DataWarning, users_level())


def _probed(count: int) -> np.ndarray:
    """Return positions all through a block, at golden-ratio steps, which share no period with its rows."""
    return (np.arange(WATCHED_ROWS) * 0.6180339887 % 1 * count).astype(int)


def _wildest(block: Block, fence: Fence) -> int:
    """Find the likeliest outlier by one product, which sums each scaled row under random signs."""
    weights = _signs(block.shape[1]) / fence.unit
    with np.errstate(all="ignore"):
        return int(np.abs(block @ weights.astype(block.dtype) - fence.centre @ weights).argmax())


@cache
def _signs(width: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], width)


def _on_worker() -> bool:
    try:
        return "distributed" in sys.modules and bool(sys.modules["distributed"].get_worker())
    except ValueError:
        return False
