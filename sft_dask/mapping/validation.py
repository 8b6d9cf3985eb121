"""Measures of a map on pairs that it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CANDIDATES = 100
"""The most rows among which a mapped row's partner is looked for."""


@dataclass(frozen=True)
class MapScore:
    """How a map does on held-out pairs.

    Attributes
    ----------
    r2 : float
        The share of the scaled target's variance that it explains. Below 0 is worse than the mean.
    retrieval : float
        How often a mapped row is nearest, by cosine, to its own partner among the candidates.
    """

    r2: float
    retrieval: float


def line_ups(folds: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Rows compete only within a fold, since a map leans towards the rows that it was fitted on."""
    return [group for fold in folds for group in np.array_split(fold, -(-len(fold) // CANDIDATES))]


def cosines(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Rounded, so that rows which differ only by rounding tie."""

    def directions(rows: np.ndarray) -> np.ndarray:
        centred = rows - rows.mean(axis=0)
        return centred / (np.linalg.norm(centred, axis=1)[:, None] + 1e-6 * np.abs(rows).max() + 1e-300)

    return np.round(directions(predicted) @ directions(actual).T, 9)


def partner_ranks(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return each partner's rank among the rows, from 1. Ties share their places."""
    similarity = cosines(predicted, actual)
    own = similarity.diagonal()[:, None]
    return ((similarity > own).sum(axis=1) + (similarity >= own).sum(axis=1) + 1) / 2


def score_map(predicted: np.ndarray, actual: np.ndarray, groups: Sequence[np.ndarray]) -> MapScore:
    found = 0.0
    for group in groups:
        similarity = cosines(predicted[group], actual[group])
        nearest = similarity == similarity.max(axis=1, keepdims=True)
        found += (nearest.diagonal() / nearest.sum(axis=1)).sum()
    total = float(((actual - actual.mean(axis=0)) ** 2).sum())
    r2 = 1 - float(((predicted - actual) ** 2).sum()) / total if total else 0.0
    return MapScore(r2, float(found / len(actual)))


def alignment(predicted: np.ndarray, actual: np.ndarray, groups: Sequence[np.ndarray]) -> float:
    """Return the partners' total cosine, in standard deviations of its value over all shuffles."""
    total = variance = 0.0
    for group in groups:
        similarity = cosines(predicted[group], actual[group])
        similarity -= similarity.mean(axis=0)
        similarity -= similarity.mean(axis=1, keepdims=True)
        total += similarity.trace()
        variance += (similarity**2).sum() / max(len(group) - 1, 1)  # Hoeffding's formula
    return float(total / np.sqrt(variance + 1e-12))
