"""What the verdict says of matching, and of searching the target's rows with mapped queries."""

from __future__ import annotations

from sft_dask.mapping.folds import HeldOut
from sft_dask.mapping.recall import MAX_QUERIES, MIN_INDEX, Recall, recall_shares
from sft_dask.matching.trial import Matching
from sft_dask.numerics.duplicates import distinct_rows, unmatchable
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import SufficientStatistics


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


def sampled_recall(sufficient: SufficientStatistics, target: Scale, held: HeldOut) -> Recall | None:
    """Search the sample of the unpaired target rows, if there is one."""
    if sufficient.target.sample is None or not held.folds:
        return None
    index, paired = sufficient.target.sample.rows, sufficient.pairs.target
    if len(kept := distinct_rows(index, unmatchable(paired))) < MIN_INDEX:
        return None
    mapped = target.undo(held.predicted("sparse")[:MAX_QUERIES])
    return Recall.of(recall_shares(index[kept], paired[:MAX_QUERIES], mapped)[0], len(kept))
