from datetime import date

import dask.array as da
import numpy as np
import pytest
from problems import fit_classifier, fit_map, synthetic
from scipy import sparse

from sft_dask import SparseFeatureTransformer, TransferClassifier, moments

TASK = synthetic()


def spoilt(name, value):
    values = TASK[name].astype(np.float64)
    values[(5, 2)[: values.ndim]] = value
    return {name: values}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoilt("source", np.nan), "X_source contains NaN at row 5, column 2"),
        (spoilt("target", np.inf), "X_target contains infinity at row 5, column 2"),
        (spoilt("paired_target", -np.inf), "paired_target contains infinity at row 5, column 2"),
        (spoilt("labels", np.inf), "y: the value in row 5 is infinite"),
        ({"labels": np.full(600, np.nan)}, "y has no labels"),
        (spoilt("labels", 0.5), "y holds continuous values, such as 0.5 in row 5"),
        (spoilt("source", 1e200), "X_source: the values in column 2 are too large"),
        ({"paired_source": TASK["paired_source"][:, 1:]}, "paired_source has 11 features, but X_source"),
        ({"paired_source": TASK["paired_source"][1:]}, "paired_source has 59 rows, but paired_target has 60"),
        ({"labels": TASK["labels"][1:]}, "X_source has 600 rows, but y has 599"),
        ({"paired_source": TASK["paired_target"], "paired_target": TASK["paired_source"]}, "swapped"),
        ({"source": TASK["target"], "target": TASK["source"]}, "swapped"),
        ({"source": TASK["labels"], "labels": TASK["source"]}, "X_source must be 2-D"),
        ({"target": TASK["target"][:0]}, "X_target is empty"),
        ({"target": TASK["target"][:1]}, "X_target has 1 sample"),
        ({"target": moments(TASK["target"][:, 1:])}, "X_target has 8 features"),
        ({"source": moments(TASK["source"])}, "X_source must be rows"),
        ({"labels": np.full(600, "cat")}, "y has only one class, 'cat'"),
        ({"labels": None}, "requires y"),
    ],
)
def test_bad_data_names_the_argument_and_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(TransferClassifier(), TASK | change)


def test_a_swap_is_noticed_when_the_widths_are_equal():
    task = synthetic(target_width=12)
    crossed = task | {"paired_source": task["paired_target"], "paired_target": task["paired_source"]}
    with pytest.raises(ValueError, match="swapped"):
        fit_map(SparseFeatureTransformer(), crossed)


def test_a_missing_path_is_a_storage_error_and_is_not_created(tmp_path):
    with pytest.raises(OSError, match=r"X_target.*typo\.zarr"):
        fit_map(SparseFeatureTransformer(), TASK | {"target": tmp_path / "typo.zarr"})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"penalty": "l2"}, "penalty must be 'l1' or 'l12' or None, not 'l2'"),
        ({"scaling": "standart"}, "Did you mean 'standard'"),
        ({"gamma": -1}, "gamma must be"),
        ({"gamma": float("nan")}, "gamma must be"),
        ({"rho": 0}, "rho must be 'auto' or a number above 0"),
        ({"max_iter": 2.5}, "max_iter must be an integer"),
        ({"column_blocks": True}, "column_blocks must be"),
        ({"alpha": 0, "covariance_weight": 0}, "nothing to fit"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_map(SparseFeatureTransformer(**parameters), TASK)


def test_rows_of_the_wrong_domain_are_recognised():
    model = fit_classifier(TransferClassifier(), TASK)
    with pytest.raises(ValueError, match="give target rows"):
        model.predict(TASK["source"])
    with pytest.raises(ValueError, match="give source rows"):
        model.transformer_.transform(TASK["target"])
    with pytest.raises(ValueError, match="classes are numbers, but y holds text"):
        model.score(TASK["target"], TASK["truth"].astype(str))


@pytest.mark.parametrize(
    "slip",
    [
        lambda block: block[block[:, 0] > 0],
        lambda block: np.vstack([block, block]),
        lambda block: block[:, :1],
    ],
)
def test_a_dask_array_that_computes_another_shape_is_refused(slip):
    with pytest.raises(ValueError, match="data: the Dask array declares the shape"):
        moments(da.from_array(TASK["source"], chunks=(200, -1)).map_blocks(slip))


@pytest.mark.parametrize("values", [[1, "1", "b"], [date(2020, 1, day) for day in (1, 2, 3)]])
def test_labels_of_mixed_or_other_types_are_refused(values):
    with pytest.raises(ValueError, match="y must hold integers or text"):
        fit_classifier(TransferClassifier(), TASK | {"labels": np.array(values, object)[TASK["labels"]]})


def test_mended_input_is_not_refused_by_the_failed_fits_checkpoint(tmp_path):
    transformer = SparseFeatureTransformer(gamma=1, scaling="global", checkpoint=tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="NaN"):
        fit_map(transformer, TASK | spoilt("target", np.nan))
    assert fit_map(transformer, TASK).converged_


def test_a_checkpoint_notices_changes_behind_a_dask_arrays_name(tmp_path):
    def stacked(rows):
        da.to_npy_stack(str(tmp_path / "stack"), da.from_array(rows, chunks=(200, -1)))
        return da.from_npy_stack(str(tmp_path / "stack"))

    for number, lazy in enumerate((stacked, lambda rows: da.from_array(rows, name="same"))):
        transformer = SparseFeatureTransformer(gamma=1, scaling="global", checkpoint=tmp_path / str(number))
        unchanged = TASK | {"target": lazy(TASK["target"])}
        np.testing.assert_allclose(*(fit_map(transformer, unchanged).target_mean_ for _ in range(2)))
        with pytest.raises(ValueError, match="fingerprint differs in the target rows"):
            fit_map(transformer, TASK | {"target": lazy(TASK["target"] + 9)})


def test_two_reduced_domains_are_not_taken_for_a_swap(shared_data):
    english, french = (
        sparse.load_npz(shared_data / "reuters" / f"{name}.npz").tocsr() for name in ("en", "fr")
    )
    pairs, source, target = np.split(np.random.default_rng(1).permutation(1200), [200, 700])
    model = SparseFeatureTransformer(gamma=1.0, tol=0.1, source_prepare="svd:200", target_prepare="svd:200")
    model.fit(english[pairs], french[pairs], X_source=english[source], X_target=french[target])
    assert model.mapping_.shape == (200, 200)
