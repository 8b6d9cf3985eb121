"""The moments of numeric labels, and their covariance with the features, found as the rows stream by."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.numerics.replicates import renumbered
from sft_dask.stats.moments import Centred, Moments, moments_of


@dataclass(frozen=True)
class ValueMoments:
    """With the features' own covariance, these are all that a linear regression needs."""

    count: int
    feature_mean: np.ndarray  # (d,)
    mean: np.ndarray  # (k,)
    squares: np.ndarray  # (k,), of the centred values
    products: np.ndarray  # (d, k), of the centred features with the centred values
    lowest: np.ndarray  # (k,)
    highest: np.ndarray  # (k,)

    @classmethod
    def of(cls, block: Centred, values: np.ndarray) -> ValueMoments:
        deviations = values - values[0]  # a constant column is then exactly zero
        shift = deviations.mean(axis=0)
        deviations -= shift
        # One product in the block's own precision gives its sum too. Values may be of any size.
        sizes = np.abs(deviations).max(axis=0) + np.finfo(float).tiny
        columns = np.column_stack([np.ones(len(values)), deviations / sizes]).astype(block.values.dtype)
        sums = (block.values.T @ columns).astype(np.float64)
        return cls(
            len(values),
            block.shift + sums[:, 0] / len(values),
            values[0] + shift,
            (deviations**2).sum(axis=0),
            sums[:, 1:] * sizes,
            values.min(axis=0),
            values.max(axis=0),
        )

    def merge(self, other: ValueMoments) -> ValueMoments:
        count = self.count + other.count
        share, weight = other.count / count, self.count * other.count / count
        feature_gap, gap = other.feature_mean - self.feature_mean, other.mean - self.mean
        return ValueMoments(
            count,
            self.feature_mean + share * feature_gap,
            self.mean + share * gap,
            self.squares + other.squares + weight * gap**2,
            self.products + other.products + weight * np.outer(feature_gap, gap),
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )

    def column(self, place: int) -> ValueMoments:
        names = "mean", "squares", "products", "lowest", "highest"
        return replace(self, **{name: getattr(self, name)[..., [place]] for name in names})

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / max(self.count - 1, 1))


@dataclass(frozen=True)
class Measured:
    """Rows with numeric labels, (n, d) and (n, k). They may be only a sample of what the moments cover.

    A missing value is NaN, as are the moments of its column. `samples` is set if some rows are scans of one.
    """

    rows: np.ndarray
    values: np.ndarray
    moments: Moments
    value_moments: ValueMoments
    samples: np.ndarray | None = None

    @classmethod
    def of(cls, rows: np.ndarray, values: np.ndarray, samples: np.ndarray | None = None) -> Measured:
        of_values = ValueMoments.of(Centred.of(rows, single=False), values)
        return cls(rows, values, moments_of(rows), of_values, samples)

    @property
    def codes(self) -> np.ndarray:
        """The number of each row's sample."""
        return np.arange(len(self.rows)) if self.samples is None else self.samples

    @property
    def n_samples(self) -> int:
        return int(self.codes.max()) + 1

    def take(self, kept: np.ndarray) -> Measured:
        """Keep some of the rows at hand. The moments still cover them all."""
        samples = renumbered(self.samples, kept)
        return replace(self, rows=self.rows[kept], values=self.values[kept], samples=samples)

    def column(self, place: int) -> Measured:
        """Return one column of values, with the rows that have one."""
        own = replace(self, values=self.values[:, [place]], value_moments=self.value_moments.column(place))
        if not np.isnan(own.value_moments.mean[0]):
            return own
        own = own.take(~np.isnan(own.values[:, 0]))
        return Measured.of(own.rows, own.values, own.samples)

    @property
    def sampled(self) -> bool:
        return len(self.rows) < self.moments.count

    def shifted(self, shift: np.ndarray) -> Measured:
        """Return the same rows with `shift`, (k,), added to their values."""
        old = self.value_moments
        moved = replace(old, mean=old.mean + shift, lowest=old.lowest + shift, highest=old.highest + shift)
        return replace(self, values=self.values + shift, value_moments=moved)

    def joined(self, other: Measured) -> Measured:
        return Measured(
            np.vstack([self.rows, other.rows]),
            np.vstack([self.values, other.values]),
            self.moments + other.moments,
            self.value_moments.merge(other.value_moments),
            renumbered(codes := np.r_[self.codes, self.n_samples + other.codes], codes >= 0),
        )
