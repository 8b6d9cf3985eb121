"""Principal axes, and the distances of rows along them and from them.

References
----------
Halko, Martinsson and Tropp (2011), "Finding structure with randomness", SIAM Review 53(2).
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from sft_dask.numerics.linalg import THIN_RANK_SHARE, thin_factor


def principal_axes(rows: np.ndarray, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of squares of `rows`, (n, d), along their principal axes, and the axes, (d, r).

    The rows are not centred here, and the widest axis comes first. Without a `count` the axes are exact,
    and all that are more than rounding. With one they come from a seeded randomised SVD.
    """
    if count is not None:
        _, values, axes = randomized_svd(rows, max(count, 1), n_oversamples=6, n_iter=2, random_state=0)
        return values[:count] ** 2, np.ascontiguousarray(axes[:count].T)
    if rows.shape[0] >= rows.shape[1]:
        return eigenpairs(rows.T @ rows)
    squares, vectors = eigenpairs(rows @ rows.T)
    return squares, rows.T @ (vectors / np.sqrt(squares))


def eigenpairs(gram: np.ndarray, rank: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of a Gram matrix that are not rounding, largest first, and their vectors."""
    if rank and rank < THIN_RANK_SHARE * len(gram) and (factor := thin_factor(gram, rank)) is not None:
        return principal_axes(factor.T)
    values, vectors = np.linalg.eigh(gram)
    noise = 1e-6 if gram.dtype == np.float32 else 1e-11
    kept = np.flatnonzero(values > noise * values.max(initial=0.0))[::-1]
    return values[kept], vectors[:, kept]


def scores_and_residuals(rows: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's coordinates along orthonormal `axes`, and the squared length that they leave.

    Every score of novelty rests on these: Hotelling's T2 on the first, and the Q residual on the second.
    """
    scores = rows @ axes
    return scores, np.maximum(np.vecdot(rows, rows) - np.vecdot(scores, scores), 0)
