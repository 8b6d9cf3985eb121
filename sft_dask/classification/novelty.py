"""Classes that the source lacks. Their pairs have source rows that are unlike every labelled row.

References
----------
Bates, Candès, Lei, Romano and Sesia (2023), "Testing for outliers with conformal p-values", Annals of
Statistics 51(1).
Storey (2002), "A direct approach to false discovery rates", J. Royal Statistical Society B 64(3).
"""

from dataclasses import dataclass

import numpy as np

from sft_dask.numerics.counterparts import detours
from sft_dask.numerics.linalg import inverse_root, one_hot
from sft_dask.numerics.neighbours import nearest_neighbours, unit_rows
from sft_dask.numerics.pca import principal_axes
from sft_dask.numerics.precision import working
from sft_dask.numerics.resampling import ESTIMATE_ROWS, some_rows, split_folds, subsample
from sft_dask.stats.summary import Labelled

WIDTH, SHRINKAGE, FOLDS, NEIGHBOURS = 96, 0.5, 5, 3
STOREY_CUT = 0.3
"""Pairs of unknown classes seldom get a p-value above this, so those that do count the known ones."""
BATCH_EFFECT = 0.2
"""If even the lowest quarter of a typical class's pairs is this isolated, it is a batch effect."""
NOVEL, NOVEL_P, NOVEL_DETOUR = 0.55, 0.15, 2.0
"""A novel pair is this isolated, with this low a p-value or this long a detour. Near copies have neither."""
ISOLATED = 0.3
"""Once novel pairs have shown an unknown class, target rows of so much extra isolation are taken for it."""
APART = 1.1
"""The median isolation that shows a class by itself. Known classes from another collection reach 1."""
VOTERS, MIN_NOVEL, MIN_NOVEL_SHARE = 5, 3, 0.01
"""A target row takes the median of its nearest pairs. Fewer novel pairs than this show no class."""


@dataclass(frozen=True)
class Novelty:
    """For each pair: a conformal p-value among the labelled rows, and its isolation.

    Isolation is the log of its squared distance from labelled rows over that from other pairs, at matching
    ranks. It is about 0 in a known class, and large in a cluster that only the pairs have.
    """

    p_values: np.ndarray
    isolation: np.ndarray
    detours: np.ndarray  # of a round trip through the labelled rows
    n_labelled: int
    batch_effect: bool
    corrected: bool  # what is left of a batch effect that was corrected still lowers every p-value

    def share(self) -> tuple[float, float]:
        """Return Storey's estimate of the share of pairs in unknown classes, and its standard error."""
        known = np.mean(self.p_values > STOREY_CUT) / (1 - STOREY_CUT)
        variance = STOREY_CUT / (1 - STOREY_CUT) * (1 / len(self.p_values) + 1 / self.n_labelled)
        return 0.0 if self.batch_effect or self.corrected else float(1 - known), float(np.sqrt(variance))

    def of_targets(self, rows: np.ndarray, paired: np.ndarray) -> np.ndarray:
        """Carry the isolation to target `rows`, from the pairs' target rows, less that of known classes."""
        usual = min(np.median(self.isolation), NOVEL)
        return np.median(self.isolation[nearest_neighbours(rows, paired, VOTERS)[0]], axis=1) - usual

    def shows_classes(self, paired: np.ndarray) -> bool:
        """Say whether enough novel pairs lie together in the target too."""
        novel = (self.isolation > NOVEL) & ((self.p_values < NOVEL_P) | (self.detours > NOVEL_DETOUR))
        novel &= novel[nearest_neighbours(paired, paired, VOTERS)[0]].mean(axis=1) > 0.5
        if novel.sum() < max(MIN_NOVEL, MIN_NOVEL_SHARE * len(paired)) or self.batch_effect:
            return False
        return bool(np.median(self.isolation[novel]) > APART or np.median(self.detours[novel]) > NOVEL_DETOUR)


def find_novelty(labelled: Labelled, pairs: np.ndarray, corrected: bool) -> Novelty | None:
    """Compare the pairs' source rows with the labelled ones. None if either are too few."""
    kept = subsample(len(labelled.rows), 2 * ESTIMATE_ROWS)
    codes = np.unique(labelled.labels[kept], return_inverse=True)[1]
    if len(pairs) < 4 * VOTERS or len(codes) < max(4 * VOTERS, 3 * (codes.max() + 1)):
        return None
    both = np.vstack([labelled.rows[kept], pairs])
    deviations = both.std(axis=0)
    both = working((both - both.mean(axis=0)) / (np.maximum(deviations, np.median(deviations) / 4) + 1e-300))
    if both.shape[1] > WIDTH:
        both = both @ principal_axes(some_rows(both, ESTIMATE_ROWS), WIDTH)[1]
    rows, pairs = np.split(both.astype(np.float64), [len(codes)])
    p_values = _p_values(rows, codes, pairs)
    rows, pairs = _whitened(rows, codes, pairs)
    isolation, nearest = _isolation(rows, pairs, codes)
    lowest = [
        np.quantile(own, 0.25) for code in np.unique(nearest) if len(own := isolation[nearest == code]) > 1
    ]
    batch_effect = bool(lowest and np.median(lowest) > BATCH_EFFECT)
    return Novelty(p_values, isolation, detours(pairs, rows), len(codes), batch_effect, corrected)


def _whitened(rows: np.ndarray, codes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the directions of `rows` and of `others`, once the scatter within classes is about a sphere."""
    members = one_hot(codes, codes.max() + 1)
    within = rows - (members.T @ rows / np.maximum(members.sum(axis=0), 1)[:, None])[codes]
    scatter = within.T @ within
    floor = SHRINKAGE * (scatter.trace() / len(scatter) or 1.0)
    whitening = inverse_root((1 - SHRINKAGE) * scatter + floor * np.eye(len(scatter))).T
    mean = rows.mean(axis=0)
    return unit_rows((rows - mean) @ whitening), unit_rows((others - mean) @ whitening)


def _p_values(rows: np.ndarray, codes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Rank each pair's distance from labelled rows among those of held-out labelled rows, class by class."""
    both, count = np.vstack([rows, pairs]), len(rows)
    scores, nearest = np.zeros(len(both)), np.zeros(len(both), int)
    for number, held in enumerate(split_folds(count, FOLDS, 0, codes)):
        asked = np.concatenate([held, np.arange(count + number, len(both), FOLDS)])
        known = np.delete(codes, held)
        others, queries = _whitened(np.delete(rows, held, 0), known, both[asked])
        near, distances = nearest_neighbours(queries, others, NEIGHBOURS)
        scores[asked], nearest[asked] = np.log(distances.mean(axis=1) + 1e-9), known[near[:, 0]]
    scores -= scores[:count].mean()
    sums, sizes = (np.bincount(nearest[:count], of, codes.max() + 1) for of in (scores[:count], None))
    scores -= (sums / (sizes + 2))[nearest]  # or pairs of a loose class would pass for novel
    return (1 + count - np.searchsorted(np.sort(scores[:count]), scores[count:])) / (count + 2)


def _isolation(rows: np.ndarray, pairs: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return it with each pair's nearest class. Whichever side has more rows of that class looks further."""
    near, to_rows = nearest_neighbours(pairs, rows, 60)
    to_pairs, nearest = nearest_neighbours(pairs, pairs, 16)[1][:, 1:], codes[near[:, 0]]
    ratio = np.bincount(nearest)[nearest] / np.bincount(codes)[nearest]

    def reach(distances: np.ndarray, excess: np.ndarray) -> np.ndarray:
        ranks = np.rint(2 * np.maximum(excess, 1)).clip(max=distances.shape[1]).astype(int)
        return distances.cumsum(axis=1)[np.arange(len(pairs)), ranks - 1] / ranks + 1e-9

    return np.log(reach(to_rows, 1 / ratio) / reach(to_pairs, ratio)), nearest
