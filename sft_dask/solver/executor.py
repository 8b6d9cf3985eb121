"""Where the kernels of column blocks run. In this process is the simplest case."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sft_dask.core.columns import Columns, Share, share
from sft_dask.errors import ClusterError

Handle: TypeAlias = Any
"""A value where the executor keeps it. Kernels receive the value."""


class WorkLost(ClusterError):
    """A process died with values that cannot be recomputed. The solver repeats its segment."""


class Executor:
    """Runs every kernel at once, in this process. A cluster overrides the four methods."""

    def place(self, n_blocks: int) -> None:
        """Decide where each block lives from now on."""

    def send(self, block: int, value: Any) -> Handle:
        return value

    def run(self, block: int, kernel: Callable[..., Any], *arguments: Any) -> Handle:
        """Call `kernel` where `block` lives. It must not change its arguments."""
        return kernel(*arguments)

    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        return list(handles)


class Blocks:
    """A problem's column blocks on an executor, and the moves that both drivers make with them."""

    def __init__(self, columns: Sequence[Columns], executor: Executor) -> None:
        self.executor = executor
        self.columns = columns
        self._resident: dict[Any, list[Handle]] = {}
        self._data: list[Handle] = []

    def load(self, dtype: Any) -> None:
        """Make the fixed data resident, in the precision that the next kernels use."""
        self.executor.place(len(self.columns))
        self._resident = {key: held for key, held in self._resident.items() if key in (dtype, np.float64)}
        if np.float64 not in self._resident:
            self._resident[np.float64] = [self.executor.send(*item) for item in enumerate(self.columns)]
        self._data = self._resident[np.float64]
        if dtype not in self._resident:
            self._resident[dtype] = self.each(Columns.astype, common=[dtype])
        self._data = self._resident[dtype]

    def forget(self) -> None:
        self._resident, self._data = {}, []

    def each(
        self, kernel: Callable[..., Any], *own: Sequence[Handle], common: Sequence[Any] = ()
    ) -> list[Handle]:
        """Call `kernel(columns, *own arguments, *common)` for every block."""
        return [
            self.executor.run(block, kernel, *arguments, *common)
            for block, arguments in enumerate(zip(self._data, *own, strict=True))
        ]

    def once(self, kernel: Callable[..., Any], *arguments: Any) -> Handle:
        return self.executor.run(0, kernel, self._data[0], *arguments)

    def shares(self, holders: Sequence[Handle], field: str = "A") -> list[Handle]:
        return self.each(_share_of, holders, common=[field])

    def pick(self, holders: Sequence[Handle], field: str) -> list[Handle]:
        return [self.executor.run(block, getattr, holder, field) for block, holder in enumerate(holders)]

    def scatter(self, whole: Any) -> list[Handle]:
        """Split an array, or a named tuple of arrays, by columns."""

        def cut(value: Any, span: slice) -> Any:
            if isinstance(value, np.ndarray):
                return np.ascontiguousarray(value[:, span])
            return type(value)(*(cut(array, span) for array in value))

        return [self.executor.send(block, cut(whole, part.span)) for block, part in enumerate(self.columns)]

    def gather(self, handles: Sequence[Handle]) -> Any:
        parts = self.executor.fetch(handles)
        if len(parts) == 1:
            return parts[0]
        if isinstance(parts[0], np.ndarray):
            return np.hstack(parts)
        return type(parts[0])(*(np.hstack(arrays) for arrays in zip(*parts, strict=True)))

    def total(self, handles: Sequence[Handle]) -> np.ndarray:
        return np.sum(self.executor.fetch(handles), axis=0)


def _share_of(columns: Columns, holder: Any, field: str) -> Share:
    return share(columns, holder if isinstance(holder, np.ndarray) else getattr(holder, field))
