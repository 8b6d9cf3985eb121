import algorithm_one as oracle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import digits_task, fit_map, matrices, standardised, synthetic
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from sft_dask import SparseFeatureTransformer
from sft_dask.solver.columns import has_thin_curvature


def exact(**parameters):
    return SparseFeatureTransformer(**{"scaling": "none", "gamma": 1.0} | parameters)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("source", "target"), [("fou", "kar"), ("kar", "fou")])
@pytest.mark.parametrize("penalty", ["l1", "l12"])
def test_both_solvers_reach_algorithm_one_on_the_digits(digits, source, target, penalty):
    task = standardised(digits_task(digits, source, target))
    problem = (*matrices(task), penalty, 1.0)
    reference = oracle.algorithm_one(*problem)
    fast = fit_map(exact(penalty=penalty), task)
    paper = fit_map(exact(penalty=penalty, solver="paper", max_iter=100), task)
    for fitted in (fast, paper):
        assert fitted.objective_ == pytest.approx(oracle.objective(fitted.mapping_, *problem), rel=1e-9)
        assert fitted.objective_ == pytest.approx(oracle.objective(reference, *problem), rel=0.01)
        assert (fitted.mapping_ == 0).mean() > 0.05
    np.testing.assert_allclose(paper.mapping_, reference, atol=1e-7)
    assert fast.converged_
    assert oracle.residual(fast.mapping_, *problem) <= 1e-3


@pytest.mark.parametrize(("penalty", "gamma"), [("l1", 0.1), ("l12", 1.0)])
def test_mixed_precision_reports_exact_figures_and_reaches_a_tight_tol(digits, penalty, gamma):
    task = standardised(digits_task(digits, "fac", "pix"))
    problem = (*matrices(task), penalty, gamma)
    for tol in (1e-3, 1e-5):
        fitted = fit_map(exact(penalty=penalty, gamma=gamma, tol=tol), task)
        assert fitted.residual_ == pytest.approx(oracle.residual(fitted.mapping_, *problem), rel=1e-6)
        assert fitted.objective_ == pytest.approx(oracle.objective(fitted.mapping_, *problem), rel=1e-9)
        assert fitted.residual_ <= tol
        assert fitted.mapping_.dtype == np.float64


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    seed=st.integers(0, 10**6),
    widths=st.tuples(st.integers(2, 60), st.integers(2, 60)),
    rows=st.sampled_from([6, 200]),
    n_pairs=st.sampled_from([3, 80]),
    penalty=st.sampled_from(["l1", "l12", None]),
    weights=st.tuples(st.sampled_from([0.3, 2.0]), st.sampled_from([0.0, 0.5, 3.0])),
    unit=st.sampled_from([1e-3, 1.0, 1e3]),
    blocks=st.integers(1, 4),
)
def test_every_shape_descends_and_reports_the_truth(
    seed, widths, rows, n_pairs, penalty, weights, unit, blocks
):
    """Shapes cover the thin, dense, expanded and Woodbury forms of each kernel."""
    task = synthetic(seed, rows, *widths, n_pairs)
    for name in ("target", "paired_target"):
        task[name] = task[name] * unit
    settings = {"penalty": penalty, "alpha": weights[0], "covariance_weight": weights[1], "max_iter": 30}
    fitted = fit_map(exact(column_blocks=blocks, **settings), task)
    problem = (*matrices(task), penalty, 1.0, *weights)
    noise = 1e-11 * oracle.objective(0 * fitted.mapping_, *problem)
    assert fitted.objective_ == pytest.approx(
        oracle.objective(fitted.mapping_, *problem), rel=1e-8, abs=noise
    )
    residual = oracle.residual(fitted.mapping_, *problem)
    assert fitted.residual_ == pytest.approx(residual, rel=1e-4, abs=1e-7)
    assert fitted.converged_ == (residual <= 1e-3)
    assert (np.diff([record["objective"] for record in fitted.history_]) <= noise).all()


def test_without_the_covariance_term_it_is_the_lasso():
    task = standardised(synthetic())
    fitted = fit_map(exact(covariance_weight=0, gamma=3.0, tol=1e-9), task)
    lasso = Lasso(alpha=3.0 / 60, fit_intercept=False, tol=1e-13, max_iter=100_000)
    expected = lasso.fit(task["paired_source"], task["paired_target"]).coef_.T
    np.testing.assert_allclose(fitted.mapping_, expected, atol=1e-6)
    np.testing.assert_array_equal(fitted.mapping_ == 0, expected == 0)


def test_with_only_a_ridge_term_it_is_ridge_regression():
    task = synthetic()
    Ps, Pt = task["paired_source"], task["paired_target"]
    fitted = fit_map(exact(penalty=None, covariance_weight=0, ridge=7.0, tol=1e-10), task)
    np.testing.assert_allclose(
        fitted.mapping_, np.linalg.solve(Ps.T @ Ps + 7 * np.eye(12), Ps.T @ Pt), atol=1e-8
    )


def test_without_pairs_the_start_is_seeded_and_covariances_are_matched():
    task = standardised(synthetic())
    Cs, Ct, *_ = matrices(task)
    first = fit_map(exact(alpha=0, gamma=1e-3), task).mapping_
    assert np.linalg.norm(first.T @ Cs @ first - Ct) < 0.05 * np.linalg.norm(Ct)
    shuffled = task | {"paired_target": task["paired_target"][::-1]}
    np.testing.assert_array_equal(fit_map(exact(alpha=0, gamma=1e-3), shuffled).mapping_, first)
    assert not np.allclose(fit_map(exact(alpha=0, gamma=1e-3, random_state=1), task).mapping_, first)


@pytest.mark.parametrize("rho", [1e-3, 1.0, 1e3])
def test_a_bad_rho_never_diverges(digits, rho):
    task = standardised(digits_task(digits, "fou", "fac"))
    with pytest.warns(ConvergenceWarning, match="max_iter=40"):
        fitted = fit_map(exact(gamma=0.1, rho=rho, max_iter=40, tol=1e-9), task)
    assert not fitted.converged_
    assert fitted.n_iter_ == len(fitted.history_) == 40
    objectives = [record["objective"] for record in fitted.history_]
    assert (np.diff(objectives) < 1e-5 * fitted.objective_).all()
    assert objectives[-1] < objectives[0]


def test_a_huge_gamma_gives_the_zero_map():
    fitted = fit_map(exact(gamma=1e9), standardised(synthetic()))
    assert fitted.converged_
    assert not fitted.mapping_.any()


def test_values_that_overflow_are_refused():
    task = {name: values * 1e100 for name, values in synthetic().items()}
    for solver in ("auto", "paper"):
        with pytest.raises(ValueError, match="scaling='standard'"):
            fit_map(exact(solver=solver), task)


@pytest.mark.parametrize("scaling", ["standard", "global"])
def test_a_wide_source_converges_to_the_same_objective_with_a_thin_curvature(monkeypatch, scaling):
    task = synthetic(source_width=400, target_width=20, n_pairs=40)
    for name in ("source", "paired_source"):
        task[name] = task[name] * np.logspace(-1, 1, 400)
    assert has_thin_curvature(400, 20, 40)
    thin = fit_map(exact(scaling=scaling, tol=1e-5), task)
    monkeypatch.setattr("sft_dask.solver.columns.has_thin_curvature", lambda *_: False)
    dense = fit_map(exact(scaling=scaling, tol=1e-5), task)
    assert thin.converged_
    assert thin.objective_ == pytest.approx(dense.objective_, rel=1e-3)
