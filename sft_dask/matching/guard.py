"""Compare maps that learnt from matches with those of the pairs alone, on held-out true pairs."""

from dataclasses import dataclass

import numpy as np

from sft_dask.mapping.folds import HeldOut
from sft_dask.mapping.recall import recall_shares, standard_error
from sft_dask.matching.coordinates import Coordinates
from sft_dask.matching.self_learning import directions

STANDARD_ERRORS = 2.0
ROUGH_SHARE = 0.9
"""A rough map that has more to learn must find this share of what the pairs alone find."""
COSINE_SLACK, CLEAR_COSINE = 0.01, 0.02
"""A fall in the mean cosine that is forgiven, since the cosine favours shrunk maps, and a clear rise."""


@dataclass(frozen=True)
class Comparison:
    """For each held-out pair: the share of its partner's neighbours that it finds, with matches and without.

    `nearer` is how much the matches raise its cosine with the partner.
    """

    ours: np.ndarray
    alone: np.ndarray
    nearer: np.ndarray

    def means(self) -> tuple[float, float]:
        return float(self.ours.mean()), float(self.alone.mean())

    def is_promising(self, has_more_to_learn: bool) -> bool:
        if not has_more_to_learn:
            return _bound(self.nearer, 0) > CLEAR_COSINE and _bound(self.nearer, -1) > 0
        return _bound(self.ours - ROUGH_SHARE * self.alone, 1) > 0 and _bound(self.nearer, 1) > -COSINE_SLACK

    def may_gain(self) -> bool:
        return _bound(self.ours - self.alone, 1) > 0 and _bound(self.nearer, 0.5) > -COSINE_SLACK

    def gains(self) -> bool:
        """Recall is coarse, so with few pairs a sure rise of the cosine may speak for it."""
        sure = _bound(self.nearer, -STANDARD_ERRORS) > CLEAR_COSINE
        finds_more = _bound(self.ours - self.alone, 0 if sure else -STANDARD_ERRORS) > 0
        return finds_more and _bound(self.nearer, 0) > -COSINE_SLACK


@dataclass(frozen=True)
class Judge:
    """`index` holds unpaired target rows, and `coordinates` are the target's."""

    index: np.ndarray
    coordinates: Coordinates
    on_sphere: bool
    held: HeldOut

    def compare(self, maps: dict[int, np.ndarray]) -> Comparison:
        """Compare the maps of some folds, given by their numbers."""
        folds, source = self.held.folds, self.held.source
        queries = [
            np.vstack([self.held.target[folds[at].held] for at in maps]),
            np.vstack([source[folds[at].held] @ mapping for at, mapping in maps.items()]),
            np.vstack([folds[at].sparse(source[folds[at].held]) for at in maps]),
        ]
        scale, size = self.coordinates.scale, self.coordinates.size
        if self.on_sphere:  # embeddings are judged as they are searched
            ours, alone = recall_shares(self.index, *map(scale.undo, queries))
        else:
            ours, alone = recall_shares(directions(scale.apply(self.index) / size), *queries)
        true, mapped, without = (directions(rows / size) for rows in queries)
        return Comparison(ours, alone, np.vecdot(true, mapped - without))


def _bound(values: np.ndarray, standard_errors: float) -> float:
    return float(values.mean()) + standard_errors * standard_error(values)
