import numpy as np
import pytest
from instruments import AXIS, laboratory

from sft_dask.mapping.prior import find_prior
from sft_dask.preprocessing.spectra import wavelengths


def found(source, target, named=True):
    names = (tuple(side.columns) if named else None for side in (source, target))
    return find_prior(source.to_numpy(), target.to_numpy(), *names)


@pytest.mark.parametrize(
    "spelling", ["{}", "{}.0", "{},0 nm", "X{}", "nm_{}", "{} cm-1", "{} (cm^-1)", "{}e0"]
)
def test_wavelengths_are_read_as_instruments_spell_them(spelling):
    names = tuple(spelling.format(place) for place in range(900, 910))
    np.testing.assert_array_equal(wavelengths(names), range(900, 910))


@pytest.mark.parametrize("last", ["weight", "900", "2024-01-05"])
def test_one_name_that_is_no_wavelength_leaves_no_axis(last):
    assert wavelengths((*map(str, range(900, 910)), last)) is None


@pytest.mark.parametrize("unit", [lambda nm: nm, lambda nm: nm / 1000, lambda nm: 1e7 / nm])
def test_axes_are_interpolated_in_any_unit_and_order(unit):
    axis = np.linspace(1540, 1150, 70)
    source, target = laboratory(axis=axis).paired
    prior = found(source, target.set_axis([f"{unit(place):.8g}" for place in axis], axis=1))
    assert prior.kind == "wavelengths"
    np.testing.assert_allclose(AXIS @ prior.forward(), axis, rtol=1e-6)
    np.testing.assert_allclose((axis @ prior.backward())[20:100], AXIS[20:100], rtol=1e-6)
    assert not prior.source_shared()[:8].any()


@pytest.mark.parametrize("gain", [1.0, 0.01, -3.0])
def test_the_gain_is_found_without_names(gain):
    source, target = laboratory(gain=1.0).paired
    prior = found(source, gain * target, named=False)
    assert prior.kind == "positions"
    np.testing.assert_allclose(prior.gain, gain, rtol=0.2)


@pytest.mark.parametrize("n_pairs", [6, 15, 60])
@pytest.mark.parametrize("seed", range(4))
def test_equal_widths_and_names_are_not_equal_features(seed, n_pairs):
    source, target = laboratory(seed, n_pairs=n_pairs).paired
    rng, width = np.random.default_rng(seed), target.shape[1]
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    for others in np.eye(width)[rng.permutation(width)], np.eye(width)[::-1], rotation:
        assert found(source, (target @ others).set_axis(target.columns, axis=1)) is None


def test_named_features_correspond_in_any_order_with_their_own_units():
    rows = np.random.default_rng(0).normal(size=(12, 4))
    target = np.column_stack([1000 * rows[:, 2], rows[:, 0], rows.sum(axis=1), 0.01 * rows[:, 1]])
    prior = find_prior(rows, target, ("a", "b", "c", "d"), ("c", "a", "new", "b"))
    np.testing.assert_allclose(rows @ prior.forward() * prior.gain, target * [1, 1, 0, 1])
    assert prior.source_shared().tolist() == [True, True, True, False]
