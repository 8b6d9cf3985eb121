"""The objective, as data that no longer depends on row counts.

References
----------
C. Shen and Y. Guo, "Unsupervised Heterogeneous Domain Adaptation with Sparse Feature Transformation",
Asian Conference on Machine Learning, PMLR 95, 2018.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sft_dask.numerics.linalg import inner


@dataclass(frozen=True)
class Problem:
    """Eq. 5 with a covariance weight w and an optional ridge term.

    F(A) = w/2 |A' Cs A - Ct|^2 + alpha/2 |Ps A - Pt|^2 + ridge/2 |A|^2 + gamma R(A)

    The map A is (d_s, d_t), and the paired rows Ps and Pt are (n_pairs, d_s) and (n_pairs, d_t).
    Norms are Frobenius norms.
    The row counts are optional. They bound ranks, and so let the solver use thin factors.
    With `entry_weights` W, the l1 penalty is R(A) = sum W_ij |A_ij|.
    """

    source_covariance: np.ndarray  # Cs, (d_s, d_s)
    target_covariance: np.ndarray  # Ct, (d_t, d_t)
    pair_gram: np.ndarray  # Ps' Ps, (d_s, d_s)
    pair_cross: np.ndarray  # Ps' Pt, (d_s, d_t)
    pair_target_squares: float  # |Pt|^2
    penalty: str | None = "l1"
    gamma: float = 0.0
    alpha: float = 1.0
    covariance_weight: float = 1.0
    ridge: float = 0.0
    n_source: int | None = None
    n_target: int | None = None
    n_pairs: int | None = None
    entry_weights: np.ndarray | None = None  # (d_s, d_t), none negative

    @property
    def shape(self) -> tuple[int, int]:
        return self.pair_cross.shape[0], self.pair_cross.shape[1]

    @cached_property
    def target_squares(self) -> float:
        """|Ct|^2"""
        return inner(self.target_covariance, self.target_covariance)

    @property
    def rank_share(self) -> float:
        """A bound on the share of each column's dimensions in which the data gives F any curvature."""
        rows, columns = self.shape
        of_covariances = min(self.n_source or rows, self.n_target or columns, columns)
        rank = (self.n_pairs or rows) + (of_covariances if self.covariance_weight else 0)
        return min(rank / rows, 1.0)

    def entry_scale(self) -> float:
        """Return the size of entries at which a random map gives the target's total variance."""
        source, target = np.trace(self.source_covariance), np.trace(self.target_covariance)
        return float(np.sqrt(target / source / self.shape[1])) if source > 0 else 0.0

    @cached_property
    def residual_scale(self) -> float:
        """|alpha Ps' Pt|, or without pairs the size of 2w Cs A Ct at a random map."""
        if scale := self.alpha * float(np.linalg.norm(self.pair_cross)):
            return scale
        sizes = np.linalg.norm(self.source_covariance) * np.linalg.norm(self.target_covariance)
        return float(2 * self.covariance_weight * self.entry_scale() * sizes) or 1.0

    def random_map(self, seed: int) -> np.ndarray:
        return self.entry_scale() * np.random.default_rng(seed).standard_normal(self.shape)
