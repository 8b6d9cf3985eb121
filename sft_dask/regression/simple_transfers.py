"""The field's simple ways to move a calibration, which the verdict puts beside the model's own.

References
----------
Wang, Veltkamp and Kowalski (1991), "Multivariate instrument standardization", Analytical Chemistry 63(23).
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sft_dask.mapping.prior import Prior
from sft_dask.numerics.resampling import split_folds
from sft_dask.stats.values import Measured

HALF_WINDOW, WINDOW_PENALTIES = 2, (1e-6, 1e-4, 1e-2, 1e-1)
"""In units of a window's mean squared length. Each column gets the penalty with the least held-out error."""
N_FOLDS = 8


def simple_transfers(
    predict: Callable[[np.ndarray], np.ndarray], prior: Prior, anchors: Measured, paired_source: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each method's predictions, (n, k), for anchors that it did not see.

    `predict` is the source's calibration. The first anchors are the target halves of `paired_source`.
    """
    moved, order = anchors.rows @ prior.backward(), prior.source_places.argsort()
    straight, taught, pairs = predict(moved), predict(paired_source), np.arange(len(paired_source))
    sloped, piecewise = np.empty_like(straight), np.empty((len(WINDOW_PENALTIES), *straight.shape))
    half = HALF_WINDOW * (prior.kind != "names")  # such features have no neighbours
    windows = sliding_window_view(np.pad(moved[:, order], ((0, 0), (half, half))), 2 * half + 1, axis=1)
    folds = [np.isin(anchors.codes, fold) for fold in split_folds(anchors.codes[pairs].max() + 1, N_FOLDS, 0)]
    for held in filter(np.any, [*folds, np.arange(len(moved)) >= len(pairs)]):
        kept = pairs[~held[pairs]]
        sloped[held] = _local_ridge(straight[..., None], taught[kept], kept, held, 0.0)
        for trial, penalty in enumerate(WINDOW_PENALTIES):
            found = _local_ridge(windows, paired_source[kept][:, order], kept, held, penalty)
            piecewise[trial, held] = predict(found[:, order.argsort()])
    best = np.nansum((piecewise - anchors.values) ** 2, axis=1).argmin(axis=0)
    return {"no_transfer": straight, "slope_bias": sloped, "pds": np.choose(best, piecewise)}


def _local_ridge(
    windows: np.ndarray, outputs: np.ndarray, kept: np.ndarray, held: np.ndarray, penalty: float
) -> np.ndarray:
    """Regress each column of `outputs` on its window, (n, columns, width), and predict the `held` rows."""
    mean = windows[kept].mean(axis=0)
    centred = (windows[kept] - mean).swapaxes(0, 1)
    gram = centred.mT @ centred
    ridge = (penalty / len(kept) + 1e-12) * np.einsum("cww->c", gram) + 1e-300
    cross = centred.mT @ (outputs - outputs.mean(axis=0)).T[..., None]
    weights = np.linalg.solve(gram + ridge[:, None, None] * np.eye(gram.shape[1]), cross)[..., 0]
    return np.vecdot(windows[held] - mean, weights) + outputs.mean(axis=0)
