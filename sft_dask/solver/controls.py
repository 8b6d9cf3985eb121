"""The numbers that steer the fast ADMM, and the rules that set them."""

from dataclasses import dataclass

import numpy as np

from sft_dask.solver.fast_steps import Reading
from sft_dask.solver.problem import Problem

START_DAMPING, DAMPING_DECAY = 5.0, 0.95
"""The decay is for each accepted step."""
MAX_DRIFT, MAX_RHO_CHANGE = 0.1, 1.6
"""H is rebuilt once M has moved by this share of its size, or the best rho has changed by this factor."""
FEW_STEPS, MANY_STEPS = 4, 8
SETTLING_GAIN, SETTLING_STREAK, SETTLING_RATE = 0.35, 5, 0.95
"""Momentum holds the residual up. It is dropped when F gains under this share of tol a step,
after this many steps, and for as long as that makes the residual fall by this factor."""
LOOSE_RANK_SHARE = 0.5
"""With less, most of the map is set by the penalty alone, whose pull is weak beside the covariance term's."""
SINGLE_PRECISION_WORK = 2e6
"""Below this many multiplications in a product, float32 saves nothing."""


@dataclass
class Controls:
    """`rho` multiplies the metric, a weight for each row with mean 1. Checkpoints store these fields."""

    curvature: float  # the mean diagonal of H at the start
    magnitude: float  # of the terms that cancel in F
    variance: float  # w times the mean target variance: the unit of damping
    single: bool
    damping: float
    objective: float = 0.0  # of the problem that is being solved: sketched or softened, if it is
    residual: float = 0.0
    rho: float = 0.0
    balanced_rho: float = 0.0
    boost: float = 1.0  # the safeguard's factor on rho
    streak: int = 0  # accepted steps since momentum was reset
    failures: int = 0  # refused steps in a row that had no momentum to blame
    sketched: bool = False
    stiffness: float = 1.0  # the factor on w
    stiff_objective: float = 0.0  # with all of w
    rank_share: float = 1.0  # see `Problem`
    drift: float = 0.0  # of M since H was built, as a share of its size
    gain: float = 0.0  # a running mean of the fall of F in a step
    settling: bool = False
    age: int = 0  # accepted steps since H was built
    patience: int = SETTLING_STREAK  # the streak from which settling is tried

    @property
    def precision(self) -> str:
        return "sketch" if self.sketched else "float32" if self.single else "float64"

    @property
    def momentum(self) -> float:
        return self.streak / (self.streak + 3)

    def inner_steps(self, ridge: float) -> int:
        """More steps on a model pay only while ADMM, and not the model, is what holds the solve back."""
        return FEW_STEPS if self.rank_share < LOOSE_RANK_SHARE or ridge > self.rho / 8 else MANY_STEPS

    def stiffened(self, reading: Reading) -> float:
        """Return F with all of w."""
        return reading.objective + (1 / self.stiffness - 1) * reading.covariance_term

    def take(self, reading: Reading, scale: float) -> None:
        self.objective, self.stiff_objective = reading.objective, self.stiffened(reading)
        self.residual = reading.residual_squares**0.5 / scale
        self.drift = (max(reading.drift_squares, 0) / (reading.share_squares or 1.0)) ** 0.5
        # ADMM does best near the geometric mean of the extreme curvatures. The penalty's own,
        # |dual| / |A|, stands in for the least, and the mean of those that are not zero for the most.
        least = (reading.dual_squares / reading.map_squares) ** 0.5 if reading.map_squares else np.inf
        self.balanced_rho = min((least * self.curvature / self.rank_share) ** 0.5 / 2, self.curvature)

    def accept(self, reading: Reading, scale: float, tol: float) -> None:
        objective, residual = self.objective, self.residual
        self.take(reading, scale)
        self.streak, self.failures, self.age = self.streak + 1, 0, self.age + 1
        # Large gains are capped, so that the mean forgets the first steps soon.
        self.gain += (min(objective - self.objective, 10 * tol * objective) - self.gain) / 5
        slowed = self.gain < SETTLING_GAIN * tol * self.objective
        falling = self.residual < SETTLING_RATE * residual
        if self.settling and not falling:
            # Momentum was not at fault, and a long valley needs it. So it resumes, for twice as long.
            self.streak, self.patience = self.patience, 2 * self.patience
        self.settling = falling if self.settling else slowed and self.streak > self.patience and not falling
        self.streak *= not self.settling

    def refuse(self) -> None:
        self.streak, self.failures, self.settling = 0, self.failures + (not self.streak), False

    def rest(self) -> None:
        self.streak, self.failures, self.boost, self.settling = 0, 0, 1.0, False
        self.damping = min(self.damping, 100 * self.variance)

    def is_stale(self, fixed_rho: float | None) -> bool:
        """Say whether H is worth building again."""
        change = self._wanted_rho(fixed_rho) / self.rho
        return bool(self.failures) or self.drift > MAX_DRIFT or max(change, 1 / change) > MAX_RHO_CHANGE

    def retune(self, fixed_rho: float | None) -> None:
        """Shorten the steps after a failure, and otherwise let them grow back."""
        if self.failures:
            self.damping = max(4 * self.damping, self.variance / 10)
            self.boost *= 2
        elif self.age:
            self.damping *= DAMPING_DECAY**self.age / min(self.boost, 2)
            self.boost = max(self.boost / 2, 1.0)
        self.rho, self.drift, self.age = self.boost * self._wanted_rho(fixed_rho), 0.0, 0

    def _wanted_rho(self, fixed_rho: float | None) -> float:
        return fixed_rho or max(self.balanced_rho, (1e-3 if self.single else 1e-7) * self.curvature)


def row_metric(diagonal: np.ndarray) -> np.ndarray:
    """Weigh rows by the root of their curvature, so that features in any units converge alike."""
    positive = diagonal[diagonal > 0]
    if not positive.size:
        return np.ones_like(diagonal)
    weights = np.sqrt(np.maximum(diagonal, 1e-3 * np.median(positive)))
    return weights / weights.mean()


def is_stiff(problem: Problem) -> bool:
    """Say whether the penalty must turn the map along the narrow valley where the covariances match."""
    pulled = problem.penalty is not None and problem.gamma > 0 and not problem.ridge
    return pulled and problem.covariance_weight * problem.alpha > 0 and problem.rank_share < LOOSE_RANK_SHARE


def single_is_safe(problem: Problem) -> bool:
    """Float32 needs enough work to pay, and terms whose squares stay far inside its range."""
    rows, columns = problem.shape
    if rows * columns * max(rows, columns) < SINGLE_PRECISION_WORK:
        return False
    matrices = [problem.pair_gram, problem.source_covariance, problem.target_covariance]
    sizes = [matrix.diagonal().mean() for matrix in matrices]
    sizes.append(problem.residual_scale / (rows * columns) ** 0.5)
    weights = [problem.alpha, problem.covariance_weight, problem.gamma, problem.ridge]
    return all(1e-5 < size < 1e8 for size in sizes) and all(not w or 1e-8 < w < 1e8 for w in weights)
