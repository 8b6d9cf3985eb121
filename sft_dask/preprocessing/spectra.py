"""The steps that spectra need. Each treats a row as a curve, and gives dense rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sft_dask.errors import InputError
from sft_dask.io.rows import Rows
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.steps import Step, refuse
from sft_dask.preprocessing.sums import column_sums, summed

FLAT = 1e-12
"""A row whose spread is under this share of its mean varies by rounding alone."""


class Absorbance(Step):
    """log10(1 / x), of reflectance or transmittance."""

    name = "absorbance"

    def __call__(self, block: Block) -> Block:
        rows = dense(block).astype(np.float64, copy=False)
        refuse(rows, lambda values: values <= 0, "absorbance needs reflectance or transmittance above 0")
        return -np.log10(rows)


@dataclass(frozen=True, eq=False)
class Msc(Step):
    """Multiplicative scatter correction: each row loses the offset and gain of its line on the mean row.

    A row with no gain, such as a flat one, becomes the mean row's level.
    """

    name = "msc"
    mean: Any = None

    @property
    def regressor(self) -> np.ndarray:
        """The weights that give a centred row's gain."""
        centred = self.mean - self.mean.mean()
        return centred / (centred @ centred)

    def __call__(self, block: Block) -> Block:
        rows = dense(block).astype(np.float64, copy=False)
        centred = rows - rows.mean(axis=1, keepdims=True)
        gains = centred @ self.regressor[:, None]
        return centred / np.where(np.abs(gains) > FLAT, gains, np.inf) + self.mean.mean()

    def fitted(self, inputs: Sequence[Rows]) -> Step:
        if (count := sum(rows.n_rows for rows in inputs)) < 5:
            raise InputError(f"{inputs[0].name}: msc stores a mean spectrum, which needs 5 rows or more")
        mean = summed(inputs, partial(column_sums, of=np.positive), "Mean spectrum") / count
        if not mean.std() > FLAT * abs(mean.mean()):
            raise InputError(f"{inputs[0].name}: msc needs a mean spectrum that is not flat")
        return Msc(mean)

    def passes(self, width: int) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class Detrend(Step):
    """Subtracts from each row its least-squares polynomial in the position of the features."""

    name, usage = "detrend", ":ORDER"
    order: int = 1

    def basis(self, width: int) -> np.ndarray:
        """Return orthonormal polynomials, (width, order + 1)."""
        return np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, width), self.order))[0]

    def __call__(self, block: Block) -> Block:
        rows, basis = dense(block), self.basis(block.shape[1])
        return rows - rows @ basis @ basis.T

    def output_width(self, width: int) -> int:
        if width <= self.order + 1:
            raise InputError(f"{self.describe()} would leave nothing of {width} features")
        return width

    def describe(self) -> str:
        return f"detrend:{self.order}"


class Snv(Step):
    """The standard normal variate: each row gets mean 0 and standard deviation 1. A flat row becomes 0."""

    name = "snv"

    def __call__(self, block: Block) -> Block:
        rows = dense(block).astype(np.float64, copy=False)
        means, spreads = rows.mean(axis=1, keepdims=True), rows.std(axis=1, keepdims=True)
        return (rows - means) / np.where(spreads > FLAT * np.abs(means), spreads, np.inf)


@dataclass(frozen=True, eq=False)
class Savgol(Step):
    """The Savitzky-Golay filter: a polynomial fitted around each feature, or its derivative per feature."""

    name, usage = "savgol", ":WINDOW:ORDER:DERIVATIVE"
    window: int = 11
    order: int = 2
    derivative: int = 0

    @classmethod
    def parse(cls, *settings: int) -> Step:
        if not settings:
            raise InputError("savgol takes a window, an order and a derivative, as in savgol:11:2:1")
        step = cls(*settings)
        if step.window % 2 == 0 or step.window < 3:
            raise InputError(f"savgol needs an odd window of at least 3 features, not {step.window}")
        if step.order >= step.window:
            raise InputError(f"savgol needs an order below its window of {step.window}, not {step.order}")
        if step.derivative > step.order:
            raise InputError(f"savgol needs an order of {step.derivative} or more for that derivative")
        return step

    def __call__(self, block: Block) -> Block:
        from scipy.signal import savgol_filter  # slow to import, and most fits never need it

        rows = dense(block).astype(np.float64, copy=False)
        return savgol_filter(rows, self.window, self.order, deriv=self.derivative, axis=1)

    def output_width(self, width: int) -> int:
        if width < self.window:
            raise InputError(f"savgol has a window of {self.window}, but there are only {width} features")
        return width

    def describe(self) -> str:
        return f"savgol:{self.window}:{self.order}:{self.derivative}"


MIN_WAVELENGTHS = 8
_WAVELENGTH = re.compile(r"[^\d]*?(\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)\s*(?:[^\d]*|\W*cm\W*1\W*)")


def wavelengths(names: tuple[str, ...] | None) -> np.ndarray | None:
    """Read an axis from names such as "1100", "1100.5 nm" or "X1100", if all are such and differ."""
    found = [_WAVELENGTH.fullmatch(name) for name in names or ()]
    values = [float(match[1].replace(",", ".")) for match in found if match]
    if len(set(values)) < max(len(found), MIN_WAVELENGTHS) or not np.isfinite(values).all():
        return None
    return np.array(values)
