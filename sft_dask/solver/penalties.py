"""The sparsity penalties R(A). Each separates by columns, so it applies to any block of them.

References
----------
Y. Zhou, R. Jin and S. C. H. Hoi, "Exclusive Lasso for Multi-task Feature Selection", International
Conference on Artificial Intelligence and Statistics, 2010.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.devices import Array, beside, into, namespace
from sft_dask.numerics.linalg import total


@dataclass(frozen=True)
class Penalty(ABC):
    """gamma R(A). Its proximal step is a soft threshold. `work` is a spare array of the map's shape."""

    gamma: float

    @abstractmethod
    def value(self, A: Array, work: Array | None = None) -> float:
        """Return gamma R(A)."""

    @abstractmethod
    def slope(self, A: Array, work: Array | None = None) -> Array | float:
        """Return the derivative of gamma R with respect to the magnitude of each entry."""

    def level(
        self, pull: Array, steps: Array, guess: Array | float, attempts: int | None, work: Array | None = None
    ) -> Array | float:
        """Return the slope at the proximal step from the point `steps * pull`, with one step for each row.

        A penalty that must search for it starts at `guess`, and is exact unless it runs out of `attempts`.
        """
        return self.slope(pull)

    def converted(self, convert: Callable[[Array], Array]) -> Penalty:
        return self

    def nearest_subgradient(self, A: Array, gradient: Array, work: Array | None = None) -> Array:
        """Return the subgradient of gamma R at A that comes nearest to cancelling `gradient`."""
        xp, slope = namespace(A), self.slope(A, work)
        # Blown up, an entry that is not zero is clipped to its sign, whatever its gradient.
        with np.errstate(over="ignore"):
            nearest = into(work, xp.multiply, A, beside(xp.finfo(A.dtype).max, A))
        nearest -= gradient
        return clip(nearest, slope, nearest)


class L1(Penalty):
    """The sum of magnitudes: the lasso (Eq. 6)."""

    def value(self, A: Array, work: Array | None = None) -> float:
        return self.gamma * total(_column_sums(A, work))

    def slope(self, A: Array, work: Array | None = None) -> float:
        return self.gamma


@dataclass(frozen=True)
class WeightedL1(Penalty):
    """The sum of magnitudes, each with a weight of its own."""

    slopes: Array  # gamma times the weights

    def value(self, A: Array, work: Array | None = None) -> float:
        xp = namespace(A)
        return total(xp.vecdot(into(work, xp.abs, A), self.slopes))

    def slope(self, A: Array, work: Array | None = None) -> Array:
        return self.slopes

    def converted(self, convert: Callable[[Array], Array]) -> WeightedL1:
        return WeightedL1(self.gamma, convert(self.slopes))


class L12(Penalty):
    """Half the sum of each column's squared sum of magnitudes: the exclusive lasso (Eq. 7)."""

    def value(self, A: Array, work: Array | None = None) -> float:
        return self.gamma * total(_column_sums(A, work) ** 2) / 2

    def slope(self, A: Array, work: Array | None = None) -> Array:
        return self.gamma * _column_sums(A, work)

    def level(
        self, pull: Array, steps: Array, guess: Array | float, attempts: int | None, work: Array | None = None
    ) -> Array:
        # The level t solves t = gamma sum_i step_i max(|v_i| - t, 0). That is convex and piecewise
        # linear in t, so after one step Newton's method rises to the exact root, with no sort.
        xp, level = namespace(pull), beside(guess, pull)
        for attempt in range(attempts or pull.shape[0] + 2):
            work = into(work, xp.abs, pull)
            active = xp.astype(work > level, pull.dtype)
            work *= active
            root = self.gamma * (steps @ work) / (1 + self.gamma * (steps @ active))
            if attempt and not xp.any(root > level):
                break
            level = xp.maximum(root, level) if attempt else root
        return level


PENALTIES: dict[str, type[Penalty]] = {"l1": L1, "l12": L12}


def make_penalty(name: str | None, gamma: float, entry_weights: np.ndarray | None = None) -> Penalty:
    """`entry_weights` are those of the l1 penalty."""
    if name is None:
        return L1(0.0)
    if entry_weights is None:
        return PENALTIES[name](float(gamma))
    return WeightedL1(float(gamma), gamma * entry_weights)


def clip(values: Array, bound: Array | float, buffer: Array | None = None) -> Array:
    """Limit to [-bound, bound]. Taking the result from `values` soft-thresholds to exact zeros."""
    if isinstance(values, np.ndarray) and isinstance(bound, float):
        return np.clip(values, -bound, bound, out=buffer)  # one pass, but slow with an array of bounds
    xp, bound = namespace(values), beside(bound, values)
    buffer = into(buffer, xp.minimum, values, bound)
    return into(buffer, xp.maximum, buffer, -bound)


def _column_sums(A: Array, work: Array | None) -> Array:
    return beside(np.ones(A.shape[0]), A) @ into(work, namespace(A).abs, A)
