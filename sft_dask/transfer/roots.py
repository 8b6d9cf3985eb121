"""Counts, histograms and proportions are classified by their square roots, which even out their noise."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.core.moments import moments_of
from sft_dask.core.summary import Evidence, Labelled, Summary
from sft_dask.transfer.kernels import spread

SKEWED = 1.0
PROBE_ROWS = 1000


def roots(rows: np.ndarray) -> np.ndarray:
    """A negative value, which no fitted row had, keeps its sign."""
    return np.copysign(np.sqrt(np.abs(rows), dtype=np.float64), rows)


def wants_roots(rows: np.ndarray) -> bool:
    """Say whether no value is negative, and most features have a long tail of large values."""
    if rows.min() < 0:
        return False
    probe = rows[spread(len(rows), PROBE_ROWS)].astype(np.float64)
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

    evidence: Evidence
    labelled: Labelled
    source_rooted: bool = False
    target_slope: np.ndarray | None = None  # of each root on its feature, if the target is rooted

    @property
    def target_rooted(self) -> bool:
        return self.target_slope is not None

    def of_target(self, rows: np.ndarray) -> np.ndarray:
        return roots(rows) if self.target_rooted else rows


def with_rooted_source(view: View) -> View:
    if not wants_roots(view.labelled.rows):
        return view
    evidence, labelled = view.evidence, Labelled.of(roots(view.labelled.rows), view.labelled.labels)
    source, unlabelled = Summary(labelled.moments), evidence.source.sample
    if unlabelled is not None and evidence.source.moments.count > view.labelled.moments.count:
        source = Summary(labelled.moments + moments_of(roots(unlabelled.rows)))
    pairs = replace(evidence.pairs, source=roots(evidence.pairs.source), joint=None)
    return replace(
        view,
        evidence=replace(evidence, source=source, pairs=pairs),
        labelled=labelled,
        source_rooted=True,
    )


def with_rooted_target(view: View) -> View:
    evidence, sample = view.evidence, view.evidence.target.sample
    if sample is None or not wants_roots(sample.rows):
        return view
    rows, centred = roots(sample.rows), sample.rows - sample.rows.mean(axis=0, dtype=np.float64)
    squares = np.einsum("nd,nd->d", centred, centred)
    slope = np.einsum("nd,nd->d", centred, rows - rows.mean(axis=0)) / np.where(squares > 0, squares, 1)
    pairs = replace(evidence.pairs, target=roots(evidence.pairs.target), joint=None)
    target = Summary(moments_of(rows), replace(sample, rows=rows))
    return replace(view, evidence=replace(evidence, target=target, pairs=pairs), target_slope=slope)
