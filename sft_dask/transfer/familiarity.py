"""How much a target row resembles the labelled classes, and how far it lies from the rows of the fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from sft_dask.core.row_blocks import Block, dense
from sft_dask.core.scaling import AffineMap, Scale
from sft_dask.core.summary import Labelled
from sft_dask.transfer.heads import STEP_VALUES
from sft_dask.transfer.kernels import spread
from sft_dask.transfer.target_labels import TargetLabels

PROTOTYPES, NEAREST = 1024, 3
AXES, REFERENCE_ROWS = 32, 2000
ORDINARY = 0.975
"""The share of the fit's target rows whose distance counts as ordinary."""
LEVELS = {0.05: 0.5, 0.5: 0.9}
"""The familiarity that two quantiles of the fit's target rows get."""
LEAST_DAMPING = 0.01


@dataclass(frozen=True)
class Familiarity:
    """Of a scaled row z:

    nearness = min(1, 1 / (|z|^2 outside + (z @ axes)^2 @ along)), which is 1 for an ordinary row;
    likeness = the mean of its `NEAREST` largest cosines with the prototypes;
    familiarity = nearness^2 expit(slope likeness + intercept).
    """

    scale: Scale
    axes: np.ndarray  # (d_t, r), the target's principal ones
    along: np.ndarray  # (r,)
    outside: float
    prototypes: np.ndarray  # (p, d_t), the directions of labelled rows in the target's space
    slope: float
    intercept: float

    def __call__(self, block: Block) -> np.ndarray:
        def measure(scaled: np.ndarray) -> np.ndarray:
            return self._nearness(scaled) ** 2 * expit(
                self.slope * _likeness(scaled, self.prototypes) + self.intercept
            )

        return self._by_steps(measure, block)

    def damping(self, block: Block) -> np.ndarray:
        """Return a factor on each row's scores, which flattens them for rows far from the fit's."""
        nearness = self._by_steps(self._nearness, block)
        # Scores grow with a row's length, so the second term leaves them a ranking however far it lies.
        return np.maximum(nearness**2, LEAST_DAMPING * np.sqrt(nearness))

    def _nearness(self, scaled: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            distances = (
                np.einsum("nd,nd->n", scaled, scaled) * self.outside + (scaled @ self.axes) ** 2 @ self.along
            )
        return 1 / np.maximum(np.nan_to_num(distances, nan=np.inf), 1)

    def _by_steps(self, measure: Callable[[np.ndarray], np.ndarray], block: Block) -> np.ndarray:
        step = max(64, STEP_VALUES // max(self.prototypes.shape))
        starts = range(0, max(block.shape[0], 1), step)
        return np.concatenate([measure(self.scale.apply(dense(block[at : at + step]))) for at in starts])


def fit_familiarity(
    labelled: Labelled, given: TargetLabels, affine: AffineMap, target: np.ndarray
) -> Familiarity:
    """`target` holds sampled target rows, against which the levels are set."""
    target = target[spread(len(target), REFERENCE_ROWS)]
    scale = Scale(target.mean(axis=0, dtype=np.float64), affine.target.divisor)
    scaled = scale.apply(target)
    axes, along, outside = _metric(scaled[::2])
    unseen = scaled[1::2] if len(scaled) > 1 else scaled
    ordinary = np.quantile((unseen**2).sum(axis=1) * outside + (unseen @ axes) ** 2 @ along, ORDINARY) or 1.0

    source = labelled.thinned(PROTOTYPES).rows
    known = np.vstack([affine(source), given.rows[spread(len(given.rows), PROTOTYPES)]])
    prototypes = _directions(scale.apply(known)).astype(np.float32)
    levels = np.quantile(_likeness(unseen, prototypes), list(LEVELS))
    low, high = logit(list(LEVELS.values()))
    slope = (high - low) / max(levels[1] - levels[0], 1e-3)
    return Familiarity(
        scale,
        axes,
        along / ordinary,
        float(outside / ordinary),
        prototypes,
        float(slope),
        float(low - slope * levels[0]),
    )


def _metric(scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Probabilistic PCA: each leading axis has its own variance, and all other directions share one."""
    count, width = scaled.shape
    rank = min(AXES, width - 1, count // 4)
    axes = np.random.default_rng(0).standard_normal((width, rank))
    for _ in range(3):
        axes = np.linalg.qr(scaled.T @ (scaled @ axes))[0]
    variances, turn = np.linalg.eigh((scaled @ axes).T @ (scaled @ axes) / count)
    total = float(np.vdot(scaled, scaled)) / count or 1.0
    floor = 0.01 * total / width  # so that a direction in which nothing varied is not all that counts
    rest = max(total - variances.sum(), 0) / (width - rank) + floor
    return np.ascontiguousarray(axes @ turn), 1 / (np.maximum(variances, 0) + floor) - 1 / rest, 1 / rest


def _directions(scaled: np.ndarray) -> np.ndarray:
    scaled = scaled / (np.abs(scaled).max(axis=1, keepdims=True) + 1e-300)
    return scaled / (np.linalg.norm(scaled, axis=1, keepdims=True) + 1e-300)


def _likeness(scaled: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    cosines, nearest = _directions(scaled) @ prototypes.T, min(NEAREST, len(prototypes))
    return np.partition(cosines, -nearest, axis=1)[:, -nearest:].mean(axis=1)
