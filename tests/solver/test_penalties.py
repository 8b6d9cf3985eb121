import numpy as np
import pytest
from algorithm_one import prox
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from sft_dask.numerics.linalg import Gram, Inverse, thin_factor
from sft_dask.solver.penalties import clip, make_penalty


def proximal_step(penalty, point, steps):
    """Minimise sum((Z - point)^2 / (2 steps)) + gamma R(Z), with the level and the clip that solvers use."""
    steps = np.ones(len(point)) * steps
    pull = point / steps[:, None]
    return (pull - clip(pull, penalty.level(pull, steps, 0.0, None))) * steps[:, None]


def test_l12_step_reaches_the_minimum_that_the_printed_formula_misses():
    column = np.array([[3.0], [2.0], [0.5]])
    penalty = make_penalty("l12", 0.5)
    result = proximal_step(penalty, column, 1.0)
    assert ((result - column) ** 2).sum() / 2 + penalty.value(result) == pytest.approx(3.25)
    assert result[2, 0] == 0


@given(st.integers(0, 10**6), st.sampled_from(["l1", "l12"]), st.floats(1e-4, 100), st.integers(1, 40))
def test_prox_equals_the_sorted_formula(seed, name, gamma, height):
    point = np.random.default_rng(seed).standard_normal((height, 7)).round(1)  # with ties and zeros
    np.testing.assert_allclose(
        proximal_step(make_penalty(name, gamma), point, 0.5), prox(point, gamma / 2, name), atol=1e-12
    )


@pytest.mark.parametrize("name", ["l1", "l12"])
def test_prox_with_a_step_for_each_row_equals_a_numerical_minimiser(name):
    rng = np.random.default_rng(1)
    point, steps, penalty = rng.standard_normal(8), rng.uniform(0.1, 3, 8), make_penalty(name, 0.4)

    def cost(sizes):
        return ((sizes - np.abs(point)) ** 2 / steps).sum() / 2 + penalty.value(sizes[:, None])

    best = minimize(cost, np.abs(point), bounds=[(0, None)] * 8, tol=1e-14).x * np.sign(point)
    np.testing.assert_allclose(proximal_step(penalty, point[:, None], steps).ravel(), best, atol=1e-5)


@given(st.integers(0, 10**6), st.floats(0, 50))
def test_l12_level_does_not_depend_on_its_guess(seed, guess):
    point, steps = np.random.default_rng(seed).standard_normal((30, 5)), np.ones(30)
    penalty = make_penalty("l12", 0.3)
    np.testing.assert_allclose(
        penalty.level(point, steps, guess, None), penalty.level(point, steps, 0.0, None)
    )


@pytest.mark.parametrize("rank", [5, 100, 200])
def test_inverse_is_right_in_both_forms(rank):
    rng = np.random.default_rng(rank)
    factor, shift, right = (
        rng.standard_normal((150, rank)),
        rng.uniform(1, 2, 150),
        rng.standard_normal((150, 4)),
    )
    expected = np.linalg.solve(factor @ factor.T + np.diag(shift), right)
    for gram in (Gram(factor, thin=True), Gram(factor @ factor.T)):
        np.testing.assert_allclose(Inverse.of(gram, shift).times(right), expected, atol=1e-10)


def test_thin_factor_is_exact_in_mixed_units_or_declines():
    factor = np.random.default_rng(0).standard_normal((40, 6)) * np.logspace(-8, 8, 40)[:, None]
    matrix = factor @ factor.T
    found = thin_factor(matrix, 10)
    np.testing.assert_allclose(found @ found.T, matrix, rtol=1e-7)
    assert found.shape == (40, 6)
    assert thin_factor(matrix, 5) is None
