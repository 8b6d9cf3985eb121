"""The passes over a fit's inputs, made again without an input's outliers if it turns out to have any."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from sft_dask.core.moments import Moments
from sft_dask.core.summary import Pairs, Summary
from sft_dask.parallel.summaries import summarise_inliers
from sft_dask.storage.rows import Column, Rows
from sft_dask.storage.stages import Stages
from sft_dask.transfer.differences import describe_outliers
from sft_dask.transfer.outliers import Fence, Outliers

MOST_SHARE = 0.15
"""More rows than this beyond the fence are a part of the data, which the sample happened to miss."""

T = TypeVar("T", Summary, Pairs)


@dataclass(frozen=True)
class Sifted(Generic[T]):
    """What a pass gave, the same without the outliers, and a sentence on each input that has some."""

    name: str
    given: T
    kept: T
    found: tuple[str, ...] = ()
    fence: Fence | None = None  # of a single input that has outliers

    def tamed(self, rows: Rows) -> Rows:
        """Return the input's rows for further passes, in which its outliers do no harm."""
        return rows.then(self.fence.tamed, rows.n_columns, rows.feature_names) if self.fence else rows


def sift(summary: Summary, rows: Rows, labels: Column | None, stages: Stages, stage: str) -> Sifted[Summary]:
    sample, moments, whole = summary.sample, summary.moments, Sifted(rows.name, summary, summary)
    if sample is None:
        return whole
    fence = Fence.of(sample.rows, moments.count, sample.labels if summary.classes else None)
    if not _may_cross(fence, moments, sample.rows):
        return whole
    kept, (outliers,) = stages.result(f"{stage}_inliers", lambda: summarise_inliers([rows], [fence], labels))
    if not _are_few(outliers, moments.count):
        return whole
    kept = replace(kept, sample=sample.take(~fence.outside(sample.rows)))
    return Sifted(
        rows.name, summary, kept, (describe_outliers(outliers, rows.name, rows.feature_names),), fence
    )


def sift_pairs(pairs: Pairs, paired: tuple[Rows, Rows], stages: Stages) -> Sifted[Pairs]:
    views, joint = (pairs.source, pairs.target), None
    fences = [Fence.of(rows, pairs.count) for rows in views]
    outside = [fence.outside(rows) for fence, rows in zip(fences, views, strict=True)]
    found = tuple(map(Fence.outliers, fences, views, outside)) if np.any(outside) else ()
    moments = (pairs.source_moments(), pairs.target_moments()) if pairs.joint else ()
    if any(map(_may_cross, fences, moments, views)):
        inliers, found = stages.result("pairs_inliers", lambda: summarise_inliers(paired, fences))
        joint = inliers.moments
    if not _are_few(sum(found, Outliers()), pairs.count):
        return Sifted("the pairs", pairs, pairs)
    inside = ~np.any(outside, axis=0)
    texts = [
        describe_outliers(some, rows.name, rows.feature_names)
        for some, rows in zip(found, paired, strict=True)
        if some
    ]
    return Sifted("the pairs", pairs, Pairs(pairs.source[inside], pairs.target[inside], joint), tuple(texts))


def _may_cross(fence: Fence, moments: Moments, sample: np.ndarray) -> bool:
    return fence.may_be_crossed(moments.mean, moments.covariance.diagonal(), moments.count, sample)


def _are_few(outliers: Outliers, count: int) -> bool:
    return 0 < outliers.count <= max(4, MOST_SHARE * count)
