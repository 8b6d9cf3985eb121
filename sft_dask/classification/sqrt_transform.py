"""Counts, histograms and proportions are classified by their square roots, which even out their noise."""

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.numerics.resampling import ESTIMATE_ROWS, some_rows
from sft_dask.stats.moments import moments_of
from sft_dask.stats.summary import Labelled, SufficientStatistics, Summary

SKEWED = 1.0


def signed_sqrt(rows: np.ndarray) -> np.ndarray:
    """A negative value, which no fitted row had, keeps its sign."""
    return np.copysign(np.sqrt(np.abs(rows), dtype=np.float64), rows)


def wants_sqrt(rows: np.ndarray) -> bool:
    """Say whether no value is negative, and most features have a long tail of large values."""
    if rows.min() < 0:
        return False
    probe = some_rows(rows, ESTIMATE_ROWS).astype(np.float64)
    probe = probe[:, np.ptp(probe, axis=0) > 0]
    if not probe.size:
        return False
    probe -= probe.mean(axis=0)
    probe /= np.abs(probe).max(axis=0)
    squares = probe * probe
    return bool(np.median((squares * probe).mean(axis=0) / squares.mean(axis=0) ** 1.5) > SKEWED)


@dataclass(frozen=True)
class View:
    """A fit's evidence as its classifiers see it. Rooted sides are summarised by their samples."""

    sufficient: SufficientStatistics
    labelled: Labelled
    sqrt_source: bool = False
    target_slope: np.ndarray | None = None  # of each root on its feature, if the target is rooted

    @property
    def sqrt_target(self) -> bool:
        return self.target_slope is not None

    def of_target(self, rows: np.ndarray) -> np.ndarray:
        return signed_sqrt(rows) if self.sqrt_target else rows


def with_sqrt_source(view: View) -> View:
    if not wants_sqrt(view.labelled.rows):
        return view
    sufficient, labelled = view.sufficient, Labelled.of(signed_sqrt(view.labelled.rows), view.labelled.labels)
    source, unlabelled = Summary(labelled.moments), sufficient.source.sample
    if unlabelled is not None and sufficient.source.moments.count > view.labelled.moments.count:
        source = Summary(labelled.moments + moments_of(signed_sqrt(unlabelled.rows)))
    pairs = replace(sufficient.pairs, source=signed_sqrt(sufficient.pairs.source), joint=None)
    return replace(
        view,
        sufficient=replace(sufficient, source=source, pairs=pairs),
        labelled=labelled,
        sqrt_source=True,
    )


def with_sqrt_target(view: View) -> View:
    sufficient, sample = view.sufficient, view.sufficient.target.sample
    if sample is None or not wants_sqrt(sample.rows):
        return view
    rows, centred = signed_sqrt(sample.rows), sample.rows - sample.rows.mean(axis=0, dtype=np.float64)
    squares = np.einsum("nd,nd->d", centred, centred)
    slope = np.einsum("nd,nd->d", centred, rows - rows.mean(axis=0)) / np.where(squares > 0, squares, 1)
    pairs = replace(sufficient.pairs, target=signed_sqrt(sufficient.pairs.target), joint=None)
    target = Summary(moments_of(rows), replace(sample, rows=rows))
    return replace(view, sufficient=replace(sufficient, target=target, pairs=pairs), target_slope=slope)
