import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import get_task_stream
from problems import digits_task, fit_map, standardised, stored, synthetic
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from sft_dask import SparseFeatureTransformer, moments


def fixed(**parameters):
    return SparseFeatureTransformer(**{"scaling": "standard", "gamma": 1.0} | parameters)


@pytest.mark.filterwarnings("ignore::sft_dask.errors.TransferWarning")
@parametrize_with_checks([SparseFeatureTransformer(), fixed(penalty="l12")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_numpy_dask_zarr_sparse_and_moments_give_one_map(tmp_path, client):
    task = synthetic()
    expected = fit_map(fixed(), task)
    paths = stored(task, tmp_path, 37)
    forms = [
        paths,
        {name: zarr.open_array(path, mode="r") for name, path in paths.items()},
        {name: da.from_array(values, chunks=(53, 5)[: values.ndim]) for name, values in task.items()},
        {name: sparse.csr_array(values) for name, values in task.items()},
        task | {name: moments(task[name]) for name in ("source", "target")},
        task
        | {"paired_source": paths["paired_source"], "paired_target": da.from_array(task["paired_target"])},
    ]
    for form in forms:
        np.testing.assert_allclose(fit_map(fixed(), form).mapping_, expected.mapping_, atol=1e-9)
    mapped = expected.transform(task["source"])
    for form, lazy in zip(forms[:4], (True, True, True, False), strict=True):
        result = expected.transform(form["source"])
        assert isinstance(result, da.Array) == lazy
        np.testing.assert_allclose(result, mapped, atol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("solver", "penalty"), [("auto", "l1"), ("auto", "l12"), ("paper", "l12")])
def test_column_blocks_on_workers_give_one_map(client, solver, penalty):
    task, settings = synthetic(), {"solver": solver, "penalty": penalty, "max_iter": 27, "tol": 1e-12}
    with get_task_stream() as stream:
        expected = fit_map(fixed(**settings), task)
    assert not stream.data, "a small problem stays in this process"
    for blocks in (1, 2, 5):
        with get_task_stream() as stream:
            fitted = fit_map(fixed(column_blocks=blocks, **settings), task)
        np.testing.assert_allclose(fitted.mapping_, expected.mapping_, atol=1e-8)
        proximal = [
            entry for entry in stream.data if entry["key"].startswith(("solving-propose", "solving-b-step"))
        ]
        assert len({entry["worker"] for entry in proximal}) == min(blocks, 2)


def test_blocks_agree_in_mixed_precision(digits, client):
    task = digits_task(digits, "fac", "pix")
    one, five = (fit_map(fixed(column_blocks=blocks), task) for blocks in ("auto", 5))
    assert five.objective_ == pytest.approx(one.objective_, rel=1e-6)
    np.testing.assert_allclose(five.mapping_, one.mapping_, atol=1e-4)


@pytest.mark.parametrize("scaling", ["standard", "global", "center"])
def test_scaling_equals_scaling_by_hand_and_output_is_in_target_units(scaling):
    task = synthetic()
    by_hand, units = dict(task), {}
    for side in ("source", "target"):
        variance = task[side].var(axis=0, ddof=1)
        units[side] = {"standard": variance, "global": variance.mean(), "center": 1}[scaling] ** 0.5
        for name in (side, f"paired_{side}"):
            by_hand[name] = (task[name] - task[side].mean(axis=0)) / units[side]
    fitted, plain = fit_map(fixed(scaling=scaling), task), fit_map(fixed(scaling="none"), by_hand)
    np.testing.assert_allclose(fitted.mapping_, plain.mapping_, atol=1e-7)
    expected = by_hand["source"] @ plain.mapping_ * units["target"] + task["target"].mean(axis=0)
    np.testing.assert_allclose(fitted.transform(task["source"]), expected, atol=1e-5)


def test_constant_columns_singular_covariances_and_few_pairs_are_ordinary():
    task = synthetic(n=20, source_width=40, target_width=30, n_pairs=8)
    for side in ("source", "target"):
        for name in (side, f"paired_{side}"):
            task[name][:, 0], task[name][:, 1] = 0.1, task[name][:, 2]
    fitted = fit_map(fixed(), task)
    assert fitted.converged_
    assert not fitted.mapping_[0].any()
    np.testing.assert_allclose(fitted.transform(task["source"])[:, 0], 0.1)


def test_score_is_pooled_r2_and_grid_search_takes_moments():
    task = standardised(synthetic())
    Ps, Pt = task["paired_source"], task["paired_target"]
    search = GridSearchCV(fixed(), {"gamma": [1.0, 1e6]}, cv=3)
    best = search.fit(
        Ps, Pt, X_source=moments(task["source"]), X_target=moments(task["target"])
    ).best_estimator_
    assert best.gamma == 1
    expected = 1 - ((best.transform(Ps) - Pt) ** 2).sum() / ((Pt - Pt.mean(axis=0)) ** 2).sum()
    assert best.score(Ps, Pt) == pytest.approx(expected)
