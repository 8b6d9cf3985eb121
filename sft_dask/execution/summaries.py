"""The one pass over an input: its moments, and with them class means and a seeded sample."""

from __future__ import annotations

from collections.abc import Sequence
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


class _Summing:
    """Blocks of features lie side by side. With `labels`, the last block is of labels, or of values."""

    def __init__(
        self,
        n_rows: int,
        width: int,
        band: tuple[int, int] | None,
        sample: int,
        seed: int,
        labels: str | None,
        fences: Sequence[Fence] = (),
        device: str = "cpu",
    ) -> None:
        self.fences, self.outliers = fences, [Outliers() for _ in fences]
        self.moments = MomentAccumulator(width, band, device) if band else None
        self.sampler = Sampler(sample, n_rows, seed) if sample else None
        self.classes: ClassMeans | None = None
        self.values: ValueMoments | None = None
        self.scratch = Scratch()
        self.labels, self.single = labels, n_rows * width**2 > SINGLE_PRECISION_WORK

    def add(self, start: int, *blocks: Any) -> None:
        if self.fences and (blocks := self._inside_fences(start, blocks))[0].shape[0] == 0:
            return
        labels = blocks[-1] if self.labels else None
        block = _side_by_side(blocks[:-1] if self.labels else blocks)
        if self.moments:
            centred = Centred.of(block, self.single, self.scratch)
            self.moments.add(centred)
            if labels is not None and labels.ndim == 2:
                self._add_values(ValueMoments.of(centred, labels))
            elif labels is not None:
                self._check_labels(labels, start)
                self._add_classes(ClassMeans.of(centred, *np.unique(labels, return_inverse=True)))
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
        if self.moments and other.moments:
            self.moments.merge(other.moments)
        if self.sampler and other.sampler:
            self.sampler.merge(other.sampler)
        if other.classes:
            self._add_classes(other.classes)
        if other.values:
            self._add_values(other.values)

    def _add_values(self, more: ValueMoments) -> None:
        self.values = self.values.merge(more) if self.values else more

    def _add_classes(self, more: ClassMeans) -> None:
        self.classes = self.classes.merge(more) if self.classes else more
        if len(self.classes.labels) > MAX_CLASSES:
            raise InputError(
                f"{self.labels} has over {MAX_CLASSES:,} distinct values. Are they ids, not classes?"
            )

    def _check_labels(self, labels: np.ndarray, start: int) -> None:
        if labels.dtype.kind == "f" and (fractional := labels % 1 != 0).any():
            row = int(fractional.argmax())
            raise InputError(
                f"{self.labels} holds continuous values, such as {labels[row]:g} in row {start + row}. "
                "Labels must be integers or text. For numbers, use TransferRegressor or --task regression"
            )


def summarise(rows: Rows, labels: Column | None = None, sample: int = 0, seed: int = 0) -> Summary:
    """Read `rows` once, or once for each band when the covariance is too wide for a worker."""
    return _summarise([rows], labels, sample, seed, rows.feature_names)[0]


def summarise_inliers(
    parts: Sequence[Rows], fences: Sequence[Fence], labels: Column | None = None
) -> tuple[Summary, list[Outliers]]:
    """Leave out each row that is beyond the fence of its part, and list those. No sample is drawn."""
    return _summarise(parts, labels, 0, 0, parts[0].feature_names if len(parts) == 1 else None, fences)


def summarise_pairs(source: Rows, target: Rows, sample: int, seed: int = 0) -> Pairs:
    """Keep the pairs themselves if there are at most `sample`, and otherwise add their joint moments."""
    width, joint = source.n_columns, None
    if source.n_rows <= sample:
        make = partial(_Summing, source.n_rows, 0, None, sample, seed, None)
        sampler = fold([source, target], make, "Reading the pairs").sampler
        drawn = sampler.finish() if sampler else None
    else:
        summary = _summarise([source, target], None, sample, seed, None)[0]
        drawn, joint = summary.sample, summary.moments
    assert drawn is not None
    sides = (side.astype(np.float64) for side in np.hsplit(drawn.rows, [width]))
    samples = sample_groups(target) if (groups := sample_groups(source)) is None else groups
    return Pairs(next(sides), next(sides), joint, renumbered(samples, drawn.index))


def _summarise(
    parts: Sequence[Rows],
    labels: Column | None,
    sample: int,
    seed: int,
    names: tuple[str, ...] | None,
    fences: Sequence[Fence] = (),
) -> tuple[Summary, list[Outliers]]:
    name, n_rows = " and ".join(rows.name for rows in parts), parts[0].n_rows
    width = sum(rows.n_columns for rows in parts)
    resources = current_resources() if runs_on_workers(parts) else None
    bands = covariance_bands(parts, resources) if resources and resources.n_workers else [(0, width)]
    device = current_device() if resources else own_device(current_device())
    covariance = np.empty((width, width))
    for number, band in enumerate(bands):
        extra = labels if number == 0 else None
        drawing = sample * (number == 0), seed, extra.name if extra else None
        make = partial(_Summing, n_rows, width, band, *drawing, fences, device)
        stage = f"Reading {name}" + (f", band {number + 1} of {len(bands)}" if len(bands) > 1 else "")
        total = fold([*parts, extra] if extra else parts, make, stage, band_bytes(width, band))
        assert total.moments is not None
        total.moments.write_covariance(covariance)
        if number == 0:
            mean, classes, sampler = total.moments.mean, total.classes, total.sampler
            count, outliers, values = total.moments.count, total.outliers, total.values
        del total
    moments = Moments(count, mean, covariance, names)
    if sampler is None:
        refuse_overflow(moments, name)
    drawn = sampler.finish(classes.counts if classes else None) if sampler else None
    return Summary(moments, drawn, classes, values), outliers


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
