"""Which rows of one set are of a kind that another set lacks, even if a batch effect keeps the two apart."""

import numpy as np

from sft_dask.numerics.neighbours import nearest_neighbours

FORTH, BACK, SPREADS = 10, 5, 5


def detours(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Go from each row to its nearest `others`, and back to their nearest `rows`.

    Return the squared distance at which that ends, over that of the row's own neighbours. A kind that both
    sets have leads back to itself, and gets about 1. Only distances among `rows` are compared, which a batch
    effect leaves alone. The ratios are averaged over neighbourhoods, so that a cluster has one answer.
    """
    near, own = nearest_neighbours(rows, rows, FORTH + 1)
    ends = nearest_neighbours(others, rows, BACK)[0][nearest_neighbours(rows, others, FORTH)[0]]
    squares = [((rows[end] - rows) ** 2).sum(axis=1) for end in ends.reshape(len(rows), -1).T]
    logs = np.log((np.median(squares, axis=0) + 1e-12) / (own[:, 1:].mean(axis=1) + 1e-12))
    for _ in range(SPREADS):
        logs = logs[near].mean(axis=1)
    return np.exp(logs)
