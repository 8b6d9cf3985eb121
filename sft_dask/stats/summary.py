"""All that a fit knows of the data once the passes are over. Nothing here grows with the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.numerics.linalg import inner
from sft_dask.numerics.replicates import first_scans, renumbered, scan_weights
from sft_dask.numerics.resampling import subsample
from sft_dask.solver.problem import Problem
from sft_dask.stats.classes import ClassMeans
from sft_dask.stats.moments import Centred, Moments, moments_of
from sft_dask.stats.sampling import Sample, Sampler
from sft_dask.stats.scaling import Scale
from sft_dask.stats.values import ValueMoments


@dataclass(frozen=True)
class Summary:
    """One pass over one input. The sample is every row when the input is small."""

    moments: Moments
    sample: Sample | None = None
    classes: ClassMeans | None = None
    values: ValueMoments | None = None  # in place of `classes`, when the labels are numbers to predict


@dataclass(frozen=True)
class Labelled:
    """The moments and class means of labelled rows, and a stratified sample of them with its labels."""

    moments: Moments
    classes: ClassMeans
    rows: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray) -> Labelled:
        """Summarise rows that are in memory."""
        return cls(moments_of(rows), ClassMeans.of(Centred.of(rows, single=False), labels), rows, labels)

    @property
    def codes(self) -> np.ndarray:
        """Each sampled row's place in the sorted classes."""
        return np.searchsorted(self.classes.labels, self.labels)

    @property
    def summary(self) -> Summary:
        return Summary(self.moments, Sample(np.arange(len(self.rows)), self.rows))

    def thinned(self, size: int) -> Labelled:
        """Keep a stratified sample of about `size` rows, in which every class appears."""
        if len(self.rows) <= size:
            return self
        sampler = Sampler(size, len(self.rows))
        sampler.add(0, self.rows, self.labels)
        kept = sampler.finish(np.unique(self.labels, return_counts=True)[1]).index
        return replace(self, rows=self.rows[kept], labels=self.labels[kept])


@dataclass(frozen=True)
class Pairs:
    """The paired rows in float64. When they are too many: a sample, and the moments of [Ps Pt].

    As read, `samples` numbers the sample of each row, if some are scans of one. After `by_sample` a row is
    a sample's first scan, which tests a map, and `scans` holds them all, which train it.
    """

    source: np.ndarray
    target: np.ndarray
    joint: Moments | None = None
    samples: np.ndarray | None = None
    scans: Pairs | None = None

    @property
    def count(self) -> int:
        return self.joint.count if self.joint else len(self.source)

    @property
    def codes(self) -> np.ndarray:
        return np.arange(len(self.source)) if self.samples is None else self.samples

    def by_sample(self) -> Pairs:
        if self.samples is None:
            return self
        first = first_scans(self.samples)
        return Pairs(self.source[first], self.target[first], self.joint, scans=None if self.joint else self)

    def take(self, kept: np.ndarray, joint: Moments | None = None) -> Pairs:
        """Return the pairs at some rising positions, with all their scans."""
        scans = self.scans and self.scans.take(np.flatnonzero(np.isin(self.scans.codes, kept)))
        samples = renumbered(self.samples, kept)
        return Pairs(self.source[kept], self.target[kept], joint, samples, scans)

    def source_moments(self, feature_names: tuple[str, ...] | None = None) -> Moments:
        if self.joint is None:
            return moments_of(self.source, feature_names)
        return self.joint.select(slice(self.source.shape[1]), feature_names)

    def target_moments(self, feature_names: tuple[str, ...] | None = None) -> Moments:
        if self.joint is None:
            return moments_of(self.target, feature_names)
        return self.joint.select(slice(self.source.shape[1], None), feature_names)

    def products(self, source: Scale, target: Scale) -> tuple[np.ndarray, np.ndarray, float]:
        """Return Ps' Ps, Ps' Pt and |Pt|^2 of the scaled pairs."""
        if self.joint is None:
            rows = self.scans or self
            Ps, Pt = source.apply(rows.source), target.apply(rows.target)
            if self.scans:
                Ps, Pt = (side * np.sqrt(scan_weights(rows.codes))[:, None] for side in (Ps, Pt))
            return Ps.T @ Ps, Ps.T @ Pt, inner(Pt, Pt)
        width, count, covariance = self.source.shape[1], self.count, self.joint.covariance
        ms, mt = source.apply(self.joint.mean[:width]), target.apply(self.joint.mean[width:])
        variance = (covariance.diagonal()[width:] / target.divisor**2).sum()
        return (
            (count - 1) * source.covariance(covariance[:width, :width]) + count * np.outer(ms, ms),
            (count - 1) * source.covariance(covariance[:width, width:], target) + count * np.outer(ms, mt),
            float((count - 1) * variance + count * mt @ mt),
        )

    def with_targets(self, columns: np.ndarray) -> Pairs:
        """Return the pairs with only these target features."""
        width = self.source.shape[1]
        joint = self.joint and self.joint.select(np.concatenate([np.arange(width), width + columns]))
        scans = self.scans and self.scans.with_targets(columns)
        return replace(self, target=self.target[:, columns], joint=joint, scans=scans)

    def without(self, held_out: np.ndarray) -> Pairs:
        """Return the pairs less some rows of the sample, given by position."""
        if joint := self.joint:
            gone = moments_of(np.hstack([self.source[held_out], self.target[held_out]]))
            # Merging takes rows away if their count and their scatter are negative.
            joint += Moments(-gone.count, gone.mean, gone.covariance * ((gone.count - 1) / (gone.count + 1)))
        return self.take(np.delete(np.arange(len(self.source)), held_out), joint)


@dataclass(frozen=True)
class SufficientStatistics:
    """The summaries of one fit, in prepared but unscaled units.

    `source` covers the labelled and unlabelled source rows together.
    """

    source: Summary
    target: Summary
    pairs: Pairs

    @property
    def target_sample(self) -> Sample:
        """The sampled target rows, or the pairs' if only the target's moments are known."""
        return self.target.sample or Sample(np.arange(len(self.pairs.target)), self.pairs.target)

    def scales(self, scaling: str) -> tuple[Scale, Scale]:
        return Scale.of(self.source.moments, scaling), Scale.of(self.target.moments, scaling)

    def problem(self, scaling: str, **weights: Any) -> Problem:
        """Return the objective between the scaled spaces. `weights` are fields of `Problem`."""
        source, target = self.scales(scaling)
        return Problem(
            source.covariance(self.source.moments.covariance),
            target.covariance(self.target.moments.covariance),
            *self.pairs.products(source, target),
            n_source=self.source.moments.count,
            n_target=self.target.moments.count,
            n_pairs=self.pairs.count,
            **weights,
        )


MAX_PAIRS = 2000
"""The most pairs that are held out in turn. The map itself is fitted on all."""


def with_few_pairs(sufficient: SufficientStatistics) -> SufficientStatistics:
    """Keep at most `MAX_PAIRS` pairs as rows, and all of them as moments."""
    pairs = sufficient.pairs
    if len(pairs.source) <= MAX_PAIRS:
        return sufficient
    joint = pairs.joint or moments_of(np.hstack([pairs.source, pairs.target]))
    keep = subsample(len(pairs.source), MAX_PAIRS)
    return replace(sufficient, pairs=Pairs(pairs.source[keep], pairs.target[keep], joint))
