"""The steps that spectra need. Each treats a row as a curve, and gives dense rows."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from sft_dask.errors import InputError
from sft_dask.numerics.row_blocks import Block, dense
from sft_dask.preprocessing.steps import Step

FLAT = 1e-12
"""A row whose spread is under this share of its mean varies by rounding alone."""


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

    name = "savgol"
    window: int = 11
    order: int = 2
    derivative: int = 0

    @classmethod
    def parse(cls, settings: str) -> Savgol:
        """Read WINDOW, WINDOW:ORDER or WINDOW:ORDER:DERIVATIVE."""
        numbers = [part.strip() for part in settings.split(":")]
        if len(numbers) > 3 or not all(number.isdecimal() for number in numbers):
            raise InputError("savgol takes a window, an order and a derivative, as in savgol:11:2:1")
        step = cls(*map(int, numbers))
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
