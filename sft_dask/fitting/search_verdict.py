"""What the verdict says of matching, and of searching the target's rows with mapped queries."""

from __future__ import annotations

from dataclasses import dataclass

from sft_dask.core.scaling import Scale
from sft_dask.core.summary import Evidence
from sft_dask.fitting.folds import HeldOut
from sft_dask.transfer.coordinates import matchable, unmatchable
from sft_dask.transfer.recall import LEAST_INDEX, Recall, recall_shares

MOST_QUERIES = 500


@dataclass(frozen=True)
class Matching:
    """Whether matched unpaired rows joined the pairs, and what held-out true pairs said of that.

    Attributes
    ----------
    kept : bool
    source_rows, target_rows : int
        The unpaired rows that the map learnt from. They are 0 unless it was kept.
    with_matches, pairs_alone : float
        The share of its partner's ten nearest sampled target rows that a held-out pair finds.
    """

    kept: bool
    source_rows: int
    target_rows: int
    with_matches: float
    pairs_alone: float


def search_lines(recall: Recall | None, matching: Matching | None) -> list[tuple[str, str]]:
    lines = []
    if recall:
        interval = f"90% interval {recall.low:.0%} to {recall.high:.0%}"
        lines.append(("Recall@10", f"{recall.estimate:.0%} among {recall.index_rows:,} rows, {interval}"))
    if matching:
        found = f"{matching.with_matches:.0%} of their neighbours, against {matching.pairs_alone:.0%} without"
        used = f"kept, on {matching.source_rows:,} source and {matching.target_rows:,} target rows"
        lines.append(("Matching", f"{used if matching.kept else 'not kept'}: held-out pairs find {found}"))
    return lines


def sampled_recall(evidence: Evidence, target: Scale, held: HeldOut) -> Recall | None:
    """Search the sample of the unpaired target rows, if there is one."""
    if evidence.target.sample is None or not held.folds:
        return None
    index, paired = evidence.target.sample.rows, evidence.pairs.target
    if len(kept := matchable(index, unmatchable(paired))) < LEAST_INDEX:
        return None
    mapped = target.undo(held.predicted("sparse")[:MOST_QUERIES])
    return Recall.of(recall_shares(index[kept], paired[:MOST_QUERIES], mapped)[0], len(kept))
