"""The passes of a fit: from its opened inputs to the statistics that everything else is learnt from."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sft_dask.core.linalg import inner
from sft_dask.core.moments import Moments
from sft_dask.core.summary import Evidence, Labelled, Summary
from sft_dask.core.values import Measured
from sft_dask.errors import DataWarning, InputError
from sft_dask.fitting.domain import Domain
from sft_dask.fitting.inputs import Inputs, Side
from sft_dask.fitting.needs import Needs, bounded_rows
from sft_dask.fitting.outlier_passes import Sifted, sift, sift_pairs
from sft_dask.fitting.preparation import Preparation
from sft_dask.fitting.preparation.external import is_projected
from sft_dask.fitting.preparation.spectra import Savgol
from sft_dask.fitting.repeated_labels import distinct_labelled, distinct_measured
from sft_dask.fitting.screening import Doubt, Screening, screen
from sft_dask.fitting.settings import MapSettings
from sft_dask.parallel.summaries import summarise, summarise_pairs
from sft_dask.storage.labels import warn_of_measured_classes, warn_of_odd_classes
from sft_dask.storage.rows import Column, Rows
from sft_dask.storage.stages import UNKEPT, Stages
from sft_dask.storage.values import Values
from sft_dask.transfer.prior import wavelengths


@dataclass(frozen=True)
class Statistics:
    """All that a map is learnt from. The rows are prepared, for further passes, if any were given.

    `evidence` lacks outliers and repeated pairs. If there were any, `given` is the same with them.
    """

    evidence: Evidence
    source: Domain
    target: Domain
    source_rows: Rows | None
    target_rows: Rows | None
    screening: Screening
    given: Evidence | None
    labelled_target: Summary | None

    def objective(self, settings: MapSettings) -> Evidence:
        """Return what the map is solved on. Explicit weights ask for the objective on the data as given."""
        return self.evidence if settings.selects_gamma or self.given is None else self.given

    def under(self, settings: MapSettings) -> Self:
        """Return statistics with the moments, and so the scales, of the objective."""
        return replace(self, evidence=replace(self.objective(settings), pairs=self.evidence.pairs))

    def doubts(self, settings: MapSettings) -> tuple[Doubt, ...]:
        return self.screening.doubts(outliers_kept=not settings.selects_gamma)

    def beside_labelled_target(self) -> np.ndarray | None:
        """Return unlabelled target rows, if distances to them compare with those among the labelled ones."""
        if self.target_rows is None or is_projected(self.target_rows) or self.screening.unlike_labels:
            return None
        return self.evidence.target_sample.rows

    def with_labels(self) -> LabelledStatistics:
        raise InputError("a classifier needs labelled source rows")


@dataclass(frozen=True)
class LabelledStatistics(Statistics):
    """`labelled` is as given, and `distinct` has one copy of each row, for whatever leaves rows out."""

    labelled: Labelled
    distinct: Labelled

    def with_labels(self) -> LabelledStatistics:
        return self


@dataclass(frozen=True)
class MeasuredStatistics(Statistics):
    """For a regression. `measured` is None if a model stands for the labelled rows."""

    measured: Measured | None
    measured_target: Measured | None
    value_names: tuple[str, ...] | None
    is_vector: bool


def gather_statistics(inputs: Inputs, needs: Needs, seed: int, stages: Stages = UNKEPT) -> Statistics:
    """Fit the preparation, then read each input once. Each result is kept as soon as it is known."""

    read: dict[str, Sifted[Summary]] = {}

    def summary(name: str, data: Rows | Moments | None, domain: Domain, labels: Column | None = None) -> None:
        if isinstance(data, Moments):
            read[name] = Sifted(f"the {name}'s moments", Summary(data), Summary(data))
        elif data is not None:
            rows = domain.preparation.apply(data)
            size = needs.sample(rows.n_columns, labels is not None)
            found = stages.result(name, lambda: summarise(rows, labels, size, seed))
            read[name] = sift(found, rows, labels, stages, name)

    source, target = _domain(inputs.source, "source", stages), _domain(inputs.target, "target", stages)
    _warn_of_opposite_derivatives(source, target)
    paired = source.preparation.apply(inputs.source.paired), target.preparation.apply(inputs.target.paired)
    most_pairs = bounded_rows(paired[0].n_columns + paired[1].n_columns)
    pairs = sift_pairs(
        stages.result("pairs", lambda: summarise_pairs(*paired, most_pairs, seed)), paired, stages
    )
    labelled = None
    if given := inputs.source.labelled:
        summary("labelled", given.rows, source, given.labels)
        labelled = None if needs.values else _labelled(read["labelled"].kept, given.labels.name)
    summary("source", inputs.source.unpaired, source)
    summary("target", inputs.target.unpaired, target)

    labelled_target = None
    if given := inputs.labelled_target:
        summary("labelled_target", given.rows, target, given.labels)
        labelled_target = read["labelled_target"].kept

    evidence, as_given, screening, extents = screen(pairs, paired, read, thorough=needs.samples)
    _refuse_crossed_pairs(evidence, paired[0].name, paired[1].name)
    source, target = replace(source, extent=extents[0]), replace(target, extent=extents[1])
    source_rows = target_rows = None
    if isinstance(inputs.source.unpaired, Rows):
        source_rows = read["source"].tamed(source.preparation.apply(inputs.source.unpaired))
    elif given := inputs.source.labelled:
        source_rows = read["labelled"].tamed(source.preparation.apply(given.rows))
    if isinstance(inputs.target.unpaired, Rows):
        target_rows = read["target"].tamed(target.preparation.apply(inputs.target.unpaired))
    common = evidence, source, target, source_rows, target_rows, screening, as_given, labelled_target
    if needs.values:
        measured = _measured(read["labelled"].kept) if "labelled" in read else None
        measured = measured and distinct_measured(measured)
        return MeasuredStatistics(*common, measured, _measured(labelled_target), *_value_columns(inputs))
    if labelled:
        return LabelledStatistics(*common, labelled, distinct_labelled(labelled))
    return Statistics(*common)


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
    _check_classes(classes.labels, classes.counts, name)
    return Labelled(summary.moments, classes, sample.rows, sample.labels)


def _measured(summary: Summary | None) -> Measured | None:
    if summary is None or summary.values is None or summary.sample is None or summary.sample.labels is None:
        return None
    return Measured(
        summary.sample.rows.astype(np.float64), summary.sample.labels, summary.moments, summary.values
    )


def _value_columns(inputs: Inputs) -> tuple[tuple[str, ...] | None, bool]:
    given = inputs.source.labelled or inputs.labelled_target
    return (
        (given.labels.names, given.labels.is_vector)
        if given and isinstance(given.labels, Values)
        else (None, True)
    )


def _check_classes(labels: np.ndarray, counts: np.ndarray, name: str) -> None:
    if len(labels) < 2:
        raise InputError(f"{name} has only one class, {labels[0].item()!r}. A classifier needs at least two")
    warn_of_odd_classes(labels, name)
    warn_of_measured_classes(labels, counts, name)


def _warn_of_opposite_derivatives(*domains: Domain) -> None:
    """A derivative is taken from one column to the next, so its sign follows their order."""
    rises = set()
    for domain in domains:
        order = sum(step.derivative for step in domain.preparation.steps if isinstance(step, Savgol))
        if order % 2 and (axis := wavelengths(domain.feature_names)) is not None:
            rises.add(axis[-1] > axis[0])
    if len(rises) > 1:
        text = (
            "the wavelengths of the source and of the target run in opposite directions, so savgol gives "
            "their derivatives opposite signs. Reverse the columns of one"
        )
        warnings.warn(text, DataWarning, stacklevel=3)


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
