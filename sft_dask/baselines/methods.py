"""Other ways to bridge two feature spaces from pairs. Each gives a common space, where an SVM is trained."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV

from sft_dask.classification.svm import Svm, train_svm
from sft_dask.errors import InputError
from sft_dask.numerics.cca import canonical_axes
from sft_dask.numerics.neighbours import squared_distances
from sft_dask.numerics.plain_maps import scaled_procrustes
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.settings.fit import BaselineSettings
from sft_dask.silencing import ignoring
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Labelled, SufficientStatistics

REDUCED_SET, MIN_CORRELATION = 30, 0.5
REGULARIZATION = 1e-6
"""Added to each covariance in CCA, as a share of its mean variance. With few pairs it is singular."""


@dataclass(frozen=True)
class Embedding:
    """Scaled rows to the common space. Each step is left out when it is None."""

    weights: np.ndarray | None = None
    bias: np.ndarray | float = 0.0
    centres: np.ndarray | None = None
    width: float = 1.0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self.centres is not None:
            rows = np.exp(-squared_distances(rows, self.centres) / self.width)
        return rows if self.weights is None else rows @ self.weights + self.bias


@dataclass(frozen=True)
class BaselineLabeller:
    scale: Scale
    embedding: Embedding
    svm: Svm

    def __call__(self, block: Block) -> np.ndarray:
        return self.svm.predict(self.embedding(self.scale.apply(dense(block))))


Bridge = tuple[Embedding, Embedding]


def fit_baseline(
    sufficient: SufficientStatistics, labelled: Labelled, settings: BaselineSettings
) -> BaselineLabeller:
    """Bridge the scaled pairs, and train on the labelled rows."""
    source, target = sufficient.scales(settings.scaling)
    pairs = source.apply(sufficient.pairs.source), target.apply(sufficient.pairs.target)
    if len(pairs[0]) < 3 or not all(np.ptp(side, axis=0).any() for side in pairs):
        raise InputError("paired: a baseline needs at least 3 pairs, which vary on both sides")
    of_source, of_target = BASELINES[settings.method](*pairs, settings.regularization, settings.random_state)
    svm = train_svm(of_source(source.apply(labelled.rows)), labelled.labels, settings.random_state)
    return BaselineLabeller(target, of_target, svm)


def cca(source: np.ndarray, target: np.ndarray, regularization: float, seed: int) -> Bridge:
    """Keep the canonical directions whose correlation reaches the threshold, and the first in any case."""
    centred = source - source.mean(axis=0), target - target.mean(axis=0)
    of_source, correlations, of_target = canonical_axes(*centred, regularization)
    kept = max(1, int((correlations >= MIN_CORRELATION).sum()))
    of_source, of_target = of_source[:, :kept], of_target[:, :kept]
    return (
        Embedding(of_source, -source.mean(axis=0) @ of_source),
        Embedding(of_target, -target.mean(axis=0) @ of_target),
    )


def reduced_kernel_cca(source: np.ndarray, target: np.ndarray, regularization: float, seed: int) -> Bridge:
    """CCA on Gaussian kernels to a reduced set, the k-means centres of each side."""

    def kernel(rows: np.ndarray) -> Embedding:
        with ignoring(ConvergenceWarning):  # repeated rows leave clusters empty
            reduced = KMeans(min(REDUCED_SET, len(rows)), random_state=seed).fit(rows).cluster_centers_
        return Embedding(centres=reduced, width=2 * rows.var(axis=0).sum())  # the mean squared distance

    kernels = kernel(source), kernel(target)
    linear = cca(kernels[0](source), kernels[1](target), regularization, seed)
    joined = [Embedding(e.weights, e.bias, k.centres, k.width) for e, k in zip(linear, kernels, strict=True)]
    return joined[0], joined[1]


def ridge(source: np.ndarray, target: np.ndarray, regularization: float, seed: int) -> Bridge:
    """Regress the target on the source, with the weight of least leave-one-out error."""
    weights = len(source) * source.var(axis=0).mean() * np.logspace(-5, 2, 15)
    fitted = RidgeCV(alphas=weights).fit(source, target)
    return Embedding(fitted.coef_.T.reshape(source.shape[1], -1), fitted.intercept_), Embedding()


def rotation(source: np.ndarray, target: np.ndarray, regularization: float, seed: int) -> Bridge:
    """Rotate and scale the source onto the target, within the directions that the pairs determine."""
    centred = source - source.mean(axis=0)
    weights = scaled_procrustes(centred.T @ centred, centred.T @ (target - target.mean(axis=0)))
    return Embedding(weights, target.mean(axis=0) - source.mean(axis=0) @ weights), Embedding()


BASELINES: dict[str, Callable[[np.ndarray, np.ndarray, float, int], Bridge]] = {
    "cca": cca,
    "rd-kcca": reduced_kernel_cca,
    "ridge": ridge,
    "procrustes": rotation,
}
