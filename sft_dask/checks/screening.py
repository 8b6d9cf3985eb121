"""Check what a verdict assumes: that the pairs are distinct objects, drawn from the same data as the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from sft_dask.checks.coverage import Coverage, missed_codes
from sft_dask.checks.differences import A_SAMPLE, find_difference
from sft_dask.checks.duplicates import first_copies
from sft_dask.checks.findings import CheckInputs, Finding
from sft_dask.checks.id_columns import ids_as_features
from sft_dask.checks.outlier_passes import Sifted
from sft_dask.checks.reference_distribution import ColumnMoments, Reference, ReferenceDistribution
from sft_dask.checks.units import labelled_unlike_target, pairs_unlike_rows
from sft_dask.io.readers.base import some
from sft_dask.io.rows import Rows
from sft_dask.numerics.resampling import PROBE_ROWS, some_rows
from sft_dask.preprocessing.external import is_projected, lined_up
from sft_dask.stats.classes import ClassMeans
from sft_dask.stats.moments import Moments
from sft_dask.stats.sampling import Sample
from sft_dask.stats.summary import Pairs, SufficientStatistics, Summary

MANY_REPEATS = 0.1
"""The share of repeated rows from which the user is told. Fewer are left out in silence."""
SAMPLE_HOLDS = 0.7
"""If a sample of the pairs has a copy of this share of them, it stands in for them all."""
MUCH_UNCOVERED = 0.45
"""The share of the target with no pair near, from which the user is told. Skewed classes give less."""
MIN_REFERENCE = 30
"""Fewer rows beside the labelled ones, such as those that lack a value, show no distribution."""
NAMED_CLASSES = 20


@dataclass(frozen=True)
class Screening:
    """`outliers` has a sentence on each input that has any, and `coverage` is of the target by the pairs.

    Labelled target rows that are unlike the target, as `unlike_labels` says, cannot speak for it.
    """

    outliers: tuple[str, ...] = ()
    others: tuple[Finding, ...] = ()
    coverage: Coverage | None = None
    unlike_labels: bool = False

    def findings(self, outliers_kept: bool) -> tuple[Finding, ...]:
        if outliers_kept:
            ending = "Explicit weights let outliers spoil the scaling. Remove them, or use gamma='auto'"
        else:
            ending = "Outliers are left out of the fit. Check the values and their units"
        return *(Finding(f"{text}. {ending}", float(outliers_kept)) for text in self.outliers), *self.others


def _uncovered_rows(given: CheckInputs) -> list[Finding]:
    if lined_up in given.paired[1].steps:  # what is left of a batch effect keeps the pairs off the rows
        return []
    if not given.coverage or (share := given.coverage.uncovered) <= MUCH_UNCOVERED:
        return []
    text = (
        f"About {share:.0%} of the rows of {given.read['target'].name} have no pair near them, so "
        "the verdict does not speak for those. Add pairs from all of the data"
    )
    return [Finding(text, share)]


CHECKS: dict[str, Callable[[CheckInputs], list[Finding]]] = {
    "ids": ids_as_features,
    "units": pairs_unlike_rows,
    "coverage": _uncovered_rows,
    "labelled_target": labelled_unlike_target,
}


def screen(
    pairs: Sifted[Pairs], paired: tuple[Rows, Rows], read: Mapping[str, Sifted[Summary]], thorough: bool
) -> tuple[SufficientStatistics, SufficientStatistics | None, Screening, list[Reference]]:
    """Return the statistics to learn from, those as given if they differ, the findings, and both references.

    `read` has any of "labelled", "source", "target" and "labelled_target". A fit that is not `thorough` holds
    no pairs out, and is so quick that it can afford to compare moments only.
    """
    kept = {role: sifted.kept for role, sifted in read.items() if role != "labelled_target"}
    references = {role: _reference(summary, thorough) for role, summary in kept.items()}
    counts = {role: summary.moments.count for role, summary in kept.items()}
    if counts.get("source", np.inf) < min(MIN_REFERENCE, counts.get("labelled", 0)):
        del references["source"]
    distinct, repeats = _distinct(pairs.kept, paired, kept, references) if thorough else (pairs.kept, [])
    sufficient, given = _sufficient(distinct, paired, kept, thorough), None
    outliers = (*pairs.found, *(text for sifted in read.values() for text in sifted.found))
    if outliers or distinct is not pairs.given:
        with_all = {role: replace(kept[role], moments=read[role].given.moments) for role in kept}
        given = _sufficient(pairs.given, paired, with_all, thorough)

    of_source = references.get("source") or references.get("labelled")
    of_source = of_source or _reference(sufficient.source, thorough)
    of_target, coverage = references.get("target") or _reference(sufficient.target, thorough), None
    if "target" in read and isinstance(of_target, ReferenceDistribution):
        coverage = Coverage.of(of_target, sufficient.target_sample.rows, distinct.target)
    inputs = CheckInputs(distinct, paired, read, references, of_target, coverage)
    found = {name: check(inputs) for name, check in CHECKS.items()}
    if coverage and any(other.unchecked >= coverage.uncovered for other in (*found["ids"], *found["units"])):
        del found["coverage"]  # the other fault explains it
    findings = (*repeats, *(finding for each in found.values() for finding in each))
    screening = Screening(outliers, findings, coverage, unlike_labels=bool(found["labelled_target"]))
    return sufficient, given, screening, [of_source, of_target]


def _sufficient(
    pairs: Pairs, paired: tuple[Rows, Rows], read: Mapping[str, Summary], sampled: bool
) -> SufficientStatistics:
    """The pairs stand for a domain that has no other rows."""

    def own(moments: Moments, rows: np.ndarray) -> Summary:
        return Summary(moments, Sample(np.arange(len(rows)), rows))

    summaries = {
        role: summary if sampled or role == "labelled" else Summary(summary.moments)
        for role, summary in read.items()
    }
    labelled, source, target = map(summaries.get, ("labelled", "source", "target"))
    if labelled and source:
        source = replace(source, moments=labelled.moments + source.moments)
    return SufficientStatistics(
        source or labelled or own(pairs.source_moments(paired[0].feature_names), pairs.source),
        target or own(pairs.target_moments(paired[1].feature_names), pairs.target),
        pairs,
    )


def _distinct(
    pairs: Pairs, paired: tuple[Rows, Rows], read: Mapping[str, Summary], references: Mapping[str, Reference]
) -> tuple[Pairs, list[Finding]]:
    """Keep the first copy of each pair."""

    def others(rows: np.ndarray, role: str) -> np.ndarray | None:
        """Rows that are unlike the pairs are far from them all, so any two pairs would pass for copies."""
        sample = read[role].sample if role in read and not is_projected(paired[role == "target"]) else None
        is_unlike = sample and find_difference(some_rows(rows, PROBE_ROWS), references[role], None, A_SAMPLE)
        return sample.rows if sample and not is_unlike else None

    of_source = others(pairs.source, "labelled" if "labelled" in read else "source")
    first = first_copies([pairs.source, pairs.target], [of_source, others(pairs.target, "target")])
    kept, copies = np.unique(first, return_counts=True)
    if len(kept) == len(first):
        return pairs, []
    # As Good and Turing have it, the pairs that a sample holds once tell how many it lacks.
    lacking = np.sum(copies == 1) / len(first) * (1 - len(first) / pairs.count)
    joint = pairs.joint if lacking > 1 - SAMPLE_HOLDS else None
    repeats = np.flatnonzero(first != np.arange(len(first)))
    example = f", such as row {repeats[0]} of row {first[repeats[0]]}" if len(first) == pairs.count else ""
    text = (
        f"{len(repeats):,} of {len(first):,} pairs are repeats, exactly or nearly{example}. A repeat cannot "
        f"test its own copy, so the verdict counts {len(kept):,} pairs. Only new objects would add to them"
    )
    return pairs.take(kept, joint), [Finding(text)] * (len(repeats) >= MANY_REPEATS * len(first))


def _reference(summary: Summary, thorough: bool) -> Reference:
    sample, moments = summary.sample if thorough else None, summary.moments
    return (sample and ReferenceDistribution.of(sample.rows, moments.count)) or ColumnMoments.of(moments)


def missed_classes(
    found: np.ndarray, classes: ClassMeans, coverage: Coverage | None
) -> tuple[tuple[object, ...], list[Finding]]:
    """Return the classes that the pairs miss, given the code that each pair is `found` to have."""
    codes, share = missed_codes(found, classes.counts, coverage)
    labels = tuple(classes.labels[codes].tolist())
    text = (
        f"{len(labels):,} of the {len(classes.labels):,} classes have few or no pairs: "
        f"{some(labels, NAMED_CLASSES)}. The verdict does not speak for their rows. Add pairs of those"
    )
    return labels, [Finding(text, float(share))] if share else []
