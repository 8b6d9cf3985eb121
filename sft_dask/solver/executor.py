"""Where the kernels of column blocks run. In this process is the simplest case."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from sft_dask.errors import ClusterError
from sft_dask.numerics.devices import Array, beside, to_numpy
from sft_dask.solver.columns import Columns, Share, share, side_by_side

Handle: TypeAlias = Any
"""A value where the executor keeps it. Kernels receive the value."""


class WorkLost(ClusterError):
    """A process died with values that cannot be recomputed. The solver repeats its segment."""


class Executor:
    """Runs every kernel at once, in this process. A cluster overrides the four methods."""

    def place(self, n_blocks: int) -> None:
        """Decide where each block lives from now on."""

    def send(self, values: Sequence[Any]) -> list[Handle]:
        """Put one value where each block lives."""
        return list(values)

    def run(self, block: int, kernel: Callable[..., Any], *arguments: Any) -> Handle:
        """Call `kernel` where `block` lives. It must not change its arguments."""
        return kernel(*arguments)

    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        return list(handles)


class Blocks:
    """A problem's column blocks on an executor, and the moves that both drivers make with them.

    Arrays go to `device` where their block lives, and come back as NumPy's, so the driver needs no GPU.
    """

    def __init__(self, columns: Sequence[Columns], executor: Executor, device: str = "cpu") -> None:
        self.columns, self.executor, self.device = columns, executor, device
        self._sent: list[Handle] = []
        self._data: list[Handle] = []
        self._loaded: tuple[str, float] | None = None

    def place(self) -> None:
        """Give the blocks to the present workers. It must come before a segment's first kernel."""
        self.executor.place(len(self.columns))
        self._sent = self._sent or self.executor.send(self.columns)

    def load(self, precision: str, stiffness: float = 1.0) -> None:
        """Put the fixed data on the device, in the form that the next kernels use."""
        if (precision, stiffness) != self._loaded:
            self._data, self._loaded = self._sent, (precision, stiffness)
            self._data = self.each(Columns.at, common=[precision, self.device, stiffness])

    def run(self, block: int, kernel: Callable[..., Any], *arguments: Any) -> Handle:
        """Call `kernel(columns, *arguments)` for one block."""
        return self.executor.run(block, kernel, self._data[block], *arguments)

    def each(
        self, kernel: Callable[..., Any], *own: Sequence[Handle], common: Sequence[Any] = ()
    ) -> list[Handle]:
        """Call `kernel(columns, *own arguments, *common)` for every block."""
        each = zip(self._data, *own, strict=True)
        return [self.executor.run(block, kernel, *values, *common) for block, values in enumerate(each)]

    def shares(self, holders: Sequence[Handle]) -> list[Handle]:
        """`holders` are maps, or named tuples with the map as `A`."""
        return self.each(_share_of, holders)

    def pick(self, holders: Sequence[Handle], field: str) -> list[Handle]:
        return [self.executor.run(block, getattr, holder, field) for block, holder in enumerate(holders)]

    def scatter(self, whole: Any) -> list[Handle]:
        """Split an array, or a named tuple of arrays, by columns. The parts get the loaded precision."""
        parts = [_mapped(whole, itemgetter((slice(None), block.span))) for block in self.columns]
        return self.each(placed, self.executor.send(parts))

    def gather(self, handles: Sequence[Handle]) -> Any:
        parts = self.executor.fetch(handles if self.device == "cpu" else self.each(_on_host, handles))
        if isinstance(parts[0], np.ndarray):
            return side_by_side(parts)
        return type(parts[0])(*map(side_by_side, zip(*parts, strict=True)))

    def total(self, handles: Sequence[Handle]) -> np.ndarray:
        return np.sum(self.executor.fetch(handles), axis=0)


def placed(columns: Columns, value: Any) -> Any:
    """Return an array, or a named tuple of arrays, on the device of `columns` and in its precision."""

    def place(array: Array) -> Array:
        return beside(np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array, columns.cross)

    return _mapped(value, place)


def _on_host(columns: Columns, value: Any) -> Any:
    return _mapped(value, to_numpy)


def _mapped(value: Any, function: Callable[[Array], Array]) -> Any:
    return type(value)(*map(function, value)) if isinstance(value, tuple) else function(value)


def _share_of(columns: Columns, holder: Any) -> Share:
    return share(columns, getattr(holder, "A", holder))
