"""Self-learning: match each domain's unpaired rows to the other's, and learn from the matches.

Every step is continuous in the data, so a difference in rounding stays one.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sft_dask.numerics.linalg import inner, inverse_root, row_squares
from sft_dask.numerics.top_k import TopK

NEIGHBOURS = 16
"""A row is matched to a weighted mean of this many rows of the other domain."""
PAIR_WEIGHT = 3.0
"""How many matches a true pair counts for."""
SEARCH_WIDTH = 256
"""Rows are compared along at most this many directions: those in which the domains agree best."""
SOFTNESS, FINAL_SOFTNESS = 0.4, 0.7
"""A direction whose correlation is this share of the mean one is trusted by half."""
SHRINKAGE = 0.7
"""The share of a covariance's mean variance that is added to it before whitening."""
TURNS = 4
MEMORY = 0.85
"""The share of their weight that earlier matches keep in each round."""
TINY = 1e-20
TIED = 1e-4
"""Neighbours whose cosines differ by less than this cannot be told apart."""


@dataclass(frozen=True)
class CrossProducts:
    """Weighted sums of products over matched or paired rows (x, y): x'x, x'y and y'y."""

    source: np.ndarray
    cross: np.ndarray
    target: np.ndarray

    @classmethod
    def of(cls, source: np.ndarray, target: np.ndarray) -> CrossProducts:
        return cls(source.T @ source, source.T @ target, target.T @ target)

    def transposed(self) -> CrossProducts:
        return CrossProducts(self.target, self.cross.T, self.source)

    def __add__(self, other: CrossProducts) -> CrossProducts:
        return CrossProducts(self.source + other.source, self.cross + other.cross, self.target + other.target)

    def __rmul__(self, weight: float) -> CrossProducts:
        return CrossProducts(weight * self.source, weight * self.cross, weight * self.target)


def shared_directions(cross: np.ndarray, width: int = SEARCH_WIDTH) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix for each domain that takes its rows to where they can be compared.

    Their product is the rotation that best explains `cross`, with its doubtful directions damped.
    """
    if cross.shape[0] < cross.shape[1]:
        return shared_directions(cross.T, width)[::-1]
    right, damped = _damped_singular_values(cross, SOFTNESS)
    kept = slice(-width, None)
    return cross @ (right[:, kept] / damped[kept]), right[:, kept]


def canonical_directions(sums: CrossProducts, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `shared_directions` after whitening, which takes more matches than a sample has."""
    source, target = inverse_root(_shrunk(sums.source)), inverse_root(_shrunk(sums.target))
    matrices = shared_directions(source @ sums.cross @ target.T, width)
    return source.T @ matrices[0], target.T @ matrices[1]


def directions(rows: np.ndarray) -> np.ndarray:
    return rows / (np.sqrt(row_squares(rows))[:, None] + 1e-6)


def neighbour_weights(found: TopK, n_rows: int) -> sparse.csr_array:
    """Return each query's weights on the rows that were searched.

    A neighbour weighs as much as it beats the first one left out. So a clear partner dominates, and
    nothing jumps when two rows change places. The weights add up to 1, or to 0 if all the neighbours tie.
    """
    rows, scores = found.best()
    scores = np.maximum(scores, np.where(rows < 0, 2, scores).min(axis=1, keepdims=True))
    margins = scores - scores[:, -1:]
    weights = margins / (margins.sum(axis=1, keepdims=True) + TIED)
    starts = np.arange(0, rows.size + 1, rows.shape[1])
    return sparse.csr_array((weights.ravel(), rows.clip(0).ravel(), starts), shape=(len(rows), n_rows))


def match(
    source: np.ndarray, target: np.ndarray, cross: np.ndarray, queries: list[np.ndarray], device: str = "cpu"
) -> CrossProducts:
    """Match each domain's rows at the positions `queries` among all the rows of the other."""
    matrices = shared_directions(cross)
    ours, theirs = source @ matrices[0], target @ matrices[1]

    def partners(asking: np.ndarray, candidates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        search = TopK(directions(asking), NEIGHBOURS + 1, discount_hubs=True, device=device)
        search.add(np.arange(len(rows)), directions(candidates))
        return neighbour_weights(search, len(rows)) @ rows

    forward = CrossProducts.of(source[queries[0]], partners(ours[queries[0]], theirs, target))
    return forward + CrossProducts.of(partners(theirs[queries[1]], ours, source), target[queries[1]])


def self_learn(
    source: np.ndarray,
    target: np.ndarray,
    pairs: CrossProducts,
    start: np.ndarray,
    rounds: int,
    device: str = "cpu",
) -> CrossProducts:
    """Match in `rounds`, the first by the pairs and the cross products `start`. Return the matches' sums.

    The rows take turns as queries. A row that was matched by a map learnt from its own last match would
    only confirm it, right or wrong.
    """
    cross = np.pad(start, [(0, full - own) for full, own in zip(pairs.cross.shape, start.shape, strict=True)])
    total = 0.0 * pairs
    for number in range(rounds):
        queries = [np.arange(number % TURNS, len(rows), TURNS) for rows in (source, target)]
        found = match(source, target, cross + PAIR_WEIGHT * pairs.cross, queries, device)
        total, cross = MEMORY * total + found, found.cross
    return total


def unblurred_map(sums: CrossProducts, variances: np.ndarray, total: float) -> np.ndarray:
    """Return the map that `sums` would give if each match were the true partner.

    A match is only near the partner, which shrinks every canonical correlation, and those of the fine
    directions most. So all are raised to one level, but those too weak to trust. The map takes
    uncorrelated coordinates with `variances` to rows whose variances add up to `total`.
    """
    source, target = _shrunk(sums.source), _shrunk(sums.target)
    whitening = inverse_root(source), inverse_root(target)
    whitened = whitening[0] @ sums.cross @ whitening[1].T
    mapping = whitening[0].T @ _levelled(whitened / (np.abs(whitened).max() + TINY)) @ whitening[1] @ target
    return mapping * float(total / (inner(mapping, variances[:, None] * mapping) + TINY)) ** 0.5


def _shrunk(products: np.ndarray) -> np.ndarray:
    identity = np.eye(len(products), dtype=products.dtype)
    return products / (products.diagonal().mean() + TINY) + SHRINKAGE * identity


def _levelled(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape[0] < matrix.shape[1]:
        return _levelled(matrix.T).T
    right, damped = _damped_singular_values(matrix, FINAL_SOFTNESS)
    return matrix @ ((right / damped) @ right.T)


def _damped_singular_values(matrix: np.ndarray, softness: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the right singular vectors, weakest first, and what to divide by to level their values."""
    wide = matrix.astype(np.float64)
    squares, right = np.linalg.eigh(wide.T @ wide)
    values = np.sqrt(np.maximum(squares, 0))
    return right.astype(matrix.dtype), np.hypot(values, softness * values.mean() + TINY).astype(matrix.dtype)
