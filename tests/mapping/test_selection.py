import numpy as np
import pytest
from problems import fit_map, synthetic

from sft_dask import SparseFeatureTransformer


def linear_pairs(density, noise, n=60, seed=0):
    rng = np.random.default_rng(seed)
    mapping = rng.standard_normal((80, 30)) * (rng.random((80, 30)) < density)
    source = rng.standard_normal((n + 500, 80))
    target = source @ mapping + noise * rng.standard_normal((len(source), 30))
    return source[:n], target[:n], source[n:], target[n:]


@pytest.mark.parametrize("penalty", ["l1", "l12"])
def test_a_sparse_relation_gets_a_sparse_map_that_beats_ridge(penalty):
    *pairs, source, target = linear_pairs(0.04, 0.1)
    fitted = SparseFeatureTransformer(penalty).fit(*pairs, X_source=source, X_target=target)
    assert np.mean(fitted.mapping_ == 0) > 0.7
    assert fitted.score(source, target) > 0.85
    assert fitted.verdict_.sparse.r2 > fitted.verdict_.ridge.r2 + 0.2


def test_an_exact_dense_relation_is_barely_penalised():
    *pairs, source, target = linear_pairs(1, 0, n=300)
    fitted = SparseFeatureTransformer().fit(*pairs, X_source=source, X_target=target)
    assert fitted.score(source, target) > 0.99


def test_scaling_is_standard_for_mixed_units_and_global_where_small_features_are_noise():
    task, rng = synthetic(), np.random.default_rng(0)
    mixed = {name: rows * np.logspace(-4, 4, rows.shape[1]) for name, rows in task.items() if rows.ndim == 2}
    assert fit_map(SparseFeatureTransformer(), mixed).scaling_ == "standard"
    padded = {
        name: np.hstack([task[name], 1e-3 * rng.standard_normal((len(task[name]), 60))]) for name in mixed
    }
    assert fit_map(SparseFeatureTransformer(), padded).scaling_ == "global"


@pytest.mark.parametrize(
    "explicit", [{"gamma": 0.7}, {"scaling": "center"}, {"ridge": 3.0}, {"covariance_weight": 0.2}]
)
def test_explicit_values_are_kept_while_the_others_are_chosen(explicit):
    fitted = fit_map(SparseFeatureTransformer(**{"covariance_weight": "auto"} | explicit), synthetic())
    assert {name: getattr(fitted, f"{name}_") for name in explicit} == explicit
    assert fitted.verdict_.n_held_out == 60
    if "gamma" in explicit:
        assert fitted.ridge_ == 0


def test_the_chosen_values_reproduce_the_fit_and_then_nothing_is_held_out():
    chosen = fit_map(SparseFeatureTransformer(), synthetic())
    values = {name: getattr(chosen, f"{name}_") for name in ("gamma", "ridge", "scaling")}
    again = fit_map(SparseFeatureTransformer(**values), synthetic())
    np.testing.assert_array_equal(again.mapping_, chosen.mapping_)
    assert again.verdict_ is None


def test_the_covariance_term_is_turned_down_when_the_domains_disagree_with_the_pairs():
    *pairs, source, target = linear_pairs(1, 0.5, n=90)
    unrelated = target[:, :1] * np.random.default_rng(0).standard_normal(30) + 0.1 * target
    fitted = SparseFeatureTransformer(covariance_weight="auto", scaling="global")
    fitted.set_params(on_failed_check="warn")
    assert fitted.fit(*pairs, X_source=source, X_target=unrelated).covariance_weight_ < 1
