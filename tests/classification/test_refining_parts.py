"""The parts of the refinement, each against an independent oracle."""

import numpy as np
import pytest
from problems import fit_classifier, synthetic
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from sft_dask import SparseFeatureTransformer, TransferClassifier, load
from sft_dask.classification.calibration import calibrate
from sft_dask.numerics import logistic
from sft_dask.numerics.stacking import CAUTION, stacking_weights


@pytest.mark.parametrize("seed", range(4))
def test_the_stack_minimises_its_loss(seed):
    rng = np.random.default_rng(seed)
    truth, offset = np.eye(4)[rng.integers(4, size=60)], rng.standard_normal(4)
    learners = np.array([skill * truth + rng.standard_normal(truth.shape) for skill in (2, 1, 0, -1)])
    learners -= learners.mean(axis=2, keepdims=True)
    learners /= learners.std(axis=(1, 2), keepdims=True)
    labels = truth * rng.random((60, 1))

    def loss(weights):
        total, logs = weights.sum() + 0.1, log_softmax(np.tensordot(weights, learners, 1) + offset, axis=1)
        return 0.3 * 16 * weights.var() / total**2 + CAUTION * total**2 - np.vdot(labels, logs)

    expected = minimize(loss, np.ones(4), bounds=[(1e-4, None)] * 4, tol=1e-13).x
    np.testing.assert_allclose(stacking_weights(list(learners), labels, 0.3, offset), expected, atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_logistic_weights_give_scikit_learns_probabilities(n_classes):
    rng = np.random.default_rng(0)
    codes = rng.integers(n_classes, size=200)
    rows = np.eye(3, 8)[codes] + rng.standard_normal((200, 8))
    weights, bias = logistic.logistic(rows, codes, 1.0, 100)
    expected = LogisticRegression().fit(rows, codes).predict_proba(rows)
    np.testing.assert_allclose(softmax(rows @ weights + bias, axis=1), expected, atol=1e-9)


@pytest.mark.parametrize("coverage", [0.7, 0.9, 0.98])
def test_sets_from_true_labels_cover_new_rows_however_wrong_the_probabilities(coverage):
    rng = np.random.default_rng(0)
    truth = np.eye(6)[rng.integers(6, size=6000)]
    scores = truth + rng.standard_normal(truth.shape)
    sets = calibrate(9.0, scores[:3000], truth[:3000]).sets(softmax(9 * scores[3000:], axis=1), coverage)
    assert np.vdot(sets, truth[3000:]) / 3000 == pytest.approx(coverage, abs=0.025)


def test_skewed_counts_are_classified_by_their_roots_unless_the_scaling_is_given(tmp_path):
    task = synthetic(n=300, n_classes=5)
    task |= {name: np.exp(task[name] / 4) for name in ("target", "paired_target")}
    model = fit_classifier(TransferClassifier(), task)
    raw = fit_classifier(TransferClassifier(SparseFeatureTransformer(scaling="standard")), task)
    assert model.result_.head.takes_sqrt and not raw.result_.head.takes_sqrt
    assert model.score(task["target"], task["truth"]) > raw.score(task["target"], task["truth"])
    model.save(tmp_path / "model.zarr")
    np.testing.assert_array_equal(
        load(tmp_path / "model.zarr").predict(task["target"]), model.predict(task["target"])
    )
