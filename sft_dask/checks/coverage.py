"""Whether the pairs stand for all the rows: the share of rows that have none near, and the missed classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, pdtr, pdtrc

from sft_dask.checks.reference_distribution import ReferenceDistribution
from sft_dask.numerics.duplicates import distinct_rows
from sft_dask.numerics.neighbours import squared_distances
from sft_dask.numerics.resampling import ESTIMATE_ROWS, PROBE_ROWS, some_rows

MIN_ROWS = 16
REACH = 4.0
"""A row is uncovered if its neighbours include no pair, where random pairs would give this many."""
UNCOVERED = 0.06
"""Random pairs seldom leave this share uncovered, beyond what `REACH` leads one to expect."""
FEW, ENOUGH = 0.3, 8
"""A class with under this share of its expected pairs may owe them all to the source classifier's errors,
unless it has enough of them to be learnt."""
SURPRISING = 0.01
SKEWED = 2.5
"""Counts of pairs that scatter this much more than chance do not follow the labelled rows' classes."""
MAX_CLASSES = 0.6
"""Pairs that miss classes with this share of the labelled rows are never harmless."""


@dataclass(frozen=True)
class Coverage:
    """`uncovered` is the share of the rows with no pair near. `random` is False if a test says so."""

    uncovered: float
    random: bool

    @classmethod
    def of(cls, reference: ReferenceDistribution, sample: np.ndarray, paired: np.ndarray) -> Coverage | None:
        """Compare pairs with sampled rows, along the reference's axes. None if either are too few."""
        sample = some_rows(sample, ESTIMATE_ROWS)
        sample = sample[distinct_rows(sample)]
        if min(len(sample), len(paired)) < MIN_ROWS:
            return None
        with np.errstate(all="ignore"):
            rows, pairs = (
                reference.fence.scaled(part).astype(np.float64) @ reference.axes / reference.axis_deviations
                for part in (sample, some_rows(paired, PROBE_ROWS))
            )
            gaps = (pairs.mean(axis=0) - rows.mean(axis=0)) ** 2 / (rows.var(axis=0) + 1e-3)
            hotelling = gaps.sum() / (1 / len(pairs) + 1 / len(rows))
            # Halfway between the whitened and the plain distance, so that neither noise nor one axis rules.
            weights = np.sqrt(reference.axis_deviations / reference.axis_deviations.max())
            uncovered = _uncovered(some_rows(rows, 2 * PROBE_ROWS) * weights, pairs * weights)
        return cls(uncovered, bool(chdtrc(len(gaps), hotelling) > 0.01 and uncovered < UNCOVERED))


def missed_codes(
    found: np.ndarray, counts: np.ndarray, coverage: Coverage | None
) -> tuple[np.ndarray, float]:
    """Return the classes that the pairs miss, and the share of the target that this may cost, if any.

    `found` has the source classifier's class for each pair, and `counts` the labelled rows of each.
    """
    shares = counts / counts.sum()
    seen, expected = np.bincount(found, minlength=len(counts)), shares * len(found)
    missed = (seen == 0) | ((seen <= FEW * expected) & (pdtr(seen, expected) < 0.02) & (seen < ENOUGH))
    uncovered = coverage.uncovered if coverage else 0.0
    if uncovered >= UNCOVERED and chdtrc(len(counts) - 1, _scatter(seen, expected)) < SURPRISING / 100:
        missed |= (seen <= expected / 2) & (pdtr(seen, expected) < 0.1) & (seen < ENOUGH)
        return np.flatnonzero(missed), max(float(shares[missed].sum()), uncovered) * missed.any()
    codes, share, others = np.flatnonzero(missed), float(shares[missed].sum()), ~missed
    if not len(codes):
        return codes, 0.0
    so_few = len(counts) * pdtr(seen, expected)[missed].min()
    so_many = pdtrc(len(codes) - 1, np.exp(-0.85 * expected).sum() + 0.02 * (expected > 4).sum())
    # Labelled rows are often balanced where the data is not. A class that random pairs miss is then rare.
    skewed = _scatter(seen[others], expected[others]) > SKEWED * max(others.sum() - 1, 1)
    harmless = min(so_few, so_many) > SURPRISING or (skewed and coverage is not None and coverage.random)
    return codes, 0.0 if harmless and share < MAX_CLASSES else max(share, uncovered)


def _scatter(seen: np.ndarray, expected: np.ndarray) -> float:
    """Return Pearson's chi-square, with `expected` in proportion only."""
    expected = expected * (seen.sum() / expected.sum())
    return float(np.sum((seen - expected) ** 2 / expected))


def _uncovered(rows: np.ndarray, pairs: np.ndarray) -> float:
    """Were the pairs drawn from the rows, each neighbour of a row would as likely be a pair as any other."""
    miss = len(rows) / (len(rows) + len(pairs))
    neighbours = int(np.ceil(REACH / -np.log(miss)))
    nearest_pair = squared_distances(rows, pairs).min(axis=1)
    nearer = (squared_distances(rows, rows) < nearest_pair[:, None] - 1e-6).sum(axis=1) - 1
    by_chance = miss**neighbours
    return max(0.0, float(np.mean(nearer >= neighbours) - by_chance) / (1 - by_chance))
