"""The one pass over an input: its moments, and with them class means and a seeded sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.execution.budget import covariance_bands
from sft_dask.execution.context import current_resources
from sft_dask.execution.devices import current_device, own_device
from sft_dask.execution.passes import fold, runs_on_workers
from sft_dask.io.ids import sample_groups
from sft_dask.io.rows import Column, Rows
from sft_dask.numerics.replicates import renumbered
from sft_dask.numerics.row_blocks import dense
from sft_dask.stats.classes import ClassMeans
from sft_dask.stats.moments import Centred, MomentAccumulator, Moments, Scratch, band_bytes
from sft_dask.stats.outliers import Fence, Outliers
from sft_dask.stats.sampling import Sampler
from sft_dask.stats.summary import Pairs, Summary
from sft_dask.stats.values import ValueMoments

SINGLE_PRECISION_WORK = 4e9
"""Below this many multiplications, float32 data is multiplied in float64 too, as that costs little."""
MAX_CLASSES = 20_000


@dataclass
class _Summing:
    """Blocks of features lie side by side. With `labels`, the last block is of labels, or of values."""

    moments: MomentAccumulator
    single: bool
    fences: Sequence[Fence]
    outliers: list[Outliers]
    sampler: Sampler | None
    labels: str | None
    of_labels: Any = None  # `ClassMeans` or `ValueMoments`
    scratch: Scratch = field(default_factory=Scratch)

    def add(self, start: int, *blocks: Any) -> None:
        if self.fences and (blocks := self._inside_fences(start, blocks))[0].shape[0] == 0:
            return
        labels = blocks[-1] if self.labels else None
        block = _side_by_side(blocks[:-1] if self.labels else blocks)
        self.moments.add(centred := Centred.of(block, self.single, self.scratch))
        if labels is not None:
            if labels.ndim == 1 and labels.dtype.kind == "f" and (fractional := labels % 1 != 0).any():
                row = int(fractional.argmax())
                raise InputError(
                    f"{self.labels} holds continuous values, such as {labels[row]:g} in row {start + row}. "
                    "Labels must be integers or text. For numbers, use TransferRegressor or --task regression"
                )
            self._add_labels((ValueMoments if labels.ndim == 2 else ClassMeans).of(centred, labels))
        if self.sampler:
            self.sampler.add(start, block, labels)

    def _inside_fences(self, start: int, blocks: tuple[Any, ...]) -> tuple[Any, ...]:
        inside = np.ones(blocks[0].shape[0], bool)
        for place, fence in enumerate(self.fences):
            outside = fence.outside(blocks[place])
            self.outliers[place] += fence.outliers(blocks[place], outside, start)
            inside &= ~outside
        return blocks if inside.all() else tuple(block[np.flatnonzero(inside)] for block in blocks)

    def merge(self, other: _Summing) -> None:
        self.outliers = [ours + theirs for ours, theirs in zip(self.outliers, other.outliers, strict=True)]
        self.moments.merge(other.moments)
        if self.sampler and other.sampler:
            self.sampler.merge(other.sampler)
        if other.of_labels:
            self._add_labels(other.of_labels)

    def _add_labels(self, more: Any) -> None:
        self.of_labels = self.of_labels.merge(more) if self.of_labels else more
        if isinstance(more, ClassMeans):
            refuse_ids_as_classes(len(self.of_labels.labels), self.labels)


class _PairSampler(Sampler):
    def add(self, start: int, *blocks: Any) -> None:  # type: ignore[override]
        super().add(start, _side_by_side(blocks))


def summarise(rows: Rows, labels: Column | None = None, sample: int = 0, seed: int = 0) -> Summary:
    return summarise_parts([rows], (), labels, sample, seed)[0]


def summarise_pairs(source: Rows, target: Rows, sample: int, seed: int = 0) -> Pairs:
    """Keep the pairs themselves if there are at most `sample`, and otherwise add their joint moments."""
    if source.n_rows <= sample:
        make = partial(_PairSampler, sample, source.n_rows, seed)
        drawn, joint = fold([source, target], make, "Reading the pairs").finish(), None
    else:
        summary = summarise_parts([source, target], (), None, sample, seed)[0]
        assert summary.sample is not None
        drawn, joint = summary.sample, summary.moments
    sides = (side.astype(np.float64) for side in np.hsplit(drawn.rows, [source.n_columns]))
    samples = sample_groups(target) if (groups := sample_groups(source)) is None else groups
    return Pairs(next(sides), next(sides), joint, renumbered(samples, drawn.index))


def summarise_parts(
    parts: Sequence[Rows], fences: Sequence[Fence], labels: Column | None, sample: int = 0, seed: int = 0
) -> tuple[Summary, list[Outliers]]:
    """Read `parts` side by side once, or once for each band when the covariance is too wide for a worker.

    With `fences`, each row that is beyond that of its part is left out, and listed.
    """
    name, n_rows = " and ".join(rows.name for rows in parts), parts[0].n_rows
    width = sum(rows.n_columns for rows in parts)
    resources = current_resources() if runs_on_workers(parts) else None
    bands = covariance_bands(parts, resources) if resources and resources.n_workers else [(0, width)]
    device = current_device() if resources else own_device(current_device())
    covariance, single = np.empty((width, width)), n_rows * width**2 > SINGLE_PRECISION_WORK

    def make(band: tuple[int, int], labels: str | None) -> _Summing:
        sampler = Sampler(sample, n_rows, seed) if sample and not band[0] else None
        sums = MomentAccumulator(width, band, device)
        return _Summing(sums, single, fences, [Outliers()] * len(fences), sampler, labels)

    for number, band in enumerate(bands):
        extra = labels if number == 0 else None
        stage = f"Reading {name}" + (f", band {number + 1} of {len(bands)}" if len(bands) > 1 else "")
        making = partial(make, band, extra.name if extra else None)
        total = fold([*parts, extra] if extra else parts, making, stage, band_bytes(width, band))
        moments = total.moments.finish(parts[0].feature_names if len(parts) == 1 else None, covariance)
        if number == 0:
            found, sampler, outliers = total.of_labels, total.sampler, total.outliers
        del total
    if sampler is None:
        refuse_overflow(moments, name)
    classes, values = (found, None) if isinstance(found, ClassMeans) else (None, found)
    drawn = sampler.finish(classes.counts if classes else None) if sampler else None
    return Summary(moments, drawn, classes, values), outliers


def refuse_ids_as_classes(n_classes: int, name: str | None) -> None:
    if n_classes > MAX_CLASSES:
        raise InputError(f"{name} has over {MAX_CLASSES:,} distinct values. Are they ids, not classes?")


def refuse_overflow(moments: Moments, name: str, remedy: str = "Rescale them") -> None:
    """A pass that draws a sample leaves this to its caller, which may yet find the rows to blame."""
    if not (finite := np.isfinite(moments.covariance.diagonal())).all():
        raise InputError(f"{name}: the values in column {finite.argmin()} are too large to square. {remedy}")


def _side_by_side(blocks: Sequence[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if all(sparse.issparse(block) for block in blocks):
        return sparse.hstack(blocks, format="csr")
    return np.hstack([dense(block) for block in blocks])
