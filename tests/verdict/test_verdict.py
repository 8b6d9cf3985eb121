import numpy as np
import pytest
from problems import digits_task, fit_classifier, fit_map, synthetic
from scipy.stats import binomtest
from sklearn.linear_model import Ridge

from sft_dask import InputError, SparseFeatureTransformer, TransferClassifier, TransferWarning, load
from sft_dask.mapping.validation import MapScore, alignment, cosines, score_map
from sft_dask.numerics.linalg import ridge_map
from sft_dask.verdict.transfer import measure_agreement


@pytest.mark.parametrize("settings", [{}, {"refine": False}, {"classifier": "logistic"}])
def test_the_verdict_foretells_accuracy_and_r2_on_new_rows(digits, settings):
    task = digits_task(digits, "pix", "kar")
    model = fit_classifier(TransferClassifier(**settings), task)
    verdict, truth = model.verdict_, model.score(task["target"], task["truth"])
    assert verdict.agreement.low - 0.05 < truth < verdict.agreement.high + 0.03
    assert verdict.sparse.r2 == pytest.approx(model.transformer_.score(digits["pix"], digits["kar"]), abs=0.1)
    assert verdict.sparse.retrieval > 10 * verdict.retrieval_chance
    assert verdict.warnings == ()


@pytest.mark.parametrize(("n_pairs", "width"), [(30, 9), (200, 40), (2500, 5)])
def test_shuffled_pairs_draw_a_warning_that_names_them(n_pairs, width):
    for seed in range(4):
        task = synthetic(seed, n_pairs=n_pairs, target_width=width)
        task["paired_target"] = np.roll(task["paired_target"], 1, axis=0)
        with pytest.warns(TransferWarning, match="no better than shuffled.*paired_source.*paired_target"):
            fit_map(SparseFeatureTransformer(on_failed_check="warn"), task)
        if n_pairs >= 100:
            with pytest.raises(InputError, match="no better than shuffled"):
                fit_map(SparseFeatureTransformer(), task)


@pytest.mark.parametrize("target", ["apart", "with the pairs", "absent"])
@pytest.mark.parametrize("refine", ["auto", False])
def test_agreement_on_shuffled_pairs_is_near_chance_however_flexible_the_fit(target, refine):
    rng = np.random.default_rng(0)
    task = synthetic(n=150, source_width=100, target_width=100, n_pairs=120)
    task["paired_target"] = rng.permutation(task["paired_target"])
    rows = {"apart": task["target"], "with the pairs": np.vstack([task["target"], task["paired_target"]])}
    with pytest.warns(TransferWarning, match="shuffled"):
        model = fit_classifier(
            TransferClassifier(refine=refine, on_failed_check="warn"), task | {"target": rows.get(target)}
        )
    assert model.verdict_.agreement.rate < 0.5


@pytest.mark.parametrize("n_pairs", [2, 5, 19])
def test_few_pairs_fit_with_a_warning(n_pairs):
    task = synthetic(n=100, n_pairs=n_pairs)
    with pytest.warns(TransferWarning, match=f"Too few pairs.*have {n_pairs} rows"):
        model = fit_classifier(TransferClassifier(), task)
    assert np.isfinite(model.predict_proba(task["target"])).all()
    assert "Too few pairs" in str(model.verdict_)


def test_labels_out_of_order_are_blamed_on_the_labels():
    task = synthetic(n=200)
    task["labels"] = task["labels"][::-1]
    with pytest.warns(TransferWarning, match="no better than guessing") as caught:
        fit_classifier(TransferClassifier(on_failed_check="warn"), task)
    assert len(caught) == 1
    with pytest.raises(InputError, match="no better than guessing"):
        fit_classifier(TransferClassifier(), task)


def test_a_map_that_the_users_settings_ruin_is_not_blamed_on_the_pairs():
    with pytest.warns(TransferWarning, match="by chance") as caught:
        model = fit_classifier(
            TransferClassifier(SparseFeatureTransformer(gamma=1e6), refine=False), synthetic(n=200)
        )
    assert len(caught) == 1
    assert model.verdict_.sparse.retrieval == pytest.approx(model.verdict_.retrieval_chance)
    assert model.verdict_.agreement.ridge > 0.9


def test_verdicts_are_stored(tmp_path):
    model = fit_classifier(TransferClassifier(), synthetic(n=100))
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert (loaded.verdict_, loaded.transformer_.verdict_) == (model.verdict_, model.transformer_.verdict_)
    assert f"{model.verdict_.agreement.rate:.0%}" in dict(loaded.verdict_.lines())["Agreement"]


@pytest.mark.parametrize("agreed", [0, 13, 40])
def test_the_interval_is_wilsons(agreed):
    expected, found = np.zeros(40, int), (np.arange(40) >= agreed).astype(int)
    agreement = measure_agreement(expected, found, 1.0, found, found)
    interval = binomtest(agreed, 40).proportion_ci(method="wilson")
    assert (agreement.low, agreement.high) == pytest.approx(tuple(interval), abs=1e-4)


def test_alignment_is_the_score_of_a_permutation_test():
    rng = np.random.default_rng(0)
    actual = rng.standard_normal((30, 4))
    predicted, rows = actual + rng.standard_normal((30, 4)), np.arange(30)
    similarity = cosines(predicted, actual)
    null = np.array([similarity[rows, rng.permutation(30)].sum() for _ in range(5000)])
    expected = (similarity.trace() - null.mean()) / null.std()
    assert alignment(predicted, actual, [rows]) == pytest.approx(expected, rel=0.04)
    assert score_map(actual, actual, [rows]) == MapScore(1.0, 1.0)


def test_very_many_classes_have_a_verdict_and_calibrated_probabilities():
    task = synthetic(n=4000, n_pairs=1300, n_classes=600)
    model = fit_classifier(TransferClassifier(), task)
    truth, accuracy = model.score(task["target"], task["truth"]), model.verdict_.accuracy
    assert accuracy.low - 0.05 < truth < accuracy.high + 0.05
    assert model.predict_proba(task["target"]).max(axis=1).mean() == pytest.approx(truth, abs=0.1)
    assert truth > 0.3


@pytest.mark.parametrize("seed", range(4))
def test_twenty_pairs_that_map_almost_exactly_are_not_called_shuffled(seed):
    rng = np.random.default_rng(seed)
    source = rng.standard_normal((20, 3))
    target = source @ rng.standard_normal(3) + 0.05 * rng.standard_normal(20)
    assert SparseFeatureTransformer().fit(source, target).verdict_.warnings == ()


@pytest.mark.parametrize("n_pairs", [8, 100])
def test_the_ridge_baseline_is_scikit_learns_with_few_pairs_or_many(n_pairs):
    rng = np.random.default_rng(0)
    source, target = rng.standard_normal((n_pairs, 50)), rng.standard_normal((n_pairs, 7))
    found = ridge_map(source.T @ source, source.T @ target, 0.05, n_pairs)
    np.testing.assert_allclose(found, Ridge(0.05, fit_intercept=False).fit(source, target).coef_.T, atol=1e-8)
