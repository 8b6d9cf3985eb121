"""The passes of a fit: from its opened inputs to the evidence that everything else is learnt from."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.core.classes import ClassMeans
from sft_dask.core.linalg import inner
from sft_dask.core.moments import Moments
from sft_dask.core.sampling import Sample
from sft_dask.core.summary import Evidence, Pairs, Summary
from sft_dask.errors import DataWarning, InputError
from sft_dask.fitting.domain import Domain
from sft_dask.fitting.inputs import Job, Side
from sft_dask.fitting.preparation import Preparation
from sft_dask.parallel.summaries import summarise, summarise_pairs
from sft_dask.storage.checkpoint import Checkpoint
from sft_dask.storage.rows import Rows

SAMPLE_ROWS, SAMPLE_BYTES, LEAST_SAMPLE = 5000, 64 * 2**20, 1000
TRAINING_ROWS, TRAINING_BYTES = 100_000, 64 * 2**20
STORED = (Summary, Moments, Sample, ClassMeans, Pairs)


@dataclass(frozen=True)
class Needs:
    """What an estimator wants of the passes, beside the moments."""

    samples: bool = False  # a bounded sample of every input
    training_rows: bool = False  # a larger sample of the labelled rows, for a classifier that cannot stream
    target_passes: int = 0  # the most further passes that it makes over the target

    def sample(self, width: int, labelled: bool = False) -> int:
        if labelled and self.training_rows:
            return bounded_rows(width, TRAINING_ROWS, TRAINING_BYTES)
        return bounded_rows(width) if self.samples else 0


@dataclass(frozen=True)
class Study:
    """`target_rows` are prepared, for further passes. They are None if only moments were given."""

    evidence: Evidence
    source: Domain
    target: Domain
    target_rows: Rows | None = None
    checkpoint: Checkpoint | None = None


def bounded_rows(width: int, rows: int = SAMPLE_ROWS, size: int = SAMPLE_BYTES) -> int:
    return max(LEAST_SAMPLE, min(rows, size // (8 * width)))


def run_passes(job: Job, needs: Needs, seed: int, checkpoint: Checkpoint | None = None) -> Study:
    """Fit the preparation, then read each input once. Each result is saved as soon as it is known."""

    def stage(name: str, compute: Callable[[], Any]) -> Any:
        return checkpoint.stage(name, compute, STORED) if checkpoint else compute()

    def summary(
        name: str, data: Rows | Moments | None, domain: Domain, labelled: bool = False
    ) -> Summary | None:
        if not isinstance(data, Rows):
            return None if data is None else Summary(data)
        rows, labels = domain.preparation.apply(data), job.labels if labelled else None
        return stage(name, lambda: summarise(rows, labels, needs.sample(rows.n_columns, labelled), seed))

    source, target = _domain(job.source, "source", stage), _domain(job.target, "target", stage)
    paired = source.preparation.apply(job.source.paired), target.preparation.apply(job.target.paired)
    most_pairs = bounded_rows(paired[0].n_columns + paired[1].n_columns)
    pairs = stage("pairs", lambda: summarise_pairs(*paired, most_pairs, seed))
    labelled = summary("labelled", job.source.labelled, source, labelled=True)
    if labelled and labelled.classes and job.labels:
        _check_classes(labelled.classes.labels, job.labels.name)
    of_source = summary("source", job.source.unpaired, source)
    if labelled and of_source:
        of_source = replace(of_source, moments=labelled.moments + of_source.moments)
    of_target = summary("target", job.target.unpaired, target)
    evidence = Evidence(
        of_source or labelled or _of_pairs(pairs.source_moments(paired[0].feature_names), pairs.source),
        of_target or _of_pairs(pairs.target_moments(paired[1].feature_names), pairs.target),
        pairs,
        labelled,
    )
    _refuse_crossed_pairs(evidence, paired[0].name, paired[1].name)
    unpaired = job.target.unpaired
    target_rows = target.preparation.apply(unpaired) if isinstance(unpaired, Rows) else None
    return Study(evidence, source, target, target_rows, checkpoint)


def _domain(side: Side, name: str, stage: Callable[[str, Callable[[], Any]], Any]) -> Domain:
    def fit() -> Preparation:
        return Preparation.fit(side.prepare, side.own_rows())

    if isinstance(side.prepare, str):
        preparation = Preparation.from_state(*stage(f"{name}_preparation", lambda: fit().state()))
    else:
        preparation = fit()
    names = side.paired.feature_names or getattr(side.unpaired, "feature_names", None)
    prepared_names = names if side.prepare is None else preparation.apply(side.paired).feature_names
    return Domain(side.paired.n_columns, names, preparation, prepared_names)


def _of_pairs(moments: Moments, rows: np.ndarray) -> Summary:
    return Summary(moments, Sample(np.arange(len(rows)), rows))


def _check_classes(labels: np.ndarray, name: str) -> None:
    if len(labels) < 2:
        raise InputError(f"{name} has only one class, {labels[0].item()!r}. A classifier needs at least two")
    if labels.dtype.kind == "U":
        seen: dict[str, str] = {}
        for label in labels.tolist():
            if (twin := seen.setdefault(label.strip().casefold(), label)) != label:
                message = (
                    f"{name} has the classes {twin!r} and {label!r}, which differ only in case or spaces"
                )
                warnings.warn(message, DataWarning, stacklevel=2)
                return


def _refuse_crossed_pairs(evidence: Evidence, first: str, second: str) -> None:
    """With equal widths, a swap shows as each side of the pairs lying where the other domain does."""
    source, target = evidence.source.moments, evidence.target.moments
    ours, theirs = evidence.pairs.source[:200], evidence.pairs.target[:200]
    if len(source.mean) != len(target.mean) or len(ours) < 20:
        return
    own = min(_mismatch(ours, source), _mismatch(theirs, target))
    if own > 0.25 and own > 5 * max(_mismatch(ours, target), _mismatch(theirs, source)):
        raise InputError(
            f"{first} is distributed as the target is, and {second} as the source. "
            "The pairs, or the source and the target, look swapped"
        )


def _mismatch(rows: np.ndarray, moments: Moments) -> float:
    """Estimate |S - C|^2 / (|S|^2 + |C|^2), where S is the rows' second moment about the domain's mean."""
    centred, covariance, count = rows - moments.mean, moments.covariance, len(rows)
    with np.errstate(all="ignore"):
        squares = (centred @ centred.T) ** 2
        # Without each row's product with itself, few rows in many dimensions do not inflate |S|^2.
        sizes = (squares.sum() - squares.trace()) / (count * (count - 1)) + inner(covariance, covariance)
        return float(1 - 2 * inner(centred @ covariance, centred) / count / sizes)
