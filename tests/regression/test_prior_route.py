import numpy as np
import pytest

from sft_dask.regression.prior_route import Alignment
from sft_dask.regression.ridge_calibration import calibrate, derivatives
from sft_dask.stats.values import Measured

AXIS = np.arange(200.0)
RNG = np.random.default_rng(0)
AMOUNTS, PEAKS = RNG.normal(size=(240, 8)), np.linspace(30, 170, 8)[:, None]


def spectra(shift=0.0):
    return AMOUNTS @ np.exp(-(((AXIS + shift - PEAKS) / 12) ** 2))


def baselines(seed):
    return np.random.default_rng(seed).normal(size=(240, 2)) @ np.stack([AXIS**0, AXIS / 200])


@pytest.mark.parametrize("order", [np.arange(200), RNG.permutation(200)], ids=["sorted", "shuffled"])
def test_the_pairs_give_the_gain_and_the_shift_whatever_their_baselines(order):
    source, target = (rows[:15, order] for rows in (spectra(), spectra(-0.6) / 1.1 + baselines(1)))
    found = Alignment("gain and shift", source, target, 15, derivatives(AXIS[order]))
    assert (found.gain, found.shift) == pytest.approx((1.1, 0.6), rel=0.05)


@pytest.mark.parametrize("kind", ["gain and shift", "own gains"])
@pytest.mark.parametrize("count", [0, 1])
def test_a_fold_with_too_few_pairs_keeps_the_weights(kind, count):
    weights, unit = RNG.normal(size=200), np.eye(200)
    found = Alignment(kind, spectra()[:count], 2 * spectra()[:count], count, derivatives(AXIS))
    np.testing.assert_allclose(found.refitted(unit, weights, weights, unit), weights)


def test_derivatives_see_past_baselines_that_few_rows_cannot_teach():
    rng = np.random.default_rng(2)
    waves = np.cos(np.pi * np.arange(12)[:, None] * AXIS / 800) * 10
    rows = spectra() + rng.normal(size=(240, 12)) @ waves + rng.normal(0, 1e-3, (240, 200))
    measured = Measured.of(rows[:14], AMOUNTS[:14, [3]])
    fits = [calibrate(measured, axis)[0][0] for axis in (None, AXIS)]
    plain, derived = (np.std(rows[14:] @ fit.weights - AMOUNTS[14:, 3]) for fit in fits)
    assert derived < 0.8 * plain
