"""Check what a verdict assumes: that the pairs are distinct objects, drawn from the same data as the rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sft_dask.core.classes import ClassMeans
from sft_dask.core.moments import Moments
from sft_dask.core.sampling import Sample
from sft_dask.core.summary import Evidence, Pairs, Summary
from sft_dask.fitting.outlier_passes import Sifted
from sft_dask.fitting.preparation.external import is_projected
from sft_dask.storage.readers.base import some
from sft_dask.storage.rows import Rows
from sft_dask.transfer.coverage import Coverage, MissedClasses
from sft_dask.transfer.differences import (
    A_SAMPLE,
    ANY_PART,
    PROJECTED,
    PROJECTIONS_OWN,
    Difference,
    find_difference,
)
from sft_dask.transfer.extent import Extent, Outline
from sft_dask.transfer.id_columns import shared_id_column
from sft_dask.transfer.kernels import spread
from sft_dask.transfer.repeats import first_copies

PROBE_ROWS = 200
MANY_REPEATS = 0.1
"""The share of repeated rows from which the user is told. Fewer are left out in silence."""
SAMPLE_HOLDS = 0.7
"""If a sample of the pairs has a copy of this share of them, it stands in for them all."""
UNCOVERED = 0.45
"""The share of the target with no pair near, from which the user is told. Skewed classes give less."""
NAMED_CLASSES = 20


@dataclass(frozen=True)
class Doubt:
    """A warning, and the share of the target for which held-out pairs therefore do not speak."""

    text: str
    unchecked: float = 0.0


@dataclass(frozen=True)
class Screening:
    """`outliers` has a sentence on each input that has any, and `coverage` is of the target by the pairs.

    Labelled target rows that are unlike the target, as `unlike_labels` says, cannot speak for it.
    """

    outliers: tuple[str, ...] = ()
    others: tuple[Doubt, ...] = ()
    coverage: Coverage | None = None
    unlike_labels: bool = False

    def doubts(self, outliers_kept: bool) -> tuple[Doubt, ...]:
        if outliers_kept:
            ending = "Explicit weights let outliers spoil the scaling. Remove them, or use gamma='auto'"
        else:
            ending = "Outliers are left out of the fit. Check the values and their units"
        return *(Doubt(f"{text}. {ending}", float(outliers_kept)) for text in self.outliers), *self.others


def screen(
    pairs: Sifted[Pairs], paired: tuple[Rows, Rows], read: Mapping[str, Sifted[Summary]], thorough: bool
) -> tuple[Evidence, Evidence | None, Screening, list[Extent | Outline]]:
    """Return the evidence to learn from, the same as given if that differs, the doubts, and both extents.

    `read` has any of "labelled", "source", "target" and "labelled_target". A fit that is not `thorough` holds
    no pairs out, and is so quick that it can afford to compare moments only.
    """
    kept = {role: sifted.kept for role, sifted in read.items() if role != "labelled_target"}
    extents = {role: _extent(summary, thorough) for role, summary in kept.items()}
    distinct, doubts = _distinct_pairs(pairs.kept, paired, kept, extents) if thorough else (pairs.kept, [])
    evidence, given = _evidence(distinct, paired, kept, thorough), None
    outliers = (*pairs.found, *(text for sifted in read.values() for text in sifted.found))
    if outliers or distinct is not pairs.given:
        with_all = {role: replace(kept[role], moments=read[role].given.moments) for role in kept}
        given = _evidence(pairs.given, paired, with_all, thorough)

    doubts += _ids_as_features(distinct, paired, sum(summary.moments.count for summary in kept.values()))
    for role, extent in extents.items():
        side = int(role == "target")
        doubts += _compare((distinct.source, distinct.target)[side], paired[side], read[role], extent)
    of_target, coverage = extents.get("target") or _extent(evidence.target, thorough), None
    if "target" in read and isinstance(of_target, Extent):
        coverage = Coverage.of(of_target, distinct.target)
    if coverage and coverage.uncovered > max([UNCOVERED, *(doubt.unchecked for doubt in doubts)]):
        text = (
            f"About {coverage.uncovered:.0%} of the rows of {read['target'].name} have no pair near them, so "
            "the verdict does not speak for those. Add pairs from all of the data"
        )
        doubts.append(Doubt(text, coverage.uncovered))
    difference = None
    if (known := read.get("labelled_target")) and known.kept.sample:
        # These may be of one class, or of a new one, so they need only be a part of the target.
        rows, whole = known.kept.sample.rows, read["target"].name if "target" in read else paired[1].name
        bars = PROJECTED if is_projected(paired[1]) else ANY_PART
        difference = find_difference(
            rows[spread(len(rows), PROBE_ROWS)], of_target, paired[1].feature_names, bars
        )
        doubts += [_unlike(difference, (known.name, whole), difference.share)] if difference else []
    of_source = extents.get("source") or extents.get("labelled") or _extent(evidence.source, thorough)
    screening = Screening(outliers, tuple(doubts), coverage, unlike_labels=difference is not None)
    return evidence, given, screening, [of_source, of_target]


def _evidence(
    pairs: Pairs, paired: tuple[Rows, Rows], read: Mapping[str, Summary], sampled: bool
) -> Evidence:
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
    return Evidence(
        source or labelled or own(pairs.source_moments(paired[0].feature_names), pairs.source),
        target or own(pairs.target_moments(paired[1].feature_names), pairs.target),
        pairs,
    )


def _distinct_pairs(
    pairs: Pairs,
    paired: tuple[Rows, Rows],
    read: Mapping[str, Summary],
    extents: Mapping[str, Extent | Outline],
) -> tuple[Pairs, list[Doubt]]:
    """Keep the first copy of each pair."""

    def others(rows: np.ndarray, role: str) -> np.ndarray | None:
        """Rows that are unlike the pairs are far from them all, so any two pairs would pass for copies."""
        sample = read[role].sample if role in read and not is_projected(paired[role == "target"]) else None
        probe = rows[spread(len(rows), PROBE_ROWS)]
        return sample.rows if sample and not find_difference(probe, extents[role], bars=A_SAMPLE) else None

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
    distinct = Pairs(pairs.source[kept], pairs.target[kept], joint)
    return distinct, [Doubt(text)] * (len(repeats) >= MANY_REPEATS * len(first))


def _ids_as_features(pairs: Pairs, paired: tuple[Rows, Rows], n_unpaired: int) -> list[Doubt]:
    if (column := shared_id_column(pairs.source, pairs.target, pairs.count + n_unpaired)) is None:
        return []
    names = paired[0].feature_names
    text = (
        f"Column {names[column] if names else column!r} of {paired[0].name} looks like ids: it "
        f"gives each pair a whole number of its own, and {paired[1].name} has the same numbers. It is used "
        "as a feature. Name it with --id-column (in Python, Input(data, id_column=...)), or leave it out"
    )
    return [Doubt(text, 1.0)]


def _extent(summary: Summary, thorough: bool) -> Extent | Outline:
    extent = Extent.of(summary.sample.rows, summary.moments.count) if thorough and summary.sample else None
    return extent or Outline.of(summary.moments)


def _compare(
    pairs: np.ndarray, paired: Rows, other: Sifted[Summary], extent: Extent | Outline
) -> list[Doubt]:
    """Compare one side of the pairs with that side's other rows."""
    names, which, summary = paired.feature_names, (paired.name, other.name), other.kept
    forward, backward = (PROJECTED, PROJECTIONS_OWN) if is_projected(paired) else (A_SAMPLE, ANY_PART)
    difference = find_difference(pairs[spread(len(pairs), PROBE_ROWS)], extent, names, forward)
    unchecked = difference.share if difference else 0.0
    # Rows in the wrong units may spread so widely that the pairs lie among them.
    of_pairs = Extent.of(pairs[spread(len(pairs), 2 * PROBE_ROWS)]) if isinstance(extent, Extent) else None
    if of_pairs and summary.sample:
        rows = summary.sample.rows
        if reverse := find_difference(rows[spread(len(rows), PROBE_ROWS)], of_pairs, names, backward):
            difference, which, unchecked = reverse, which[::-1], max(unchecked, reverse.share)
    return [_unlike(difference, which, unchecked)] if difference else []


def _unlike(difference: Difference, which: tuple[str, ...], unchecked: float) -> Doubt:
    rows_of = "The rows" if difference.share == 1 else f"About {difference.share:.0%} of the rows"
    text = f"{rows_of} of {which[0]} are unlike those of {which[1]}, so the answers may be wrong"
    return Doubt(f"{text}: {difference.text}", unchecked)


def missed_classes(
    found: np.ndarray, classes: ClassMeans, coverage: Coverage | None
) -> tuple[tuple[object, ...], list[Doubt]]:
    """Return the classes that the pairs miss, given the code that each pair is `found` to have."""
    missed = MissedClasses.of(found, classes.counts, coverage)
    labels = tuple(classes.labels[missed.codes].tolist())
    text = (
        f"{len(labels):,} of the {len(classes.labels):,} classes have few or no pairs: "
        f"{some(labels, NAMED_CLASSES)}. The verdict does not speak for their rows. Add pairs of those"
    )
    return labels, [Doubt(text, float(missed.share))] if missed.share else []
