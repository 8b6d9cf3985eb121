import numpy as np
import pytest
from instruments import AXIS, laboratory
from scipy.linalg import expm
from sklearn.cross_decomposition import PLSRegression

from sft_dask import SparseFeatureTransformer, load

LAB = laboratory(shift=3.0)


@pytest.fixture(scope="module")
def backwards():
    return SparseFeatureTransformer(tol=1e-6).fit(*LAB.paired[::-1])


@pytest.mark.filterwarnings("ignore:Too few pairs")
def test_the_map_serves_a_calibration_better_than_a_dense_one_or_an_offset(backwards):
    pls = PLSRegression(20, scale=False).fit(LAB.source.to_numpy(), LAB.y)
    dense = SparseFeatureTransformer(gamma=0.01).fit(*LAB.paired[::-1])
    offset = (LAB.target + (LAB.paired[0] - LAB.paired[1]).mean()).to_numpy()
    banded, *others = (
        LAB.error(pls.predict(rows))
        for rows in (backwards.transform(LAB.target), dense.transform(LAB.target), offset)
    )
    assert (backwards.prior_, dense.prior_) == ("wavelengths", None)
    assert banded < 0.8 * min(others)
    assert backwards.verdict_.warnings == ()


def test_the_map_is_stationary_for_the_banded_objective(backwards):
    scales = backwards.source_scale_, backwards.target_scale_
    new, old = (
        (side - side.mean()).to_numpy() / scale for side, scale in zip(LAB.paired[::-1], scales, strict=True)
    )
    change = backwards.mapping_ - np.diag(scales[0] / scales[1])
    gradient = new.T @ (new @ backwards.mapping_ - old) + backwards.ridge_ * change
    slopes = backwards.gamma_ * np.abs(AXIS[:, None] - AXIS) / np.ptp(AXIS)
    gaps = np.where(
        np.abs(change) > 1e-12, gradient + slopes * np.sign(change), np.maximum(np.abs(gradient) - slopes, 0)
    )
    assert np.abs(gaps).max() < 1e-4
    assert np.mean(backwards.mapping_ == 0) > 0.1


def test_mapping_is_what_transform_applies_and_is_stored(backwards, tmp_path):
    scaled = (LAB.target.to_numpy() - backwards.source_mean_) / backwards.source_scale_
    expected = scaled @ backwards.mapping_ * backwards.target_scale_ + backwards.target_mean_
    backwards.save(tmp_path / "map.zarr")
    stored = load(tmp_path / "map.zarr")
    np.testing.assert_allclose(stored.transform(LAB.target), expected)
    assert stored.prior_ == "wavelengths"


@pytest.mark.filterwarnings("ignore:.*unlike")
def test_unpaired_rows_of_another_mean_do_not_move_the_baseline(backwards):
    richer = SparseFeatureTransformer(on_failed_check="warn")
    richer.fit(*LAB.paired[::-1], X_source=LAB.target + 1, X_target=LAB.source)
    np.testing.assert_allclose(richer.transform(LAB.paired[1]).mean(axis=0), LAB.paired[0].mean())


@pytest.mark.filterwarnings("ignore::sft_dask.TransferWarning")
@pytest.mark.parametrize(
    "given", [{"ridge": 0.1}, {"covariance_weight": 0.5}, {"scaling": "global"}, {"penalty": "l12"}]
)
def test_an_explicit_setting_rules_the_prior_out(given):
    assert SparseFeatureTransformer(**given).fit(*LAB.paired).prior_ is None


@pytest.mark.parametrize(("turn", "prior"), [(0.05, "positions"), (0.5, None)])
def test_a_slightly_rotated_embedding_keeps_the_ordinary_map(turn, prior):
    rng = np.random.default_rng(0)
    old, twist = rng.normal(size=(430, 40)), rng.normal(size=(40, 40)) / 9
    new = old @ expm(turn * (twist - twist.T))
    model = SparseFeatureTransformer().fit(new[:30], old[:30], X_source=new[30:230], X_target=old[230:])
    assert model.prior_ == prior


def test_corn_keeps_its_oil_calibration(shared_data):
    corn = np.load(shared_data / "corn.npz")
    old, new, oil = corn["m5"].astype(float), corn["mp5"].astype(float), corn["y"][:, 1]
    known, standards, unknown = (corn["split_pynir"] == part for part in range(3))
    pls = PLSRegression(10, scale=False).fit(old[known], oil[known])
    moved = SparseFeatureTransformer().fit(new[standards], old[standards]).transform(new[unknown])
    with_map, without = (np.linalg.norm(pls.predict(rows) - oil[unknown]) for rows in (moved, new[unknown]))
    assert with_map < without
