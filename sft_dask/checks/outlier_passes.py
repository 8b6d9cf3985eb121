"""The passes over a fit's inputs, made again without an input's outliers if it turns out to have any."""

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from sft_dask.checks.differences import describe_outliers
from sft_dask.errors import InputError
from sft_dask.execution.summaries import refuse_overflow, summarise_parts
from sft_dask.io.archives.stages import Stages
from sft_dask.io.rows import Column, Rows
from sft_dask.stats.outliers import Fence, Outliers
from sft_dask.stats.summary import Pairs, Summary

MAX_SHARE = 0.15
"""More rows than this beyond the fence are a part of the data, which the sample happened to miss."""
LARGEST = 1e150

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
    if sample := summary.sample:
        classes = sample.labels if summary.classes else None
        fence, distances = Fence.around(sample.rows).limited(sample.rows, summary.moments.count, classes)
        if fence.may_be_crossed(summary.moments, distances):
            stage = f"{stage}_inliers"
            kept, (found,) = stages.result(stage, lambda: summarise_parts([rows], [fence], labels))
            if _are_few(found, summary.moments.count):
                kept = replace(kept, sample=sample.take(distances <= fence.limit))
                refuse_overflow(summary.moments, rows.name, text := describe_outliers(found, rows))
                return Sifted(rows.name, summary, kept, (text,), fence)
    refuse_overflow(summary.moments, rows.name)
    return Sifted(rows.name, summary, summary)


def sift_pairs(pairs: Pairs, paired: tuple[Rows, Rows], stages: Stages) -> Sifted[Pairs]:
    views, joint, name = (pairs.source, pairs.target), None, " and ".join(rows.name for rows in paired)
    fences, distances = zip(*(Fence.around(rows).limited(rows, pairs.count) for rows in views), strict=True)
    outside = [found > fence.limit for fence, found in zip(fences, distances, strict=True)]
    found = list(map(Fence.outliers, fences, views, outside)) if np.any(outside) else []
    moments = (pairs.source_moments(), pairs.target_moments()) if pairs.joint else ()
    if any(map(Fence.may_be_crossed, fences, moments, distances)):
        inliers, found = stages.result("pairs_inliers", lambda: summarise_parts(paired, fences, None))
        joint = inliers.moments
    if not _are_few(sum(found, Outliers()), pairs.count):
        if pairs.joint:
            refuse_overflow(pairs.joint, name)
        return Sifted(name, pairs, pairs.by_sample())
    kept = pairs.take(np.flatnonzero(~np.any(outside, axis=0)), joint).by_sample()
    texts = tuple(describe_outliers(some, rows) for some, rows in zip(found, paired, strict=True) if some)
    if any(abs(value) > LARGEST for some in found for _, _, value in some.named):
        raise InputError(f"{name} hold values that are too large to square. {'. '.join(texts)}")
    return Sifted(name, pairs, kept, texts)


def _are_few(outliers: Outliers, count: int) -> bool:
    return 0 < outliers.count <= max(4, MAX_SHARE * count)
