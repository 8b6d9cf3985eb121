"""What the verdict says of matching, and of searching the target's rows with mapped queries."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sft_dask.checks.findings import Finding
from sft_dask.execution.passes import fold
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.taken import at_most
from sft_dask.io.rows import Rows
from sft_dask.mapping.folds import HeldOut
from sft_dask.mapping.recall import DEPTH, MAX_QUERIES, MIN_INDEX, IndexSearch, Recall, overlap, unit_rows
from sft_dask.matching.trial import Matched, Matching
from sft_dask.numerics.duplicates import distinct_rows, unmatchable
from sft_dask.numerics.linalg import inner
from sft_dask.numerics.resampling import some_rows
from sft_dask.stats.scaling import AffineMap
from sft_dask.stats.summary import SufficientStatistics

MAX_INDEX = 250_000
GROWTH, SATURATED = (0.5, 0.25), 4
"""The final map has the pairs that a fold lacks. The logit of its recall was higher by this much times their
share, without matches and with them, in 40 fits. That fades beyond so many pairs for each feature."""
METRICS = {"cosine": "cosine", "dot": "dot product"}
SAME_MODEL, SAME_LENGTH = 0.2, 1.6
"""The least correlation of two covariances' entries, and the greatest ratio of lengths, under one model."""


def search_lines(recall: Recall | None, matching: Matching | None) -> list[tuple[str, str]]:
    def figures(found: Recall) -> str:
        rows = f"by {METRICS[found.metric]} among {found.index_rows:,} rows"
        return f"{found.estimate:.0%} {rows}, 90% interval {found.low:.0%} to {found.high:.0%}"

    lines = []
    if recall:
        lines.append(("Recall@10", f"{figures(recall)}, for queries like the pairs"))
        if recall.inverse:
            lines.append(("Moved index", f"with the inverse, {figures(recall.inverse)}"))
        if recall.stretch > 1.05:
            how = f"mapped rows lie {recall.stretch:.1f} times as far from the mean as real ones"
            lines.append(("Stretch", f"{how}, which helps a search and lowers R2"))
        text = (
            "recall is agreement with the target's model. A mapped query is no better than that model's own"
        )
        lines.append(("Relevance", text))
    if matching:
        found = f"{matching.with_matches:.0%} of their neighbours, against {matching.pairs_alone:.0%} without"
        used = f"kept, on {matching.source_rows:,} source and {matching.target_rows:,} target rows"
        lines.append(("Matching", f"{used if matching.kept else 'not kept'}: held-out pairs find {found}"))
    return lines


def estimate_recall(
    sufficient: SufficientStatistics,
    index: Rows | None,
    held: HeldOut,
    inverses: Sequence[np.ndarray],
    matched: Matched | None,
    affine: AffineMap,
    metric: str,
) -> Recall | None:
    """Search the target with the held-out pairs. `inverses` are the folds' maps back."""
    sample, paired, count = sufficient.target.sample, sufficient.pairs.target, sufficient.pairs.count
    if index is None or sample is None:
        return None
    growth = GROWTH[matched is not None] * len(held.folds[0].held) / count
    growth *= min(1, SATURATED * max(affine.mapping.shape) / count)
    true = np.vstack([sufficient.pairs.source[own.held] for own in held.folds])
    moved = np.vstack([held.target[own.held] @ back for own, back in zip(held.folds, inverses, strict=True)])
    inverse = _moved_recall(true, affine.source.undo(moved), metric, growth)
    if matched and matched.lead is not None:
        held, growth = replace(held, folds=(held.folds[matched.lead],)), 0.0  # the final map has its matches
    mapped, groups = affine.target.undo(held.predicted("sparse")), [own.held for own in held.folds]
    if len(distinct_rows(sample.rows, unmatchable(paired))) >= 0.9 * len(sample.rows):
        groups = [np.concatenate(groups)]  # otherwise the queries are much of the index, so they take turns
    index = (
        at_most(index, MAX_INDEX) if index.n_rows > len(sample.rows) else Rows("", ArrayReader(sample.rows))
    )
    asked = [some_rows(group, MAX_QUERIES // len(groups)) for group in groups]
    searches = [
        fold([index], partial(IndexSearch, paired[rows], mapped[rows], metric=metric), "Estimating recall")
        for rows in asked
    ]
    if (count := min(search.searched for search in searches)) < MIN_INDEX:
        return None
    shares = np.concatenate([search.shares()[0] for search in searches])
    return replace(Recall.of(shares, count, metric, growth), inverse=inverse)


def _moved_recall(true: np.ndarray, moved: np.ndarray, metric: str, growth: float) -> Recall | None:
    """Only the pairs' true source rows are known, so the pairs are the index."""
    if len(true) < MIN_INDEX:
        return None
    asked, ranked = some_rows(np.arange(len(true)), MAX_QUERIES), []
    for rows in (true, moved):
        scores = true[asked] @ (unit_rows(rows) if metric == "cosine" else rows).T
        scores[np.arange(len(asked)), asked] = -np.inf
        ranked.append(np.argpartition(-scores, DEPTH, axis=1)[:, :DEPTH])
    return Recall.of(overlap(*ranked), len(true), metric, growth)


def without_shifts_of_text(
    findings: Sequence[Finding], sufficient: SufficientStatistics
) -> tuple[Finding, ...]:
    """Queries are unlike documents, but one model's vectors vary along like directions, at like lengths."""

    def is_one_model(side: str) -> bool:
        paired, whole = getattr(sufficient.pairs, f"{side}_moments")(), getattr(sufficient, side).moments
        squares = [part.covariance.trace() + part.mean @ part.mean for part in (paired, whole)]
        ours, theirs = (np.triu(part.covariance, 1) for part in (paired, whole))
        noise = min(1.0, paired.count / len(ours)) ** 0.5
        alike = inner(ours, theirs) > SAME_MODEL * noise * np.linalg.norm(ours) * np.linalg.norm(theirs)
        return bool(alike and max(squares) < SAME_LENGTH**2 * min(squares))

    return tuple(found for found in findings if not (found.shifted and is_one_model(found.shifted)))
