"""Replicate scans, gaps in the reference values, and the figures that a chemometrician reads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from instruments import laboratory
from scipy.stats import linregress
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from sft_dask import (
    DataWarning,
    InputError,
    SparseFeatureTransformer,
    TransferClassifier,
    TransferRegressor,
    load,
)
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.values import open_values
from sft_dask.mapping.prior import Prior
from sft_dask.models.scoring import confusion
from sft_dask.models.value_scores import score_values
from sft_dask.regression.model_averaging import RidgeTrials
from sft_dask.regression.simple_transfers import simple_transfers
from sft_dask.settings import needs
from sft_dask.stats.scaling import Scale
from sft_dask.stats.summary import Pairs
from sft_dask.stats.values import Measured

LAB = laboratory(columns=[0, 1], shift=0.2)
pytestmark = pytest.mark.filterwarnings("ignore::sft_dask.TransferWarning")


@pytest.fixture(scope="module")
def fitted():
    return LAB.fit(TransferRegressor())


def scanned(rows, scans, seed=0, noise=0.0):
    """Refilling the cup moves the baseline, so the scans of a sample are not near copies."""
    rng, rows = np.random.default_rng(seed), pd.DataFrame(rows).rename(index="S{}".format)
    rows = rows.loc[rows.index.repeat(scans)]
    return rows + rng.normal(0, 0.3, (len(rows), 1)) + rng.normal(0, noise, rows.shape)


@pytest.mark.parametrize("width", [5, 60])
def test_the_scans_of_a_sample_are_left_out_together(width):
    rng = np.random.default_rng(0)
    samples = rng.permutation(np.arange(8).repeat([1, 2, 3, 4, 1, 2, 3, 3]))
    rows, values = rng.normal(size=(19, width)), rng.normal(size=(19, 1))
    path = RidgeTrials(Measured.of(rows, values, samples), np.eye(width))
    ridge = Ridge(0.3 * path.path.unit)
    left_out = cross_val_predict(ridge, rows, values[:, 0], groups=samples, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(path.trials(0, np.array([0.3])).errors[0], left_out - values[:, 0])


def test_a_map_learns_from_every_scan_but_none_of_a_held_out_sample():
    rows, unit = np.random.default_rng(0).normal(size=(6, 2)), Scale(np.zeros(2), np.ones(2))
    pairs = Pairs(rows, rows, samples=np.array([0, 1, 0, 2, 1, 1])).by_sample()
    np.testing.assert_array_equal(pairs.source, rows[[0, 1, 3]])
    expected = rows[[0, 2]].T @ rows[[0, 2]] / 2 + np.outer(rows[3], rows[3])
    np.testing.assert_allclose(pairs.without(np.array([1])).products(unit, unit)[0], expected)


@pytest.mark.parametrize("regressor", [None, Ridge(1e-3)])
def test_replicates_do_not_flatter_the_verdict(regressor):
    paired = scanned(LAB.paired[0], 3, 1, 1e-3), scanned(LAB.paired[1], 2, 2, 1e-3)
    known = scanned(LAB.target[:6], 3, 3, 1e-3), LAB.truth[:6].repeat(3, axis=0)
    task = replace(LAB, source=scanned(LAB.source, 3, 4, 1e-3), y=LAB.y.repeat(3, axis=0), paired=paired)
    model = task.fit(TransferRegressor(regressor=regressor), labeled_target=known)
    assert (model.verdict_.n_pairs, model.verdict_.n_labeled_target) == (15, 6)
    assert (model.verdict_.error > 0.75 * LAB.error(model.predict(LAB.target))).all()
    assert (model.verdict_.source_error > 0.09).all()  # the reference values have noise of 0.1


def test_classifiers_and_maps_count_samples():
    rng = np.random.default_rng(0)
    source, target, labels = rng.normal(size=(40, 30)), rng.normal(size=(40, 20)), np.arange(40) % 2
    paired = scanned(source, 3, 1, 0.5), scanned(target, 3, 2, 0.5)  # unrelated, but for their twins
    verdict = SparseFeatureTransformer().fit(*paired).verdict_
    assert verdict.n_pairs == 40 and verdict.sparse.r2 < 0.1
    model = TransferClassifier().fit(scanned(source, 3, 3, 0.5), labels.repeat(3), paired=paired)
    assert model.verdict_.n_pairs == 40 and model.verdict_.agreement.source_accuracy < 0.75


def test_many_scans_of_too_few_samples_are_refused():
    with pytest.raises(InputError, match="values for 3 sample"):
        TransferRegressor().fit(scanned(LAB.source[:3], 4), LAB.y[:3].repeat(4, axis=0), paired=LAB.paired)


@pytest.mark.parametrize("sampled", [False, True])
def test_each_analyte_is_calibrated_on_the_rows_that_have_it(sampled, monkeypatch):
    if sampled:
        monkeypatch.setattr(needs, "bounded_rows", lambda *_: 50)
    y = LAB.y.copy()
    y[:15, 0] = y[80:, 1] = np.nan
    both = LAB.fit(TransferRegressor(), y)
    alone = TransferRegressor().fit(LAB.source[15:], y[15:, 0], X_target=LAB.target, paired=LAB.paired)
    assert both.verdict_.source_error[0] == pytest.approx(alone.verdict_.source_error)
    assert LAB.error(both.predict(LAB.target)).max() < 0.3


@pytest.mark.parametrize("regressor", [None, Ridge(1e-3)])
def test_labelled_target_rows_may_have_gaps(regressor):
    known = LAB.truth[:30] + np.array([1.0, 0.0])
    known[::2, 0] = known[1:9:2, 1] = np.nan
    model = LAB.fit(TransferRegressor(regressor=regressor), labeled_target=(LAB.target[:30], known))
    assert LAB.error(model.predict(LAB.target) - [1, 0]).max() < 0.3
    assert (model.verdict_.error < 0.4).all()


def test_scores_are_those_of_the_textbook_on_the_samples_that_have_values(fitted):
    truth = LAB.truth.copy()
    truth[:100, 0] = np.nan
    scores = score_values(fitted.result_, open_rows(LAB.target, "X"), open_values(truth, "y"))
    predicted, true = fitted.predict(LAB.target)[100:, 0], truth[100:, 0]
    sep = np.std(predicted - true, ddof=1)
    expected = 200, sep, true.std(ddof=1) / sep, linregress(predicted, true).slope
    found = scores.n_samples[0], scores.sep[0], scores.rpd[0], scores.slope[0]
    assert found == pytest.approx(expected)


def test_scores_count_a_sample_once(fitted):
    scans = np.where(np.arange(300) < 10, 9, 1)
    rows = LAB.target.rename(index="S{}".format)
    rows = rows.loc[rows.index.repeat(scans)]
    assert fitted.score(rows, LAB.truth.repeat(scans, axis=0)) == pytest.approx(
        fitted.score(LAB.target, LAB.truth)
    )
    labels = open_column(np.full(len(rows), "Wheat"), "y")
    with pytest.warns(DataWarning, match="differ only in case"):
        counts = confusion(lambda block: np.full(len(block), "wheat"), open_rows(rows, "X"), labels)
    assert counts.n_samples == 300


def test_the_verdict_has_the_simple_methods_and_a_gain_costs_nothing():
    task = laboratory(shift=0.0, gain=1.3, baseline=0.5)
    model = task.fit(TransferRegressor())
    verdict = model.verdict_
    assert task.error(model.predict(task.target)) < 1.15 * verdict.source_error
    assert verdict.source_error < verdict.slope_bias_error < 0.5 * verdict.no_transfer_error
    assert {"Slope and bias", "PDS"} <= dict(verdict.lines()).keys()


def test_piecewise_standardisation_undoes_a_shift_that_slope_and_bias_cannot():
    rows = np.random.default_rng(0).normal(size=(40, 12))
    places = np.arange(12.0)
    anchors, prior = (
        Measured.of(np.roll(rows, 1, axis=1), rows[:, [5]]),
        Prior("positions", places, places, places**0),
    )
    found = simple_transfers(lambda moved: moved[:, [5]], prior, anchors, rows)
    errors = {name: np.std(values - anchors.values) for name, values in found.items()}
    assert errors["pds"] < 0.02 and errors["no_transfer"] > errors["slope_bias"] > 0.7


def test_the_regression_vector_gives_the_predictions(fitted):
    by_hand = LAB.target.to_numpy() @ fitted.coef_.T + fitted.intercept_
    np.testing.assert_allclose(by_hand, fitted.predict(LAB.target))


def test_rows_beyond_the_range_are_marked_and_their_intervals_widen(fitted, tmp_path):
    fitted.save(tmp_path / "model.zarr")
    model, rows = load(tmp_path / "model.zarr"), LAB.target.iloc[[0] * 3].reset_index(drop=True)
    rows.iloc[1] += 1.5 * (rows.iloc[1] - LAB.target.mean()) / model.distances(rows)[0][0]
    rows.iloc[2, 50] += 20  # a spike, which no axis holds
    (low, high), (hotelling, residual) = model.predict_interval(rows), model.distances(rows)
    assert model.status(rows).tolist() == ["ok", "outside", "outside"]
    assert hotelling[0] < 1 < hotelling[1] and residual[2] > 3 * hotelling[2]
    assert ((high - low)[1] > 4 * (high - low)[0]).all() and np.isnan([low[2], high[2]]).all()
    table = model.result_.table_map().function(rows.to_numpy())
    assert table.dtype.names == ("y0", "y1", "status") and table["status"][1] == "outside"


def test_instruments_that_differ_by_an_offset_lose_nothing_to_subtracting_it():
    rng, axis = np.random.default_rng(0), np.linspace(0, 1, 200)
    bands = np.exp(-(((axis - rng.uniform(size=(14, 1))) / 0.12) ** 2)) * 0.75 ** np.arange(14)[:, None]
    amounts = rng.normal(size=(400, 14))
    old, new = ((amounts + rng.normal(0, 0.04, amounts.shape)) @ bands + offset for offset in (0, 0.3))
    old, new = (rows + rng.normal(0, 1e-5, rows.shape) for rows in (old, new))
    y = amounts[:, 3] + rng.normal(0, 0.07, 400)
    model = TransferRegressor().fit(
        old[:130], y[:130], X_target=new[145:], paired=(old[130:145], new[130:145])
    )
    simple = Ridge(1e-6).fit(old[:130], y[:130]).predict(new[145:] + (old - new)[130:145].mean(axis=0))
    assert np.linalg.norm(model.predict(new[145:]) - y[145:]) < 1.05 * np.linalg.norm(simple - y[145:])


def test_labelled_target_values_that_contradict_the_calibration_are_refused():
    with pytest.raises(InputError, match="contradict the source's calibration"):
        LAB.fit(TransferRegressor(), labeled_target=(LAB.target[:30], 100 * LAB.truth[:30]))
