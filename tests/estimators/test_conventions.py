"""The estimators inside scikit-learn's own tools."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from problems import fit_classifier, fit_map, synthetic
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sft_dask import (
    BaselineClassifier,
    DataWarning,
    InputError,
    SparseFeatureTransformer,
    TransferClassifier,
    TransferRegressor,
)

TASK = synthetic(n=150, target_width=12)
DATA = {"X_target": TASK["target"], "paired": (TASK["paired_source"], TASK["paired_target"])}
MAP = SparseFeatureTransformer(gamma=0.1, scaling="global")
LABELLED = [TransferClassifier(MAP, refine=False), TransferRegressor(MAP), BaselineClassifier()]
WEIGHTS = np.random.default_rng(0).random(150)


def named(rows, prefix):
    return pd.DataFrame(rows, index=range(500, 500 + len(rows))).add_prefix(prefix)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def test_a_pipeline_routes_unpaired_rows_and_weights_to_the_map(routing):
    steps = [("scale", StandardScaler()), ("map", clone(MAP).set_score_request(sample_weight=True))]
    steps[0][1].set_fit_request(sample_weight=False)
    pipeline, (X, y) = Pipeline(steps, transform_input=["X_source"]), DATA["paired"]
    pipeline.fit(X, y, X_source=TASK["source"], X_target=TASK["target"])
    np.testing.assert_allclose(pipeline[-1].source_mean_, pipeline[0].transform(TASK["source"]).mean(axis=0))
    np.testing.assert_allclose(pipeline[-1].target_mean_, TASK["target"].mean(axis=0))
    for weights in (None, WEIGHTS[:60]):
        expected = r2_score(y, pipeline.transform(X), sample_weight=weights, multioutput="variance_weighted")
        assert pipeline.score(X, y, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.parametrize("estimator", LABELLED, ids=repr)
def test_a_pipeline_routes_the_target_and_the_pairs(routing, estimator):
    pipeline = make_pipeline(clone(estimator)).fit(TASK["source"], TASK["labels"], **DATA)
    alone, rows = fit_classifier(clone(estimator), TASK), TASK["target"]
    np.testing.assert_array_equal(pipeline.predict(rows), alone.predict(rows))
    truth = np.where(WEIGHTS > 0.8, 0, TASK["truth"])
    metric = accuracy_score if is_classifier(estimator) else r2_score
    assert pipeline.score(rows, truth) == pytest.approx(metric(truth, alone.predict(rows)))
    expected = metric(truth, alone.predict(rows), sample_weight=WEIGHTS)
    assert alone.score(rows, truth, da.from_array(WEIGHTS, chunks=40)) == pytest.approx(expected)
    for weights, message in ((WEIGHTS[1:], "has 149"), (-WEIGHTS, "0 or more"), (0 * WEIGHTS, "every row")):
        with pytest.raises(InputError, match=message):
            alone.score(rows, truth, weights)


@pytest.mark.parametrize("estimator", LABELLED, ids=repr)
def test_cross_validation_on_source_rows_is_never_silent(estimator):
    # The target is the source less a trifle, so nothing in the rows tells the two apart.
    data = {
        "X_target": TASK["source"][::-1][:99] - 0.01,
        "paired": (DATA["paired"][0], DATA["paired"][0] - 0.01),
    }
    arguments = TASK["source"], TASK["labels"]
    with pytest.warns(DataWarning, match="part of the source rows"):
        search = GridSearchCV(estimator, {}, cv=2).fit(*arguments, **data)
    with pytest.warns(DataWarning, match="part of the source rows"):
        cross_val_predict(estimator, *arguments, cv=2, params=data)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        search.score(*arguments)

        def on_target(model, X, y):
            return model.score(data["X_target"], TASK["labels"][::-1][:99])

        assert cross_val_score(estimator, *arguments, cv=2, scoring=on_target, params=data).min() > 0.3


@pytest.mark.parametrize("estimator", LABELLED, ids=repr)
def test_the_features_in_are_the_targets(estimator):
    model = fit_classifier(clone(estimator), TASK | {"target": named(TASK["target"], "new")})
    assert list(model.feature_names_in_) == [f"new{index}" for index in range(12)]
    assert not hasattr(fit_classifier(model, TASK), "feature_names_in_")


@pytest.mark.parametrize("kind", [TransferClassifier, TransferRegressor])
def test_a_setting_of_the_default_transformer_can_be_searched(kind):
    assert clone(kind().set_params(transformer__gamma=2.0)).transformer.gamma == 2.0


def test_set_output_gives_the_targets_names_and_the_rows_index():
    task = TASK | {"source": named(TASK["source"], "old"), "target": named(TASK["target"], "new")}
    model = fit_map(clone(MAP).set_output(transform="pandas"), task)
    mapped = model.transform(task["source"])
    assert list(mapped.columns) == list(task["target"].columns)
    assert mapped.index.equals(task["source"].index)
    np.testing.assert_array_equal(mapped, fit_map(clone(MAP), task).transform(task["source"]))
    with pytest.raises(ValueError, match="input_features"):
        model.get_feature_names_out(task["target"].columns)


def test_logistic_regression_where_alpha_has_replaced_c(monkeypatch):
    class WithAlpha(sklearn.base.BaseEstimator):
        """The parameters that scikit-learn 1.10 documents, in which alpha is 1 / C."""

        def __init__(self, alpha=1.0, max_iter=100):
            self.alpha, self.max_iter = alpha, max_iter

        def fit(self, X, y):
            fitted = LogisticRegression(C=1 / self.alpha, max_iter=self.max_iter).fit(X, y)
            self.coef_, self.intercept_ = fitted.coef_, fitted.intercept_

    model = TransferClassifier(MAP, "logistic")
    expected = fit_classifier(clone(model), TASK).predict_proba(TASK["target"])
    monkeypatch.setattr("sft_dask.numerics.logistic.LogisticRegression", WithAlpha)
    np.testing.assert_allclose(fit_classifier(model, TASK).predict_proba(TASK["target"]), expected, atol=1e-6)
