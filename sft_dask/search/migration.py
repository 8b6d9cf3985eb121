"""What is learnt from a backfill, in one pass: the moments of both indexes, and a map each way."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sft_dask.errors import InputError
from sft_dask.execution.passes import fold
from sft_dask.inputs.domain import Domain
from sft_dask.mapping.rotation import stretch
from sft_dask.numerics.linalg import inner
from sft_dask.numerics.plain_maps import procrustes
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.preparation import Preparation
from sft_dask.preprocessing.steps import Normalize
from sft_dask.search.backfill import Backfill, are_made, as_searched
from sft_dask.settings.fit import ALLOWED
from sft_dask.stats.moments import Centred, MomentAccumulator, Moments
from sft_dask.stats.scaling import AffineMap, Scale

MIN_DOCUMENTS = 5
"""A model holds no mean of fewer rows."""
MIN_FINISHED = 20
"""Fewer new vectors give no steady mean and spread of a query's scores, so they are not used."""


@dataclass(frozen=True)
class Migration:
    """`old` has the moments of all documents, and `new` those of the finished ones, as they are searched.

    `ridge`, (d_old, d_new), predicts a new vector less its mean from an old one less `centre`, and
    `rotation`, (d_new, d_old), takes a query the other way. `leverage` is the mean weight of a finished
    document in its own prediction, and `r2` the share of variance that is predicted without it.
    """

    metric: str
    old: Moments
    new: Moments
    centre: np.ndarray
    ridge: np.ndarray
    rotation: np.ndarray
    leverage: float
    r2: float

    @property
    def has_map(self) -> bool:
        return self.new.count >= MIN_FINISHED

    def map_queries(self, new: np.ndarray) -> np.ndarray:
        """Apply `affine` in float32, to queries as they are searched."""
        self.need_map()
        return (new - self.new.mean) @ self.rotation + self.centre

    def need_map(self) -> None:
        if not self.has_map:
            raise InputError(
                f"the map needs {MIN_FINISHED} documents with both vectors, but the fit had "
                f"{self.new.count}. Until then, only the old model's queries can search the index"
            )

    @cached_property
    def predicted_variance(self) -> float:
        """Return the mean squared length of the documents' centred predictions."""
        return inner(self.ridge, self.old.covariance @ self.ridge) or 1.0

    @cached_property
    def predicted_mean(self) -> np.ndarray:
        """Return about the mean of those predictions, once each is scaled to length 1."""
        return (self.old.mean - self.centre) @ self.ridge / self.predicted_variance**0.5

    # From here on, a migration serves `transform` and `export` as a map from the new space to the old.

    @property
    def map(self) -> Migration:
        return self

    @property
    def source(self) -> Domain:
        return self._domain(self.new)

    @property
    def target(self) -> Domain:
        return self._domain(self.old)

    @cached_property
    def affine(self) -> AffineMap:
        self.need_map()
        return AffineMap(_centred(self.new.mean), self.rotation, _centred(self.centre))

    @cached_property
    def backward(self) -> AffineMap:
        """Ridge shrinks its predictions, so they are stretched to the spread of real vectors."""
        self.need_map()
        gain = (float(self.new.covariance.trace()) / self.predicted_variance) ** 0.5
        return AffineMap(_centred(self.centre), gain * self.ridge, _centred(self.new.mean))

    def _domain(self, moments: Moments) -> Domain:
        steps = (Normalize(),) if self.metric == "cosine" else ()
        return Domain(len(moments.mean), moments.feature_names, Preparation(steps), moments.feature_names)


def _centred(mean: np.ndarray) -> Scale:
    return Scale(mean.astype(float), np.ones(len(mean)))


class _Sums:
    """The moments of the waiting documents' old vectors, and of the finished ones' [old new]."""

    def __init__(self, widths: tuple[int, int], metric: str) -> None:
        self.parts, self.metric = (MomentAccumulator(widths[0]), MomentAccumulator(sum(widths))), metric

    def add(self, start: int, old: Block, new: Block) -> None:
        made, old = are_made(new := dense(new), start), as_searched(old, self.metric)
        both = np.hstack([old[made], as_searched(new[made], self.metric)])
        for part, rows in zip(self.parts, (old[~made], both), strict=True):
            if len(rows):
                part.add(Centred.of(rows, single=True))

    def merge(self, other: _Sums) -> None:
        for ours, theirs in zip(self.parts, other.parts, strict=True):
            ours.merge(theirs)


def fit_migration(backfill: Backfill, metric: str) -> Migration:
    """The ridge penalty is the mean squared length of a centred old vector, so nothing needs choosing."""
    ALLOWED["metric"].check("metric", metric)
    old, new, width = backfill.old, backfill.new, backfill.old.n_columns
    if old.n_rows < MIN_DOCUMENTS:
        raise InputError(f"{old.name} has {old.n_rows} rows, but an index needs at least {MIN_DOCUMENTS}")
    make = partial(_Sums, (width, new.n_columns), metric)
    sums = fold([old, new], make, "Reading the index", 16 * (width + new.n_columns) ** 2).parts
    waiting, joint = (part.finish() for part in sums)
    del sums
    paired, count = joint.select(slice(width)), joint.count
    whole = waiting + paired if count and waiting.count else paired if count else waiting
    if count < MIN_FINISHED:  # nothing is kept of so few rows
        joint = Moments(count, 0 * joint.mean, 0 * joint.covariance)
    made, gram, cross = joint.select(slice(width, None)), *np.hsplit(joint.covariance[:width], [width])
    penalty, spread = gram.trace() / max(count, 1) or 1.0, made.covariance.trace() or 1.0
    inverse = np.linalg.inv(gram + penalty * np.eye(width))
    ridge, leverage = inverse @ cross, inner(inverse, gram) / max(count, 1) + 1 / max(count, MIN_FINISHED)
    # Generalised cross-validation: the residuals, as they would be had each row been left out.
    missed = (spread - 2 * inner(ridge, cross) + inner(ridge, gram @ ridge)) / (1 - leverage) ** 2
    r2 = float(1 - missed / spread)
    gain = stretch(whole, max(r2, 0) ** 0.5) * (gram.trace() / spread) ** 0.5
    rotation = gain * procrustes(cross.T) if cross.any() else cross.T
    maps = _single(joint.mean[:width]), _single(ridge), _single(rotation)
    ours = Moments(whole.count, _single(whole.mean), _single(whole.covariance), old.feature_names)
    theirs = Moments(count, _single(made.mean), _single(made.covariance), new.feature_names)
    return Migration(metric, ours, theirs, *maps, float(leverage), r2)


def _single(array: np.ndarray) -> np.ndarray:
    """A service multiplies each query by these arrays, which takes half the time in float32."""
    return np.ascontiguousarray(array, np.float32)
