"""How much a target row resembles the labelled classes, and how far it lies from the rows of the fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from sft_dask.classification.heads import STEP_VALUES
from sft_dask.classification.novelty import ISOLATED, Novelty
from sft_dask.classification.target_labels import TargetLabels
from sft_dask.numerics.clustering import MIN_GROUP, group_means, means_of, microaggregate
from sft_dask.numerics.duplicates import distinct_rows
from sft_dask.numerics.neighbours import unit_rows
from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.resampling import some_rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.stats.scaling import AffineMap, Scale
from sft_dask.stats.summary import Labelled

PROTOTYPES, PER_CLASS, GROUP_ROWS = 512, 8, 8
"""A class of enough rows is split into groups, so that each of its modes has a prototype."""
CROWD_SIZE = 256
USUAL_ISOLATION, DISTRUST = 0.15, 3.0
"""Groups of known classes differ by about the first. At an isolation of 0.5, scores shrink to a third."""
WIDEST_UNIT = 30.0
"""No feature's unit exceeds so many of its own deviations, so that one which hardly varied is watched too."""
AXES, REFERENCE_ROWS = 32, 1200
ORDINARY = 0.975
"""The share of the fit's target rows whose distance counts as ordinary."""
LEVELS = {0.05: 0.5, 0.5: 0.9}
"""The familiarity that two quantiles of the fit's target rows get."""


@dataclass(frozen=True)
class PrototypeSimilarity:
    """A scaled row's largest cosine with the prototypes, with two corrections.

    A row that is far closer to other target rows than to any prototype lies in a cluster of its own. And the
    pairs show which groups of rows are unlike the labelled ones in the source, where no map blurs them.
    """

    prototypes: np.ndarray  # (p, d_t), the directions of groups of labelled rows
    crowd: np.ndarray  # (m, d_t), those of groups of target rows
    least_crowding: float  # so that a row which is near to nothing gains nothing by it
    trend: np.ndarray  # (d_t,), a linear term, which a new fit leaves at 0
    crowd_weight: float = 0.5
    nearest: int = 2
    isolation: np.ndarray | None = None  # (m,), of each group of the crowd
    unknown: np.ndarray | None = None  # (m,), whether each is of an unknown class, if the fit found any
    trust: np.ndarray | None = None  # (m,), a factor on the scores of each group's rows, unless all are 1

    def __call__(self, scaled: np.ndarray) -> np.ndarray:
        rows = unit_rows(scaled)
        cosines = rows @ self.crowd.T
        crowding = np.maximum(_crowding(cosines, self.nearest), self.least_crowding)
        similarity = (rows @ self.prototypes.T).max(axis=1) - self.crowd_weight * crowding + rows @ self.trend
        return similarity if self.isolation is None else similarity - self.isolation[cosines.argmax(axis=1)]


@dataclass(frozen=True)
class Familiarity:
    """Of a scaled row z:

    nearness = min(1, 1 / (|z|^2 outside + (z @ axes)^2 @ along)), which is 1 for an ordinary row;
    familiarity = nearness^power expit(slope similarity + intercept).
    """

    scale: Scale
    axes: np.ndarray  # (d_t, r), the target's principal ones
    along: np.ndarray  # (r,)
    outside: float
    similarity: PrototypeSimilarity
    slope: float
    intercept: float
    power: float = 2.0
    least_damping: float = 0.01
    least_power: float = 0.5

    def __call__(self, block: Block) -> np.ndarray:
        def measure(scaled: np.ndarray) -> np.ndarray:
            similar = expit(self.slope * self.similarity(scaled) + self.intercept)
            return self._nearness(scaled) ** self.power * similar

        return self._by_steps(measure, block)

    def is_unknown(self, block: Block) -> np.ndarray:
        """Say whether each row's nearest group is of a class that the source lacks."""
        if (unknown := self.similarity.unknown) is None:
            return np.zeros(block.shape[0], bool)
        return self._of_nearest_group(unknown, block)

    def damping(self, block: Block) -> np.ndarray:
        """Return a factor on each row's scores, which flattens them for far rows and isolated groups."""
        nearness = self._by_steps(self._nearness, block)
        # Scores grow with a row's length, so the second term leaves them a ranking however far it lies.
        factors = np.maximum(nearness**self.power, self.least_damping * nearness**self.least_power)
        trust = self.similarity.trust
        return factors if trust is None else factors * self._of_nearest_group(trust, block)

    def _of_nearest_group(self, values: np.ndarray, block: Block) -> np.ndarray:
        return self._by_steps(lambda scaled: values[(scaled @ self.similarity.crowd.T).argmax(1)], block)

    def _nearness(self, scaled: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            distances = _distances(scaled, self.axes, self.along, self.outside)
        return 1 / np.maximum(np.nan_to_num(distances, nan=np.inf), 1)

    def _by_steps(self, measure: Callable[[np.ndarray], np.ndarray], block: Block) -> np.ndarray:
        widest = max(len(self.axes), len(self.similarity.crowd), len(self.similarity.prototypes))
        step = max(64, STEP_VALUES // widest)
        starts = range(0, max(block.shape[0], 1), step)
        return np.concatenate([measure(self.scale.apply(dense(block[at : at + step]))) for at in starts])


def fit_familiarity(
    labelled: Labelled,
    given: TargetLabels,
    affine: AffineMap,
    target: np.ndarray,
    paired: np.ndarray,
    novelty: Novelty | None,
) -> Familiarity:
    """`target` holds sampled target rows, against which the levels are set, and `paired` the pairs' own."""
    target = some_rows(target, REFERENCE_ROWS)
    mean, deviation = target.mean(axis=0, dtype=np.float64), target.std(axis=0, dtype=np.float64)
    widest = np.where(deviation > 1e-14 * np.abs(mean), WIDEST_UNIT * deviation, np.inf)
    scale = Scale(mean, np.minimum(affine.target.divisor, widest))
    scaled = scale.apply(target)
    axes, along, outside = _metric(scaled[::2])
    unseen = scaled[1::2] if len(scaled) > 1 else scaled
    ordinary = np.quantile(_distances(unseen, axes, along, outside), ORDINARY) or 1.0

    centres, few = _centres(affine.source.apply(labelled.rows), labelled.codes)
    of_target, few_of_target = _centres(scale.apply(given.rows), given.codes)
    mapped = scale.apply(affine.target.undo(centres @ affine.mapping))
    prototypes = unit_rows(np.vstack([mapped, of_target]))
    crowd, isolation, unknown = _crowd(unit_rows(scaled), unit_rows(scale.apply(paired)), novelty)
    # The mean of a small class would give its rows away, so the nearest group of target rows stands for it.
    small = np.concatenate([few, few_of_target])
    prototypes[small] = crowd[(prototypes[small] @ crowd.T).argmax(axis=1)] if len(crowd) else 0.0
    least = float(np.quantile(_crowding(unit_rows(unseen) @ crowd.T, PrototypeSimilarity.nearest), 0.25))
    directions = prototypes.astype(np.float32), crowd.astype(np.float32)
    similarity = PrototypeSimilarity(
        *directions, least, np.zeros(len(mean)), isolation=isolation, unknown=unknown, trust=_trust(isolation)
    )
    if unknown is not None and (known := ~unknown[(unseen @ crowd.T).argmax(axis=1)]).any():
        unseen = unseen[known]
    levels, (low, high) = np.quantile(similarity(unseen), list(LEVELS)), logit(list(LEVELS.values()))
    slope = float((high - low) / max(levels[1] - levels[0], 1e-3))
    intercept = float(low - slope * levels[0])
    return Familiarity(scale, axes, along / ordinary, float(outside / ordinary), similarity, slope, intercept)


def _crowd(rows: np.ndarray, paired: np.ndarray, novelty: Novelty | None) -> tuple[np.ndarray, Any, Any]:
    """Return the directions of small groups of rows, their isolation, and which are of unknown classes."""
    if novelty is None or len(distinct_rows(rows)) < 2 * MIN_GROUP:
        return unit_rows(group_means(rows, CROWD_SIZE)), None, None
    isolation = novelty.of_targets(rows, paired)
    groups = microaggregate(rows, CROWD_SIZE, strata=isolation > ISOLATED)
    isolation = means_of(isolation, groups)
    unknown = isolation > ISOLATED if novelty.shows_classes(paired) else None
    return unit_rows(means_of(rows, groups)), isolation, unknown


def _trust(isolation: np.ndarray | None) -> np.ndarray | None:
    """Pseudo-labels of isolated pairs are extrapolations, however sure the source model is of them."""
    if isolation is None:
        return None
    excess = (isolation - np.median(isolation) - USUAL_ISOLATION).clip(0, 1)
    return np.exp(-DISTRUST * excess) if excess.any() else None


def _crowding(cosines: np.ndarray, nearest: int) -> np.ndarray:
    """Average the cosines with the nearest of the crowd but the first, which may hold the row itself."""
    return np.sort(cosines, axis=1)[:, -nearest - 1 : -1].sum(axis=1) / nearest


def _centres(scaled: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of groups of rows, each within one class, and whether each is of too few to store."""
    classes, centres, few = np.unique(codes), [scaled[:0]], []
    for rows in (scaled[codes == code] for code in classes):
        means = group_means(rows, min(PER_CLASS, PROTOTYPES // len(classes)), GROUP_ROWS)
        centres.append(means if len(means) else rows.mean(axis=0, keepdims=True))
        few += [len(distinct_rows(rows)) < MIN_GROUP] * len(centres[-1])
    return np.vstack(centres), np.array(few, bool)


def _distances(scaled: np.ndarray, axes: np.ndarray, along: np.ndarray, outside: float) -> np.ndarray:
    return np.vecdot(scaled, scaled) * outside + (scaled @ axes) ** 2 @ along


def _metric(scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Probabilistic PCA: each leading axis has its own variance, and all other directions share one."""
    count, width = scaled.shape
    rank = min(AXES, width - 1, count // 4)
    squares, axes = principal_axes(scaled, rank)
    variances = squares / count
    total = float(np.vdot(scaled, scaled)) / count or 1.0
    floor = 0.01 * total / width  # so that a direction in which nothing varied is not all that counts
    rest = max(total - variances.sum(), 0) / (width - rank) + floor
    return axes, 1 / (variances + floor) - 1 / rest, 1 / rest
