import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from instruments import laboratory
from problems import as_zarr
from scipy import sparse
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from sft_dask import (
    DataWarning,
    InputError,
    SparseFeatureTransformer,
    TransferRegressor,
    TransferWarning,
    load,
    moments,
)
from sft_dask.settings import needs

LAB = laboratory(columns=[0, 1], shift=2.0)
ONE = laboratory(shift=2.0)
quietly = pytest.mark.filterwarnings("ignore::sft_dask.TransferWarning")


@pytest.fixture(scope="module")
def fitted():
    return LAB.fit(TransferRegressor())


@pytest.fixture(scope="module")
def pls():
    return PLSRegression(20, scale=False).fit(ONE.source, ONE.y)


def unrelated(seed=0, n=400, n_pairs=60, bend=lambda value: value):
    """Views of different widths and units that share only hidden factors."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(2 * n + n_pairs, 3))
    source, target = (
        (hidden @ rng.normal(size=(3, width)) + 0.2 * rng.normal(size=(len(hidden), width))) * units
        for width, units in ((7, 1.0), (12, np.logspace(-2, 2, 12)))
    )
    y = 100 + bend(hidden[:, 0]) + 0.2 * rng.normal(size=len(hidden))
    paired = source[2 * n :], target[2 * n :]
    return replace(
        ONE, source=source[:n], y=y[:n], target=target[n : 2 * n], truth=y[n : 2 * n], paired=paired
    )


def coverage(model, task, level=0.9):
    low, high = model.predict_interval(task.target, level)
    return np.mean((low <= task.truth) & (task.truth <= high))


def test_it_beats_no_transfer_and_an_offset_and_knows_by_how_much(fitted):
    old = PLSRegression(20, scale=False).fit(LAB.source, LAB.y)
    offset = LAB.error(old.predict(LAB.target + (LAB.paired[0] - LAB.paired[1]).mean()))
    error, verdict = LAB.error(fitted.predict(LAB.target)), fitted.verdict_
    assert (error < 0.7 * offset).all()
    np.testing.assert_allclose(verdict.error, error, rtol=0.6)
    assert (verdict.no_transfer_error > 2 * verdict.error).all()
    assert verdict.warnings == ()
    assert "No transfer" in str(verdict)


@quietly
@pytest.mark.parametrize(
    "change", [{"axis": np.linspace(1570, 1110, 77)}, {"gain": 40.0}, {"gain": -1.0, "baseline": 5.0}]
)
def test_other_axes_gains_and_baselines(change):
    task = laboratory(**change)
    model = task.fit(TransferRegressor())
    assert model.transformer_.prior_ == "wavelengths"
    assert task.error(model.predict(task.target)) < 0.3


@quietly
def test_intervals_hold_their_share_of_true_values():
    tasks = [*map(laboratory, range(4)), *(unrelated(seed, n_pairs=20) for seed in range(4))]
    models = [task.fit(TransferRegressor()) for task in tasks]
    assert 0.85 < np.mean(list(map(coverage, models, tasks))) < 0.97
    assert 0.4 < np.mean(list(map(coverage, models, tasks, [0.5] * 8))) < 0.65


def test_spaces_of_different_kinds_come_near_a_model_trained_on_the_target():
    task = unrelated()
    model = task.fit(TransferRegressor())
    oracle = LinearRegression().fit(task.target, task.truth).predict(task.target)
    assert task.error(model.predict(task.target)) < 1.15 * task.error(oracle)
    assert model.verdict_.no_transfer_error is None
    assert isinstance(model.verdict_.error, float)


def test_results_are_shaped_as_y_and_lazy_for_dask(fitted):
    rows = da.from_array(LAB.target.to_numpy(), chunks=(70, 50))
    low, high = fitted.predict_interval(rows)
    assert isinstance(low, da.Array)
    np.testing.assert_allclose((low + high).compute() / 2, fitted.predict(LAB.target))
    np.testing.assert_allclose(fitted.predict(sparse.csr_array(rows.compute())), fitted.predict(LAB.target))
    assert fitted.score(rows, LAB.truth) == pytest.approx(r2_score(LAB.truth, fitted.predict(LAB.target)))
    task = unrelated()
    assert task.fit(TransferRegressor(), task.y[:, None]).predict(task.target).shape == (400, 1)
    assert task.fit(TransferRegressor(), task.y.tolist()).predict(task.target).shape == (400,)


@pytest.mark.filterwarnings("ignore::sft_dask.DataWarning")
def test_rows_unlike_the_calibration_are_flagged(fitted):
    rows = LAB.target.to_numpy()
    foreign = rows[:20] + 3 * np.exp(-(((np.arange(rows.shape[1]) - 60) / 1.5) ** 2))
    extreme = rows[:20] + 10 * np.polyfit(LAB.truth[:, 0], rows, 1)[0]
    usual = ((LAB.y.min(axis=0) <= LAB.truth) & (LAB.y.max(axis=0) >= LAB.truth)).all(axis=1)
    assert fitted.outside_range(rows[usual]).mean() < 0.02
    for odd in foreign, extreme:
        assert fitted.outside_range(odd).all()
        assert fitted.familiarity(odd).max() < 0.5


def test_a_stored_model_answers_alike(fitted, tmp_path):
    fitted.save(tmp_path / "model.zarr")
    for copy in load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_array_equal(copy.predict_interval(LAB.target), fitted.predict_interval(LAB.target))
        np.testing.assert_array_equal(copy.familiarity(LAB.target), fitted.familiarity(LAB.target))
        assert str(copy.verdict_) == str(fitted.verdict_)


def test_streamed_statistics_on_workers_give_the_fit_in_memory(client, tmp_path, monkeypatch):
    monkeypatch.setattr(needs, "MIN_SAMPLE", 100)
    monkeypatch.setattr(needs.bounded_rows, "__defaults__", (100, 1))
    task = unrelated(n=3000, n_pairs=500)
    y = np.column_stack([task.y, -task.y])
    expected = task.fit(TransferRegressor(), y, X_target=moments(task.target)).predict(task.target)
    source, values = as_zarr(tmp_path / "x.zarr", task.source, 333), as_zarr(tmp_path / "y.zarr", y, 1000)
    model = TransferRegressor().fit(source, values, X_target=moments(task.target), paired=task.paired)
    np.testing.assert_allclose(model.predict(task.target), expected, atol=1e-6)
    oracle = LinearRegression().fit(task.target, task.truth).predict(task.target)
    assert task.error(expected[:, 0]) < 1.05 * task.error(oracle)


def test_a_checkpoint_gives_the_same_model(tmp_path):
    model = TransferRegressor(SparseFeatureTransformer(checkpoint=tmp_path / "progress"))
    first = ONE.fit(model).predict(ONE.target)
    np.testing.assert_allclose(ONE.fit(model).predict(ONE.target), first, atol=1e-4)
    with pytest.raises(InputError, match="labels"):
        ONE.fit(model, ONE.y + 1)


def test_a_source_model_needs_no_labelled_rows(pls, tmp_path):
    model = clone(TransferRegressor(source_model=pls)).fit(None, X_target=ONE.target, paired=ONE.paired)
    offset = pls.predict(ONE.target + (ONE.paired[0] - ONE.paired[1]).mean())
    assert ONE.error(model.predict(ONE.target)) < 0.7 * ONE.error(offset)
    model.save(tmp_path / "model.zarr")
    with pytest.warns(TransferWarning, match="source_error"):
        load(tmp_path / "model.zarr").predict_interval(ONE.target)
    model.set_params(source_error=0.12).fit(None, X_target=ONE.target, paired=ONE.paired)
    assert coverage(model, ONE) > 0.75


@pytest.mark.parametrize("regressor", [None, Ridge()])
def test_labelled_target_rows_correct_a_reference_that_has_drifted(regressor):
    task = unrelated()
    task = replace(task, truth=task.truth + 1)
    model = task.fit(
        TransferRegressor(regressor=regressor), labeled_target=(task.target[:30], task.truth[:30])
    )
    assert task.error(model.predict(task.target)) < 0.4
    assert model.verdict_.error == pytest.approx(task.error(model.predict(task.target)), rel=0.4)


def test_repeated_scans_of_labelled_target_rows_count_once():
    rng, places = np.random.default_rng(0), np.tile(np.arange(25), 3)
    scans = ONE.target.iloc[places] + 1e-4 * rng.normal(size=(75, ONE.target.shape[1]))
    once = ONE.fit(TransferRegressor(), labeled_target=(scans[:25], ONE.truth[:25])).verdict_
    thrice = ONE.fit(TransferRegressor(), labeled_target=(scans, ONE.truth[places])).verdict_
    assert thrice.n_labeled_target == 25
    assert thrice.error == pytest.approx(once.error)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y * 10, "contradict"),
        (lambda y: y / 100, "labelled target values of y .* units"),
        (lambda y: y + 273, r"lie \+273 from"),
    ],
)
def test_labelled_target_values_in_other_units_are_named(change, message):
    with pytest.warns(TransferWarning, match=message):
        ONE.fit(
            TransferRegressor(on_failed_check="warn"),
            labeled_target=(ONE.target[:12], change(ONE.truth[:12])),
        )


@pytest.mark.parametrize("steps", [(), (PCA(30),)])
def test_a_source_model_without_names_notices_reversed_wavelengths(steps):
    last = Ridge(1e-6) if steps else PLSRegression(20, scale=False)
    fitted = make_pipeline(*steps, last).fit(ONE.source.to_numpy(), ONE.y)
    model = TransferRegressor(source_model=fitted, source_error=0.1)
    assert not model.fit(None, X_target=ONE.target, paired=ONE.paired).verdict_.warnings
    with pytest.raises(InputError, match="from those that source_model was trained on"):
        model.fit(None, X_target=ONE.target, paired=(ONE.paired[0].iloc[:, ::-1], ONE.paired[1]))


def test_a_source_model_gets_its_wavelengths_however_they_are_spelt(pls):
    respelt = ONE.paired[0].iloc[:, ::-1].add_suffix(".0"), ONE.paired[1]
    model = TransferRegressor(source_model=pls).fit(None, X_target=ONE.target, paired=respelt)
    assert ONE.error(model.predict(ONE.target)) < 0.4


def test_a_given_regressor_follows_a_curve_and_is_stored_only_if_linear(tmp_path):
    task = unrelated(bend=np.square)
    curved = task.fit(TransferRegressor(regressor=KNeighborsRegressor()))
    assert curved.score(task.target, task.truth) > 0.7
    with pytest.raises(InputError, match="without pickle"):
        curved.save(tmp_path / "model.zarr")
    linear = ONE.fit(TransferRegressor(regressor=PLSRegression(20, scale=False)))
    linear.save(tmp_path / "model.zarr")
    assert ONE.error(load(tmp_path / "model.zarr").predict(ONE.target)) < 0.4


def test_preparation_keeps_the_wavelengths():
    steps = SparseFeatureTransformer(source_prepare="savgol:7:2:1", target_prepare="savgol:7:2:1")
    model = ONE.fit(TransferRegressor(steps))
    assert model.transformer_.prior_ == "wavelengths"
    assert ONE.error(model.predict(ONE.target)) < 0.3


@quietly
def test_derivatives_along_opposite_axes_are_named():
    steps = SparseFeatureTransformer(source_prepare="savgol:7:2:1", target_prepare="savgol:7:2:1")
    paired = ONE.paired[0], ONE.paired[1].iloc[:, ::-1]
    with pytest.warns(DataWarning, match="opposite directions"):
        ONE.fit(TransferRegressor(steps), X_target=ONE.target.iloc[:, ::-1], paired=paired)


def test_values_of_another_name_are_not_scored_in_silence():
    model = ONE.fit(TransferRegressor(), pd.Series(ONE.y, name="protein"))
    with pytest.raises(InputError, match="holds 'oil', but"):
        model.score(ONE.target, pd.Series(ONE.truth, name="oil"))


def test_a_transfer_that_is_not_needed_is_called_so():
    with pytest.warns(TransferWarning, match="no better than none"):
        ONE.fit(TransferRegressor(), X_target=ONE.source, paired=(ONE.paired[0], ONE.paired[0]))


def test_shuffled_values_and_pairs_and_one_wrong_pair_are_named():
    task = unrelated()
    with pytest.warns(TransferWarning, match="source's own calibration is no better than the mean"):
        task.fit(TransferRegressor(), task.y[::-1])
    with pytest.warns(TransferWarning) as caught:
        task.fit(TransferRegressor(), paired=(task.paired[0], task.paired[1][::-1]))
    assert any("predictions are no better than the mean" in str(each.message) for each in caught)
    mixed_up = task.paired[1].copy()
    values = LinearRegression().fit(task.source, task.y).predict(task.paired[0])
    mixed_up[values.argmin()] = task.target[task.truth.argmax()]
    with pytest.warns(TransferWarning, match=f"the one whose y is {int(values.min())}"):
        task.fit(TransferRegressor(), paired=(task.paired[0], mixed_up))


@pytest.mark.parametrize("task", [ONE, unrelated()], ids=["spectra", "unrelated"])
def test_a_constant_value_is_predicted_with_a_warning(task):
    with pytest.warns(TransferWarning, match="same in every labelled row"):
        model = task.fit(TransferRegressor(), np.full(len(task.y), 0.1))
    np.testing.assert_allclose(model.predict_interval(task.target), 0.1)


def test_a_mistyped_value_is_named():
    with pytest.warns(TransferWarning) as caught:
        ONE.fit(TransferRegressor(), np.where(np.arange(100) == 3, 512.0, ONE.y))
    assert any("One labelled value of y, 512," in str(each.message) for each in caught)


def test_rows_with_no_value_count_as_unlabelled():
    task = unrelated()
    with pytest.warns(DataWarning, match="no label for 100 of its 400 rows"):
        model = task.fit(TransferRegressor(), np.where(np.arange(400) < 100, np.nan, task.y))
    assert task.error(model.predict(task.target)) < 0.35


def with_value(value, dtype=float):
    y = pd.DataFrame(LAB.y, columns=["oil", "water"]).astype(dtype)
    y.loc[7, "water"] = value
    return y


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        ({}, {"y": with_value(1.0).assign(oil=np.nan)}, "values of oil for 0 sample"),
        ({}, {"y": with_value(np.inf)}, "row 7, column 'water' .* is infinite"),
        ({}, {"y": with_value("<0.1", object)["water"].astype(str)}, "'<0.1' in row 7 .* a limit"),
        ({}, {"y": LAB.y[1:]}, "100 rows, but y has 99"),
        ({}, {"paired": tuple(side[:3] for side in LAB.paired)}, "needs at least 4 pairs"),
        ({}, {"labeled_target": (LAB.target, LAB.truth[:, 0])}, "1 column.* but y has 2"),
        ({"regressor": LogisticRegression()}, {}, "must be None or a scikit-learn regressor"),
        ({"source_error": -1}, {}, "source_error must be a number of at least 0"),
        ({"source_error": [1, 2, 3]}, {}, "source_error has 3 numbers"),
    ],
)
def test_bad_input_is_named(model, given, message):
    with pytest.raises(InputError, match=message):
        LAB.fit(TransferRegressor(**model), **given)


def test_bad_models_and_coverages_are_named(fitted):
    with pytest.raises(InputError, match="Ridge is not fitted"):
        TransferRegressor(source_model=Ridge()).fit(None, paired=LAB.paired)
    with pytest.raises(InputError, match="between 0 and 1"):
        fitted.predict_interval(LAB.target, 90)
