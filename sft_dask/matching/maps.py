"""Maps that are learnt from samples of the unpaired rows as well as from the pairs."""

from dataclasses import dataclass

import numpy as np

from sft_dask.matching.coordinates import Coordinates
from sft_dask.matching.self_learning import PAIR_WEIGHT, CrossProducts, self_learn, unblurred_map
from sft_dask.numerics.ridge import ridge_weights

COARSE_WIDTH, FINE_WIDTH = 128, 768
"""The principal axes that are used: few while the map is rough, as that is cheaper."""
COARSE_ROWS = 2000
COARSE_ROUNDS, FINE_ROUNDS = 12, 4
MATCHES_WEIGHT = 1.2
"""In each direction, the matches weigh as much as this many pairs that lie along it."""


@dataclass(frozen=True)
class Samples:
    """Unpaired rows and the pairs of each domain, in its coordinates. The pairs are also given scaled."""

    coordinates: tuple[Coordinates, Coordinates]
    rows: tuple[np.ndarray, np.ndarray]
    paired: tuple[np.ndarray, np.ndarray]
    scaled: tuple[np.ndarray, np.ndarray]

    def pair_sums(self, held: np.ndarray, width: int | None = None) -> CrossProducts:
        source, target = (np.delete(rows, held, axis=0)[:, :width] for rows in self.paired)
        return CrossProducts.of(source, target)

    def coarse_matches(self, held: np.ndarray, rounds: int, device: str) -> CrossProducts:
        """Match without the pairs at the positions `held`."""
        source, target = (np.ascontiguousarray(rows[:COARSE_ROWS, :COARSE_WIDTH]) for rows in self.rows)
        pairs = self.pair_sums(held, COARSE_WIDTH)
        return self_learn(source, target, pairs, 0 * pairs.cross, rounds, device)

    def fine_matches(self, held: np.ndarray, start: np.ndarray, device: str) -> CrossProducts:
        return self_learn(*self.rows, self.pair_sums(held), start, FINE_ROUNDS, device)

    def matched_map(self, matches: CrossProducts, held: np.ndarray) -> np.ndarray:
        """Return the map between the scaled spaces that the matches give, with the pairs not `held`."""
        return _lifted(matches + PAIR_WEIGHT * self.pair_sums(held), *self.coordinates)

    def inverse_map(self, matches: CrossProducts, gain: float) -> np.ndarray:
        """Return the map from the scaled target to the scaled source, by the matches and all the pairs."""
        sums = (matches + PAIR_WEIGHT * self.pair_sums(np.arange(0))).transposed()
        source, target = self.coordinates
        return corrected(gain * _lifted(sums, target, source), *self.scaled[::-1], matches_weight(target))

    def corrected_map(self, matched: np.ndarray, held: np.ndarray) -> np.ndarray:
        source, target = (np.delete(rows, held, axis=0) for rows in self.scaled)
        return corrected(matched, source, target, matches_weight(self.coordinates[0]))


def matches_weight(source: Coordinates) -> float:
    return MATCHES_WEIGHT * len(source.axes) * source.size**2


def corrected(matched: np.ndarray, source: np.ndarray, target: np.ndarray, weight: float) -> np.ndarray:
    """Minimise |source A - target|^2 + weight |A - matched|^2."""
    return matched + ridge_weights(source, target - source @ matched, weight)


def _lifted(sums: CrossProducts, source: Coordinates, target: Coordinates) -> np.ndarray:
    mapping = unblurred_map(sums, source.variances, float(target.variances.sum()))
    return (source.axes @ mapping @ target.axes.T).astype(np.float64) * (target.size / source.size)
