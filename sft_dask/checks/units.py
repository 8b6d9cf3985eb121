"""Checks that the pairs, and any labelled target rows, are of one kind with the other rows of their side."""

from dataclasses import replace

import numpy as np

from sft_dask.checks.differences import A_SAMPLE, ANY_PART, PROJECTED, Bars, Difference, find_difference
from sft_dask.checks.findings import CheckInputs, Finding
from sft_dask.checks.reference_distribution import ReferenceDistribution
from sft_dask.numerics.resampling import PROBE_ROWS, some_rows
from sft_dask.preprocessing.external import is_projected, lined_up

PROJECTIONS_OWN = Bars(np.array([60, 60, 1e3]), 480.0, 20.0, patterns=False)
"""For the rows that a projection was fitted on, against others."""
CLASS_SHARE, FEW_ROWS = 0.6, 30
"""Up to this share may be of classes that the other rows lack, if those are pairs, labelled or so few."""


def pairs_unlike_rows(given: CheckInputs) -> list[Finding]:
    return [finding for role in given.references for finding in _compare(given, role)]


def labelled_unlike_target(given: CheckInputs) -> list[Finding]:
    """These rows may be of one class, or of a new one, so they need only be a part of the target."""
    known, paired = given.read.get("labelled_target"), given.paired[1]
    if not known or not known.kept.sample:
        return []
    probe = some_rows(known.kept.sample.rows, PROBE_ROWS)
    bars = PROJECTED if is_projected(paired) else ANY_PART
    difference = find_difference(probe, given.of_target, paired.feature_names, bars)
    whole = given.read["target"].name if "target" in given.read else paired.name
    return [_unlike(difference, (known.name, whole), difference.share)] if difference else []


def _compare(given: CheckInputs, role: str) -> list[Finding]:
    """Compare one side of the pairs with that side's other rows."""
    pairs = given.pairs.target if role == "target" else given.pairs.source
    paired, other, reference = given.paired[role == "target"], given.read[role], given.references[role]
    if lined_up in paired.steps:  # counts have no units left, and either side may be sorted
        return []
    names, which, sample = paired.feature_names, (paired.name, other.name), other.kept.sample
    forward, backward = (PROJECTED, PROJECTIONS_OWN) if is_projected(paired) else (A_SAMPLE, ANY_PART)
    forward = replace(forward, class_share=CLASS_SHARE * (role == "labelled"), finds_order=False)
    backward = replace(backward, class_share=CLASS_SHARE)
    difference = find_difference(some_rows(pairs, PROBE_ROWS), reference, names, forward)
    if difference and difference.share <= CLASS_SHARE and other.kept.moments.count < FEW_ROWS:
        difference = None
    unchecked = difference.share if difference else 0.0
    # Rows in the wrong units may spread so widely that the pairs lie among them.
    thorough, reverse = isinstance(reference, ReferenceDistribution), None
    if thorough and sample and (of_pairs := ReferenceDistribution.of(some_rows(pairs, 2 * PROBE_ROWS))):
        reverse = find_difference(some_rows(sample.rows, PROBE_ROWS), of_pairs, names, backward)
    if reverse and (reverse.gross or reverse.share > CLASS_SHARE):  # or it is a class that the pairs miss
        reverse = replace(reverse, gross=reverse.gross or bool(difference and difference.gross))
        difference, which, unchecked = reverse, which[::-1], max(unchecked, reverse.share)
    side = "target" if role == "target" else "source"
    return [replace(_unlike(difference, which, unchecked), shifted=side)] if difference else []


def _unlike(difference: Difference, which: tuple[str, ...], unchecked: float) -> Finding:
    rows_of = "The rows" if difference.share == 1 else f"About {difference.share:.0%} of the rows"
    text = f"{rows_of} of {which[0]} are unlike those of {which[1]}, so the answers may be wrong"
    return Finding(f"{text}: {difference.text}", unchecked, fatal=difference.gross)
