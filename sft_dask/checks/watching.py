"""Compare the rows given to a fitted model with those of its fit, in the pass that reads them anyway."""

import secrets
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from sft_dask.callers import users_level
from sft_dask.checks import differences
from sft_dask.checks.differences import ANY_PART, FEWEST, OUTSIDE, PROJECTED, SOME
from sft_dask.checks.reference_distribution import Reference
from sft_dask.errors import DataWarning, failed_check
from sft_dask.execution.context import current_resources, warn
from sft_dask.io.rows import Rows
from sft_dask.numerics.resampling import PROBE_ROWS
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.external import is_projected
from sft_dask.settings.fit import ON_FAILED_CHECK
from sft_dask.stats.outliers import Fence

STEP_ROWS = 4096


@dataclass
class _Seen:
    """What one process has met in one call: the kinds of fault told, and each block's grossly wrong rows."""

    told: set[str] = field(default_factory=set)
    gross: dict[int, float] = field(default_factory=dict)


@lru_cache(maxsize=1000)
def _seen(call: int) -> _Seen:
    """Tasks each copy the rows, so this cannot be kept with them."""
    return _Seen()


@dataclass(frozen=True, kw_only=True)
class WatchedRows(Rows):
    """Rows that warn, wherever they are read, if they leave `reference`.

    If a clear part of them is grossly wrong they are refused, unless `on_failed_check` is "warn".
    """

    reference: Reference
    count: int  # of the rows, which a task's copy has no reader to tell
    on_failed_check: str = "raise"
    n_readers: int = 1  # the processes among which the rows are shared out
    call: int = field(default_factory=lambda: secrets.randbits(64))

    def finish(self, raw: Any, start: int) -> Block:
        block = super().finish(raw, start)
        if not self._differs(block, start) and block.shape[0] > 1:
            self._look_for_outliers(block, start)
        return block

    def _differs(self, block: Block, start: int) -> bool:
        count, seen = block.shape[0], _seen(self.call)
        probe = dense(block if count <= PROBE_ROWS else block[_probed(count)])
        bars = PROJECTED if is_projected(self) else ANY_PART
        if not (difference := differences.find_difference(probe, self.reference, self.feature_names, bars)):
            return False
        which = f"rows {start} to {start + count - 1}" if count < self.count else "the rows"
        some = f"about {difference.share:.0%} of " * (difference.share < 1)
        text = f"{some}{which} are unlike those that the model was fitted on: {difference.text}"
        seen.gross[start] = difference.gross * difference.share * count
        most = max(SOME * self.count / self.n_readers, FEWEST)
        if self.on_failed_check == "raise" and sum(seen.gross.values()) >= most:
            raise failed_check(f"{self.name} would get wrong answers, as {text}")
        self._tell("difference", f"{self.name} may get wrong answers, whatever the verdict says, as {text}")
        return True

    def _look_for_outliers(self, block: Block, start: int) -> None:
        fence = self.reference.fence
        if "outliers" in _seen(self.call).told or not fence.outside(block[[_wildest(block, fence)]])[0]:
            return
        text = differences.describe_outliers(fence.outliers(block, fence.outside(block), start), self)
        self._tell("outliers", f"{text}. Answers for rows so far from those of the fit are not to be trusted")

    def _tell(self, kind: str, text: str) -> None:
        if kind not in (told := _seen(self.call).told):
            told.add(kind)
            warn(text, DataWarning, users_level())  # a worker passes it on to the driver


def under_policy(rows: Rows, on_failed_check: str) -> Rows:
    """Return new rows that are refused, or only warned of, when the current cluster reads them."""
    ON_FAILED_CHECK.check("on_failed_check", on_failed_check)
    if not isinstance(rows, WatchedRows):
        return rows
    shared = current_resources().n_workers if rows.n_rows > PROBE_ROWS else 1
    return replace(rows, on_failed_check=on_failed_check, n_readers=max(shared, 1))


def lies_outside(reference: Reference | None, projected: bool, block: Block) -> np.ndarray:
    """Say whether each prepared row is far from every row of the fit."""
    if reference is None:
        return np.zeros(block.shape[0], bool)
    bars = PROJECTED if projected else ANY_PART
    parts = (dense(block[start : start + STEP_ROWS]) for start in range(0, block.shape[0], STEP_ROWS))
    return np.concatenate([differences.row_excess(rows, reference, bars)[0] for rows in parts]) > OUTSIDE


def _probed(count: int) -> np.ndarray:
    """Return positions all through a block, at golden-ratio steps, which share no period with its rows."""
    return (np.arange(PROBE_ROWS) * 0.6180339887 % 1 * count).astype(int)


def _wildest(block: Block, fence: Fence) -> int:
    """Find the likeliest outlier by one product, which sums each scaled row under random signs."""
    weights = _signs(block.shape[1]) / fence.unit
    with np.errstate(all="ignore"):
        return int(np.abs(block @ weights.astype(block.dtype) - fence.centre @ weights).argmax())


@cache
def _signs(width: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], width)
