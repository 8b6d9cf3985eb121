"""The scores of a kernel head as two matrix products, in either precision and on any device."""

import numpy as np

from sft_dask.numerics.devices import beside, into, namespace, to_device, to_numpy
from sft_dask.stats.scaling import Scale

MIN_EXPONENT = {np.float32: -40.0, np.float64: -300.0}
"""Subnormal numbers are slow."""


class KernelScores:
    """With a row's squared length and a 1 appended, one product gives its exponents and linear scores."""

    def __init__(
        self,
        scale: Scale,
        linear: tuple[np.ndarray, np.ndarray],
        landmarks: np.ndarray,
        landmark_weights: np.ndarray,
        rate: float,
        dtype: type[np.floating],
        device: str,
    ) -> None:
        (weights, bias), (count, width) = linear, landmarks.shape
        factors = np.zeros((width + 2, count + len(bias)), dtype)
        factors[:width, :count], factors[:width, count:] = 2 * rate * landmarks.T, weights
        factors[width, :count] = -rate
        factors[-1] = np.concatenate([-rate * np.einsum("ij,ij->i", landmarks, landmarks), bias])
        self.size = np.abs(factors[:, count:]).sum(axis=0).max() + np.abs(landmark_weights).sum(axis=0).max()
        """A bound on the terms of a score, for a row of ordinary length."""
        self._scale, self._dtype, self._device = scale, dtype, device
        self._factors = to_device(factors, device)
        self._landmark_weights = to_device(landmark_weights.astype(dtype), device)
        self._least = beside(MIN_EXPONENT[dtype], self._factors)
        with np.errstate(over="ignore", invalid="ignore"):
            # The offset comes off float32 rows in two parts, so that a large one costs no digits.
            self._offset, self._divisor = scale.offset.astype(dtype), scale.divisor.astype(dtype)
            self._remainder = ((scale.offset - self._offset) / scale.divisor).astype(dtype)

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores of unscaled rows, and each scaled row's squared length."""
        extended = np.empty((len(rows), rows.shape[1] + 2), self._dtype)
        scaled = extended[:, :-2]
        if rows.dtype == self._dtype == np.float32:
            np.subtract(rows, self._offset, out=scaled)
            scaled /= self._divisor
            scaled -= self._remainder
        else:
            np.divide(rows - self._scale.offset, self._scale.divisor, out=scaled, casting="same_kind")
        extended[:, -2], extended[:, -1] = np.vecdot(scaled, scaled), 1
        products = to_device(extended, self._device) @ self._factors
        xp, count = namespace(products), self._landmark_weights.shape[0]
        kernel = xp.maximum(products[:, :count], self._least)
        scores = into(kernel, xp.exp, kernel) @ self._landmark_weights + products[:, count:]
        return to_numpy(scores), extended[:, -2]
