"""The passes of a fit: from its opened inputs to the statistics that everything else is learnt from."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np

from sft_dask.core.linalg import inner
from sft_dask.core.moments import Moments
from sft_dask.core.sampling import Sample
from sft_dask.core.summary import Evidence, Labelled, Summary
from sft_dask.errors import DataWarning, InputError
from sft_dask.fitting.domain import Domain
from sft_dask.fitting.inputs import Inputs, Side
from sft_dask.fitting.needs import Needs, bounded_rows
from sft_dask.fitting.preparation import Preparation
from sft_dask.parallel.summaries import summarise, summarise_pairs
from sft_dask.storage.rows import Column, Rows
from sft_dask.storage.stages import UNKEPT, Stages


@dataclass(frozen=True)
class Statistics:
    """All that a map is learnt from. `target_rows` are prepared, for further passes, if rows were given."""

    evidence: Evidence
    source: Domain
    target: Domain
    target_rows: Rows | None

    def with_labels(self) -> LabelledStatistics:
        raise InputError("a classifier needs labelled source rows")


@dataclass(frozen=True)
class LabelledStatistics(Statistics):
    labelled: Labelled

    def with_labels(self) -> LabelledStatistics:
        return self


def gather_statistics(inputs: Inputs, needs: Needs, seed: int, stages: Stages = UNKEPT) -> Statistics:
    """Fit the preparation, then read each input once. Each result is kept as soon as it is known."""

    def summary(name: str, data: Rows | Moments, domain: Domain, labels: Column | None = None) -> Summary:
        if isinstance(data, Moments):
            return Summary(data)
        rows = domain.preparation.apply(data)
        size = needs.sample(rows.n_columns, labels is not None)
        return stages.result(name, lambda: summarise(rows, labels, size, seed))

    source, target = _domain(inputs.source, "source", stages), _domain(inputs.target, "target", stages)
    paired = source.preparation.apply(inputs.source.paired), target.preparation.apply(inputs.target.paired)
    most_pairs = bounded_rows(paired[0].n_columns + paired[1].n_columns)
    pairs = stages.result("pairs", lambda: summarise_pairs(*paired, most_pairs, seed))
    labelled = None
    if given := inputs.source.labelled:
        labelled = _labelled(summary("labelled", given.rows, source, given.labels), given.labels.name)
    of_source = inputs.source.unpaired and summary("source", inputs.source.unpaired, source)
    if labelled:
        of_source = (
            replace(of_source, moments=labelled.moments + of_source.moments)
            if of_source
            else labelled.summary
        )
    of_target = inputs.target.unpaired and summary("target", inputs.target.unpaired, target)
    evidence = Evidence(
        of_source or _of_pairs(pairs.source_moments(paired[0].feature_names), pairs.source),
        of_target or _of_pairs(pairs.target_moments(paired[1].feature_names), pairs.target),
        pairs,
    )
    _refuse_crossed_pairs(evidence, paired[0].name, paired[1].name)
    unpaired = inputs.target.unpaired
    target_rows = target.preparation.apply(unpaired) if isinstance(unpaired, Rows) else None
    if labelled:
        return LabelledStatistics(evidence, source, target, target_rows, labelled)
    return Statistics(evidence, source, target, target_rows)


def _domain(side: Side, name: str, stages: Stages) -> Domain:
    def fit() -> Preparation:
        return Preparation.fit(side.prepare, side.own_rows())

    if isinstance(side.prepare, str):
        preparation = Preparation.from_state(*stages.result(f"{name}_preparation", lambda: fit().state()))
    else:
        preparation = fit()
    names = side.paired.feature_names or getattr(side.unpaired, "feature_names", None)
    prepared_names = names if side.prepare is None else preparation.apply(side.paired).feature_names
    return Domain(side.paired.n_columns, names, preparation, prepared_names)


def _labelled(summary: Summary, name: str) -> Labelled:
    classes, sample = summary.classes, summary.sample
    assert classes is not None and sample is not None and sample.labels is not None
    _check_classes(classes.labels, name)
    return Labelled(summary.moments, classes, sample.rows, sample.labels)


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
