"""The checked statistics of a fit, from which everything else is learnt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sft_dask.checks.duplicate_labels import distinct_labelled, distinct_measured
from sft_dask.checks.screening import Finding, Screening, screen
from sft_dask.errors import InputError
from sft_dask.execution.summaries import summarise
from sft_dask.inputs.domain import Domain
from sft_dask.inputs.opening import Inputs, LabelledRows
from sft_dask.inputs.summaries import Summaries
from sft_dask.io.ids import sample_groups
from sft_dask.io.readers.base import ranges
from sft_dask.io.readers.taken import take_column, take_rows
from sft_dask.io.rows import Rows
from sft_dask.io.values import Values
from sft_dask.numerics.linalg import inner
from sft_dask.numerics.replicates import first_scans, renumbered
from sft_dask.preprocessing.external import is_projected
from sft_dask.settings.fit import MapSettings
from sft_dask.settings.needs import MIN_REGRESSION_ROWS, Needs
from sft_dask.stats.moments import Moments
from sft_dask.stats.summary import Labelled, SufficientStatistics, Summary
from sft_dask.stats.values import Measured


@dataclass(frozen=True)
class Statistics:
    """All that a map is learnt from. The rows are prepared, for further passes, if any were given.

    `sufficient` lacks outliers and repeated pairs. If there were any, `given` is the same with them.
    """

    sufficient: SufficientStatistics
    source: Domain
    target: Domain
    source_rows: Rows | None
    target_rows: Rows | None
    screening: Screening
    given: SufficientStatistics | None
    labelled_target: Summary | None

    def objective(self, settings: MapSettings) -> SufficientStatistics:
        """Return what the map is solved on. Explicit weights ask for the objective on the data as given."""
        return self.sufficient if settings.selects_gamma or self.given is None else self.given

    def under(self, settings: MapSettings) -> Self:
        """Return statistics with the moments, and so the scales, of the objective."""
        return replace(self, sufficient=replace(self.objective(settings), pairs=self.sufficient.pairs))

    def findings(self, settings: MapSettings) -> tuple[Finding, ...]:
        return self.screening.findings(outliers_kept=not settings.selects_gamma)

    def beside_labelled_target(self) -> np.ndarray | None:
        """Return unlabelled target rows, if distances to them compare with those among the labelled ones."""
        if self.target_rows is None or is_projected(self.target_rows) or self.screening.unlike_labels:
            return None
        return self.sufficient.target_sample.rows

    def with_labels(self) -> LabelledStatistics:
        if not isinstance(self, LabelledStatistics):
            raise InputError("a classifier needs labelled source rows")
        return self


@dataclass(frozen=True)
class LabelledStatistics(Statistics):
    """`labelled` is as given, and `distinct` has one copy of each row, for whatever leaves rows out."""

    labelled: Labelled
    distinct: Labelled


@dataclass(frozen=True)
class MeasuredStatistics(Statistics):
    """For a regression. `measured` is None if a model stands for the labelled rows.

    `analytes` has the same without gaps: as one part if there are none, and otherwise a part for each column.
    """

    measured: Measured | None
    analytes: tuple[Measured, ...]
    measured_target: Measured | None
    value_names: tuple[str, ...] | None
    is_vector: bool


def check_inputs(inputs: Inputs, summaries: Summaries, needs: Needs) -> Statistics:
    """Leave out outliers and repeated rows, and note every other fault that the summaries show."""
    read, paired = summaries.read, summaries.paired
    sufficient, as_given, screening, references = screen(summaries.pairs, paired, read, needs.samples)
    if not any(map(is_projected, paired)):  # the principal components of any two domains look alike
        _refuse_crossed_pairs(sufficient, paired[0].name, paired[1].name)
    source = replace(summaries.source, reference=references[0])
    target = replace(summaries.target, reference=references[1])
    rows = summaries.rows
    source_rows, target_rows = rows.get("source") or rows.get("labelled"), rows.get("target")
    kept = {role: sifted.kept for role, sifted in read.items()}
    known, known_target = kept.get("labelled"), kept.get("labelled_target")
    samples = _samples(known, given := inputs.source.labelled)
    target_samples = _samples(known_target, inputs.labelled_target)
    measured, measured_target = _measured(known, samples), _measured(known_target, target_samples)
    if known_target and known_target.sample and target_samples is not None:
        known_target = replace(known_target, sample=known_target.sample.take(first_scans(target_samples)))
    common = sufficient, source, target, source_rows, target_rows, screening, as_given, known_target
    if needs.values:
        measured, analytes = measured and distinct_measured(measured), []
        if measured and given:
            analytes = _analytes(measured, replace(given, rows=rows["labelled"]), needs)
        values = getattr(given or inputs.labelled_target, "labels", None)
        columns = (values.names, values.is_vector) if isinstance(values, Values) else (None, True)
        return MeasuredStatistics(*common, measured, tuple(analytes), measured_target, *columns)
    if known and known.classes and known.sample and known.sample.labels is not None:
        labelled = Labelled(known.moments, known.classes, known.sample.rows, known.sample.labels)
        return LabelledStatistics(*common, labelled, distinct_labelled(labelled, samples))
    return Statistics(*common)


def _samples(summary: Summary | None, given: LabelledRows | None) -> np.ndarray | None:
    """Number the samples of the rows at hand, if some share an id."""
    if summary is None or summary.sample is None or given is None:
        return None
    return renumbered(sample_groups(given.rows), summary.sample.index)


def _measured(summary: Summary | None, samples: np.ndarray | None) -> Measured | None:
    if summary is None or summary.values is None or summary.sample is None or summary.sample.labels is None:
        return None
    rows = summary.sample.rows.astype(np.float64)
    return Measured(rows, summary.sample.labels, summary.moments, summary.values, samples)


def _analytes(measured: Measured, given: LabelledRows, needs: Needs) -> list[Measured]:
    """A column with gaps has moments of its own, which take another pass unless all rows are at hand."""
    values, gaps = given.labels, np.isnan(measured.value_moments.mean)
    assert isinstance(values, Values)

    def enough(count: int, place: int) -> None:
        if count < MIN_REGRESSION_ROWS:
            column = f" of {values.names[place] if values.names else f'column {place}'}" * bool(gaps[place])
            raise InputError(
                f"{values.name} has values{column} for {count} sample(s), but a regression needs at least "
                f"{MIN_REGRESSION_ROWS}. Give 10 or more"
            )

    def own(place: int) -> Measured | None:
        if not gaps[place]:
            return measured.column(place)
        known = np.concatenate([~np.isnan(values.read(*span)[:, place]) for span in ranges(values.reader)])
        enough(known.sum(), place)
        if not measured.sampled:
            return measured.column(place)
        column = replace(values, order=(values.order[place] if values.order else place,))
        part = LabelledRows(take_rows(given.rows, known, given.rows.name), take_column(column, known))
        summary = summarise(part.rows, part.labels, needs.sample(part.rows.n_columns, labelled=True))
        return _measured(summary, _samples(summary, part))

    parts = [part for place in range(len(gaps)) if (part := own(place))] if gaps.any() else [measured]
    for place, part in enumerate(parts):
        enough(part.n_samples, place)
    return parts


def _refuse_crossed_pairs(sufficient: SufficientStatistics, first: str, second: str) -> None:
    """With equal widths, a swap shows as each side of the pairs lying where the other domain does."""
    source, target = sufficient.source.moments, sufficient.target.moments
    ours, theirs = sufficient.pairs.source[:200], sufficient.pairs.target[:200]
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
