from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from sft_dask.regression.model_averaging import LinearFit, RidgeTrials, Trials
from sft_dask.stats.moments import Centred
from sft_dask.stats.values import Measured, ValueMoments


@pytest.mark.parametrize(("width", "sample"), [(5, 20), (60, 20), (5, 8), (60, 8)])
def test_the_path_is_ridge_regression_with_exact_left_out_errors(width, sample):
    rng = np.random.default_rng(0)
    rows, values, view = 3 + rng.normal(size=(20, width)), rng.normal(size=(20, 2)), rng.uniform(1, 2, width)
    measured = replace(Measured.of(rows, values), rows=rows[:sample], values=values[:sample])
    path = RidgeTrials(measured, np.diag(view))
    trials, ridge = path.trials(1, np.array([0.3])), Ridge(0.3 * path.path.unit)
    left_out = cross_val_predict(ridge, rows * view, values[:, 1], cv=LeaveOneOut())
    ridge.fit(rows * view, values[:, 1])
    np.testing.assert_allclose(trials.weights[0], ridge.coef_ * view, atol=1e-9)
    np.testing.assert_allclose(trials.biases[0], ridge.intercept_)
    np.testing.assert_allclose(trials.errors[0], (left_out - values[:, 1])[:sample])


def test_the_averages_errors_do_not_profit_from_choosing_among_many_models():
    errors = np.random.default_rng(0).normal(size=(500, 10))
    trials = Trials.of([LinearFit(np.zeros(1), 0.0, row) for row in errors])
    changed = errors.copy()
    changed[:, 0] = 1.0
    assert trials.scores[:, 0] == pytest.approx(
        Trials.of([LinearFit(np.zeros(1), 0.0, r) for r in changed]).scores[:, 0]
    )


def test_streamed_value_moments_are_those_of_all_the_rows():
    rng = np.random.default_rng(0)
    rows, values = (1e3 + rng.normal(size=(90, 4))).astype(np.float32), 1e9 + rng.normal(size=(90, 2))
    parts = [
        ValueMoments.of(Centred.of(rows[at], single=True), values[at])
        for at in np.split(np.arange(90), [1, 50])
    ]
    merged = parts[0].merge(parts[1]).merge(parts[2])
    np.testing.assert_allclose(merged.products / 89, np.cov(rows.T, values.T)[:4, 4:], atol=1e-5)
    np.testing.assert_allclose(merged.deviation, values.std(axis=0, ddof=1), rtol=1e-6)
    np.testing.assert_array_equal([merged.lowest, merged.highest], [values.min(axis=0), values.max(axis=0)])
