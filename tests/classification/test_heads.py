import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from sft_dask.classification.heads import KernelHead
from sft_dask.numerics.kernels import BANDWIDTH
from sft_dask.stats.scaling import Scale

RNG = np.random.default_rng(0)
SCALE = Scale(1e4 + RNG.random(2100), 0.5 + RNG.random(2100))
HEAD = KernelHead(SCALE, *(RNG.standard_normal(shape) for shape in ((2100, 4), 4, (30, 2100), (30, 4))))
ROWS = SCALE.undo(RNG.standard_normal((600, 2100))).astype(np.float32)


def expected_scores(head, rows):
    scaled = (rows - SCALE.offset) / SCALE.divisor
    kernel = np.exp(-cdist(scaled, head.landmarks, "sqeuclidean") / (2 * BANDWIDTH * 2100))
    return scaled @ head.weights + head.bias + kernel @ head.landmark_weights


@pytest.mark.parametrize("form", [np.asarray, np.float64, sparse.csr_array])
def test_scores_and_codes_follow_the_formula(form):
    expected = expected_scores(HEAD, ROWS)
    np.testing.assert_allclose(HEAD.scores(form(ROWS)), expected, atol=1e-9)
    np.testing.assert_array_equal(HEAD.codes(form(ROWS)), expected.argmax(axis=1))


def test_classes_that_tie_in_float32_are_told_apart():
    weights = HEAD.weights[:, :1] + 1e-9 * HEAD.weights
    close = KernelHead(SCALE, weights, np.zeros(4), HEAD.landmarks, np.ones((30, 4)))
    np.testing.assert_array_equal(close.codes(ROWS), expected_scores(close, ROWS).argmax(axis=1))


def test_a_device_gives_the_same_answers_and_is_not_pickled(device):
    size = len(pickle.dumps(HEAD))
    np.testing.assert_allclose(HEAD.on(device).scores(ROWS), HEAD.scores(ROWS), atol=1e-9)
    np.testing.assert_array_equal(HEAD.on(device).codes(ROWS), HEAD.codes(ROWS))
    assert len(pickle.dumps(HEAD)) == size
