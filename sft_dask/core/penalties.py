"""The sparsity penalties R(A). Each separates by columns, so it applies to any block of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Penalty(ABC):
    """gamma R(A). Its proximal step is a soft threshold, at one level for each column."""

    gamma: float

    @abstractmethod
    def value(self, column_sums: np.ndarray) -> float:
        """Return gamma R(A), from the sum of magnitudes in each column."""

    @abstractmethod
    def slope(self, column_sums: np.ndarray) -> np.ndarray | float:
        """Return the derivative of gamma R with respect to the magnitude of an entry."""

    @abstractmethod
    def level(self, point: np.ndarray, steps: np.ndarray, guess: np.ndarray | float) -> np.ndarray | float:
        """Return the slope at the proximal step's result. `guess` only speeds the search."""

    def prox(self, point: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
        """Minimise sum((Z - point)^2 / (2 steps)) + gamma R(Z). `steps` is one number or one a row."""
        steps = np.broadcast_to(np.asarray(steps, point.dtype).reshape(-1, 1), (len(point), 1))
        return point - clip(point, steps * self.level(point, steps, 0.0))

    def nearest_subgradient(self, A: np.ndarray, gradient: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return the subgradient of gamma R at A that comes nearest to cancelling `gradient`."""
        slope = np.asarray(self.slope(sums), A.dtype)
        nearest = clip(-gradient, slope)
        nearest *= A == 0
        nearest += np.sign(A) * slope
        return nearest


class L1(Penalty):
    """The sum of magnitudes (Eq. 6)."""

    def value(self, column_sums: np.ndarray) -> float:
        return self.gamma * float(column_sums.sum())

    def slope(self, column_sums: np.ndarray) -> float:
        return self.gamma

    def level(self, point: np.ndarray, steps: np.ndarray, guess: np.ndarray | float) -> float:
        return self.gamma


class L12(Penalty):
    """Half the sum of each column's squared sum of magnitudes: the exclusive lasso (Eq. 7)."""

    def value(self, column_sums: np.ndarray) -> float:
        return self.gamma * float(column_sums @ column_sums) / 2

    def slope(self, column_sums: np.ndarray) -> np.ndarray:
        return self.gamma * column_sums

    def level(self, point: np.ndarray, steps: np.ndarray, guess: np.ndarray | float) -> np.ndarray:
        # The level t solves t = gamma sum_i max(|v_i| - t step_i, 0). That is convex and piecewise
        # linear in t, so after one step Newton's method rises to the exact root, with no sort.
        weights = steps.ravel()
        breakpoints = np.abs(point)
        breakpoints /= steps
        active = np.empty_like(point)
        level = np.zeros(point.shape[1], point.dtype) + np.asarray(guess, point.dtype)
        for attempt in range(len(point) + 2):
            np.greater(breakpoints, level, out=active, casting="unsafe")
            divisor = 1 + self.gamma * (weights @ active)
            active *= breakpoints
            root = self.gamma * (weights @ active) / divisor
            if attempt and not (root > level).any():
                break
            level = np.maximum(root, level) if attempt else root
        return level


PENALTIES: dict[str, type[Penalty]] = {"l1": L1, "l12": L12}


def make_penalty(name: str | None, gamma: float) -> Penalty:
    return L1(0.0) if name is None else PENALTIES[name](float(gamma))


def clip(values: np.ndarray, bound: np.ndarray | float, out: np.ndarray | None = None) -> np.ndarray:
    """Limit to [-bound, bound]. Taking the result from `values` soft-thresholds to exact zeros."""
    out = np.minimum(values, bound, out=out)
    return np.maximum(out, -bound, out=out)


def column_sums(A: np.ndarray) -> np.ndarray:
    return np.abs(A).sum(axis=0, dtype=np.float64)
