import numpy as np
import pytest
from scipy import signal, sparse
from sklearn.preprocessing import scale

from sft_dask import InputError
from sft_dask.io.inputs import open_rows
from sft_dask.preprocessing.preparation import Preparation
from sft_dask.preprocessing.spec import parse_steps


def prepared(steps, values):
    rows = open_rows(values, "X")
    preparation = Preparation.from_state(*Preparation.fit_with_pairs(steps, [rows])[0].state())
    return preparation.apply(rows).read(0, rows.n_rows)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_snv_removes_each_rows_offset_and_gain(form):
    rows = np.random.default_rng(0).normal(size=(6, 30))
    np.testing.assert_allclose(
        prepared("snv", form(3 + np.arange(1, 7)[:, None] * rows)), scale(rows, axis=1)
    )


def test_snv_gives_zeros_for_a_flat_row():
    assert not prepared("snv", np.array([[0.1] * 7, [0.0] * 7])).any()


@pytest.mark.parametrize("step", ["savgol:7", "savgol:5:2:1", "savgol:9:3:2"])
def test_savgol_is_exact_on_a_parabola_up_to_its_ends(step):
    parabola, places = np.polynomial.Polynomial([1, -2, 0.5]), np.arange(20.0)
    expected = parabola.deriv(parse_steps(step)[0].derivative)(places)
    np.testing.assert_allclose(prepared(step, parabola(places)[None])[0], expected, atol=1e-9)


def test_absorbance_is_the_log_of_one_over_reflectance():
    np.testing.assert_allclose(prepared("absorbance", np.array([[1, 0.1, 0.001]])), [[0, 1, 3]], atol=1e-12)
    with pytest.raises(InputError, match=r"above 0, but column 1 .* has 0"):
        prepared("absorbance", sparse.csr_array([[1.0, 0.0]]))


def test_msc_removes_the_line_of_each_row_on_the_mean():
    rng = np.random.default_rng(0)
    rows = rng.uniform(1, 2, (8, 1)) * np.sin(np.arange(40) / 5) + rng.normal(3, 0.1, (8, 40))
    rows[0] = 2
    gains, offsets = np.polyfit(rows.mean(axis=0), rows[1:].T, 1)
    result = prepared("msc", rows)
    np.testing.assert_allclose(result[1:], (rows[1:] - offsets[:, None]) / gains[:, None])
    np.testing.assert_allclose(result[0], rows.mean())


def test_detrend_matches_scipy_and_removes_polynomials_of_its_order():
    rows = np.random.default_rng(0).normal(size=(4, 50))
    np.testing.assert_allclose(prepared("detrend", rows), signal.detrend(rows), atol=1e-12)
    np.testing.assert_allclose(prepared("detrend:2", rows + np.arange(50) ** 2), prepared("detrend:2", rows))


def test_savgol_smooths_noise():
    noise = np.random.default_rng(0).normal(size=(20, 200))
    assert prepared("savgol:15", noise).std() < 0.5


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("savgol", "takes a window"),
        ("savgol:5:2:1:0", "Write savgol:WINDOW:ORDER:DERIVATIVE"),
        ("detrend:19", "would leave nothing"),
        ("msc", "5 rows or more"),
        ("savgol:10", "odd window"),
        ("savgol:5:5", "order below its window"),
        ("savgol:5:1:2", "order of 2 or more"),
        ("savgol:21", "only 20 features"),
    ],
)
def test_bad_settings_are_named(step, message):
    with pytest.raises(InputError, match=message):
        prepared(step, np.ones((3, 20)))
