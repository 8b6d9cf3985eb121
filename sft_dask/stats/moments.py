"""Count, mean and covariance: the result, and the accumulator that streams rows into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.numerics.devices import Array, beside, namespace, to_device, to_numpy

PANEL = 512
"""Rows of the covariance in one product. Panels hold the upper triangle only, and tile wide data."""
SINGLE_RANGE = (1e-14, 1e14)


@dataclass(frozen=True, eq=False)
class Moments:
    """The first two moments of some rows. `fit` takes them in place of the rows.

    `a + b` gives the moments of both sets of rows together.

    Attributes
    ----------
    count : int
    mean : ndarray of shape (d,)
    covariance : ndarray of shape (d, d)
        float64, divided by ``count - 1``. Zero for a single row.
    feature_names : tuple of str or None
    """

    count: int
    mean: np.ndarray = field(repr=False)
    covariance: np.ndarray = field(repr=False)
    feature_names: tuple[str, ...] | None = field(default=None, repr=False)

    def merge(self, other: Moments) -> Moments:
        """Return the moments of these rows and the other's together."""
        other = other.matched(self.feature_names, len(self.mean), "the moments to add")
        count, gap = self.count + other.count, other.mean - self.mean
        covariance = self.covariance * ((self.count - 1) / (count - 1))
        for rows in _panels(0, len(gap)):
            covariance[rows] += other.covariance[rows] * ((other.count - 1) / (count - 1))
            covariance[rows] += np.outer(gap[rows], gap) * (self.count * other.count / count / (count - 1))
        mean = self.mean + gap * (other.count / count)
        return Moments(count, mean, covariance, self.feature_names or other.feature_names)

    def __add__(self, other: Moments) -> Moments:
        return self.merge(other) if isinstance(other, Moments) else NotImplemented

    def matched(self, feature_names: tuple[str, ...] | None, width: int, name: str) -> Moments:
        """Return these moments with the features in the given order, where both sides name them."""
        if len(self.mean) != width:
            raise InputError(f"{name} has {len(self.mean)} features, where {width} were expected")
        if feature_names is None or self.feature_names in (None, feature_names):
            return self
        position = {feature: index for index, feature in enumerate(self.feature_names or ())}
        if absent := [feature for feature in feature_names if feature not in position]:
            raise InputError(f"{name} lacks the feature {absent[0]!r}")
        return self.select(np.array([position[feature] for feature in feature_names]), feature_names)

    def select(self, columns: np.ndarray | slice, feature_names: tuple[str, ...] | None = None) -> Moments:
        return Moments(self.count, self.mean[columns], self.covariance[columns][:, columns], feature_names)


class Scratch:
    """One buffer for temporaries of the size of a block, as fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def take(self, shape: tuple[int, int], dtype: Any) -> np.ndarray:
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        if size > len(self._bytes):
            self._bytes = np.empty(size, np.uint8)
        return self._bytes[:size].view(dtype).reshape(shape)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Scratch, ()


@dataclass(frozen=True)
class Centred:
    """A block less a `shift` near its mean. Products of what is left do not cancel."""

    values: Any
    shift: np.ndarray

    @classmethod
    def of(cls, block: Any, single: bool, scratch: Scratch | None = None) -> Centred:
        """Centre a block. With `single`, float32 data stays float32 if its range allows."""
        if sparse.issparse(block):
            return cls._of_sparse(block.astype(np.float64))
        probe = block[:: max(1, len(block) // 64)].astype(np.float64)
        # Measured from the first row, a constant column gets exactly its own value.
        deviations = probe - probe[0]
        shift = probe[0] + deviations.mean(axis=0)
        spread = np.abs(deviations).max(axis=0)
        in_range = ((spread == 0) | ((spread > SINGLE_RANGE[0]) & (spread < SINGLE_RANGE[1]))).all()
        shift = shift.astype(block.dtype if single and in_range else np.float64)
        out = scratch.take(block.shape, shift.dtype) if scratch else None
        return cls(np.subtract(block, shift, out=out), shift.astype(np.float64))

    @classmethod
    def _of_sparse(cls, block: Any) -> Centred:
        # Only a column that is mostly filled can have a mean far above its spread.
        filled = np.flatnonzero(2 * np.bincount(block.indices, minlength=block.shape[1]) > block.shape[0])
        shift = np.zeros(block.shape[1])
        if filled.size:
            shift[filled] = cls.of(block[:, filled].toarray(), single=False).shift
            block = block - sparse.csr_array(np.ones((block.shape[0], 1))) @ sparse.csr_array(shift[None])
        return cls(sparse.csc_array(block), shift)


class MomentAccumulator:
    """Sums the scatter matrix in float64. With `band`, only those rows of it.

    Dense blocks are multiplied on `device`, and the sums stay there until they are merged, sent or read.
    """

    def __init__(self, width: int, band: tuple[int, int] | None = None, device: str = "cpu") -> None:
        self.count, self.device = 0, device
        self.mean = np.zeros(width)
        self.rows = _panels(*(band or (0, width)))
        self.panels: list[Array] = [np.zeros((own.stop - own.start, width - own.start)) for own in self.rows]
        self._corrections: list[tuple[float, np.ndarray]] = []
        self._scratch = Scratch()

    def add(self, block: Centred) -> None:
        values, count = block.values, block.values.shape[0]
        device = "cpu" if sparse.issparse(values) else self.device
        self._move(device)
        placed = to_device(values, device)
        with np.errstate(over="ignore", invalid="ignore"):
            corners = [placed[:, rows].T @ placed[:, rows] for rows in self.rows]
            if values.dtype == np.float32 and not all(map(_has_finite_diagonal, corners)):
                return self.add(Centred(values.astype(np.float64), block.shift))
            for rows, panel, corner in zip(self.rows, self.panels, corners, strict=True):
                height, width = panel.shape
                _add_into(panel, slice(0, height), corner)
                if width > height:
                    product = self._product(placed[:, rows], placed[:, rows.stop :])
                    _add_into(panel, slice(height, width), product)
        offset = (np.ones(count, values.dtype) @ values).astype(np.float64) / count
        self._corrections.append((-count, offset))
        self._join(count, block.shift + offset)

    def merge(self, other: MomentAccumulator) -> None:
        self._move("cpu")
        for panel, addition in zip(self.panels, other.panels, strict=True):
            panel += to_numpy(addition)
        self._corrections += other._corrections
        self._join(other.count, other.mean)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"panels": [to_numpy(panel) for panel in self.panels]}

    def _move(self, device: str) -> None:
        if isinstance(self.panels[0], np.ndarray) != (device == "cpu"):
            self.panels = [to_device(to_numpy(panel), device) for panel in self.panels]

    def _product(self, left: Any, right: Any) -> Any:
        if not isinstance(left, np.ndarray):
            return left.T @ right
        return np.matmul(left.T, right, out=self._scratch.take((left.shape[1], right.shape[1]), left.dtype))

    def _join(self, count: int, mean: np.ndarray) -> None:
        """Chan's update. Its rank-one terms wait, so that many go in as one product."""
        total, gap = self.count + count, mean - self.mean
        if self.count and count:
            self._corrections.append((self.count * count / total, gap))
        self.count, self.mean = total, self.mean + gap * (count / max(total, 1))
        if len(self._corrections) >= 128:
            self._correct()

    def _correct(self) -> None:
        if self._corrections:
            weights, vectors = (np.array(part) for part in zip(*self._corrections, strict=True))
            with np.errstate(over="ignore", invalid="ignore"):
                for rows, panel in zip(self.rows, self.panels, strict=True):
                    left, right = vectors[:, rows] * weights[:, None], vectors[:, rows.start :]
                    panel += self._product(beside(left, panel), beside(right, panel))
            self._corrections = []

    def finish(self, names: tuple[str, ...] | None = None, covariance: np.ndarray | None = None) -> Moments:
        """Return the moments. Bands share one `covariance`, in which each fills its rows and columns."""
        covariance = np.empty((len(self.mean),) * 2) if covariance is None else covariance
        self._move("cpu")
        self._correct()
        for rows, panel in zip(self.rows, self.panels, strict=True):
            upper = np.divide(panel, max(self.count - 1, 1), out=covariance[rows, rows.start :])
            corner = upper[:, : len(panel)]
            corner += corner.T.copy()
            corner /= 2
            np.fill_diagonal(corner, np.maximum(corner.diagonal(), 0))
            for part in _panels(rows.stop, len(covariance), 128):  # in pieces that stay in cache
                covariance[part, rows] = covariance[rows, part].T
        return Moments(self.count, self.mean, covariance, names)


def moments_of(rows: Any, feature_names: tuple[str, ...] | None = None) -> Moments:
    """Return the moments of rows in memory, in float64."""
    accumulator = MomentAccumulator(rows.shape[1])
    accumulator.add(Centred.of(rows, single=False))
    return accumulator.finish(feature_names)


def band_bytes(width: int, band: Sequence[int]) -> int:
    return sum(8 * (rows.stop - rows.start) * (width - rows.start) for rows in _panels(*band))


def bands_within(width: int, budget: float) -> list[tuple[int, int]]:
    """Split the covariance's rows into the fewest bands whose accumulators each fit `budget` bytes."""
    bands: list[tuple[int, int]] = []
    for rows in _panels(0, width, 64):
        if bands and band_bytes(width, (bands[-1][0], rows.stop)) <= budget:
            bands[-1] = (bands[-1][0], rows.stop)
        else:
            bands.append((rows.start, rows.stop))
    return bands


def _panels(start: int, stop: int, size: int = PANEL) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def _has_finite_diagonal(corner: Array) -> bool:
    xp = namespace(corner)
    return bool(xp.all(xp.isfinite(xp.linalg.diagonal(corner))))


def _add_into(panel: Array, columns: slice, product: Any) -> None:
    if sparse.issparse(product):
        entries = product.tocoo()
        panel[entries.row, columns.start + entries.col] += entries.data
    else:
        panel[:, columns] += product
