"""The form, type and units of the data do not change the predictions."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from scipy import sparse
from scipy.io import savemat

from sft_dask import SparseFeatureTransformer, TransferClassifier


def _predictions(digits, save_target, save_source=lambda values, _: values):
    source, target, y = digits["kar"], digits["pix"], digits["y"]
    pairs, labelled, rest = np.split(np.random.default_rng(0).permutation(len(y))[:700], [100, 300])
    unlabelled = save_target(target[rest], "target")
    paired = save_source(source[pairs], "paired-source"), save_target(target[pairs], "paired-target")
    model = TransferClassifier(SparseFeatureTransformer(gamma=1.0))
    model.fit(save_source(source[labelled], "source"), y[labelled], X_target=unlabelled, paired=paired)
    return np.asarray(model.predict(unlabelled)), y[rest]


@pytest.fixture(scope="module")
def clean_predictions(digits):
    return _predictions(digits, lambda values, _: values.astype(float))


@pytest.mark.parametrize(
    "save",
    [
        lambda values, path: zarr.create_array(path, data=values.astype("f8"), chunks=(64, 100)),
        lambda values, path: pd.DataFrame(values / 1).to_csv(path, sep=";", decimal=",") or path,
        lambda values, path: pq.write_table(pa.table({"v": list(values)}), path, 90) or path,
        lambda values, path: savemat(path, {"x": sparse.csc_array(values / 1)}, appendmat=False) or path,
    ],
    ids=["zarr", "csv", "parquet", "sparse-mat"],
)
def test_forms_give_identical_predictions(tmp_path, digits, clean_predictions, save):
    predicted, _ = _predictions(digits, lambda values, name: save(values, tmp_path / name))
    np.testing.assert_array_equal(predicted, clean_predictions[0])


@pytest.mark.parametrize(
    "recode",
    [
        lambda values: values.astype("f2"),
        lambda values: values.astype("u1" if values.min() >= 0 else "f8"),
        lambda values: values.astype("f4") + np.float32(1e5),
        lambda values: values * 1e-12,
        lambda values: (values * 1e12).astype("f4"),
    ],
    ids=["float16", "uint8", "float32-near-1e5", "tiny-units", "huge-units"],
)
def test_types_and_units_score_as_clean_data(digits, clean_predictions, recode):
    predicted, truth = _predictions(digits, *[lambda values, _: recode(values.astype(float))] * 2)
    assert np.mean(predicted == truth) == pytest.approx(np.mean(clean_predictions[0] == truth), abs=0.01)
    assert np.mean(predicted == truth) > 0.8
