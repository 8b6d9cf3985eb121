"""A permutation test of whether the two sides of the pairs have anything to do with each other.

References
----------
Robert and Escoufier (1976), "A unifying tool for linear multivariate statistical methods: the
RV-coefficient", Applied Statistics 25(3).
"""

import numpy as np

from sft_dask.numerics.neighbours import unit_rows
from sft_dask.numerics.resampling import PROBE_ROWS, some_rows

SHUFFLES = 100


def dependence(source: np.ndarray, target: np.ndarray) -> float:
    """Return the RV coefficient of the rows' directions, in standard deviations of shuffled ones."""
    directions = (unit_rows(some_rows(side - side.mean(axis=0), 2 * PROBE_ROWS)) for side in (source, target))
    ours, theirs = ((rows @ rows.T).astype(np.float32) for rows in directions)
    rng = np.random.default_rng(0)
    orders = (rng.permutation(len(ours)) for _ in range(SHUFFLES))
    shuffled = [np.vdot(ours[order][:, order], theirs) for order in orders]
    return float((np.vdot(ours, theirs) - np.mean(shuffled)) / (np.std(shuffled) + 1e-9))
