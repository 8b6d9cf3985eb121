"""The steps for counts, against their formulas, and against scanpy and muon where those are installed."""

import numpy as np
import pytest
from scipy import sparse
from simulated_cells import kinds, measured
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from sft_dask.io.inputs import open_rows
from sft_dask.numerics.row_blocks import dense
from sft_dask.preprocessing import counts, svd
from sft_dask.preprocessing.preparation import Preparation

RNA, ATAC, ADT = (measured(assay, kinds(200)) for assay in ("rna", "atac", "adt"))


def prepared(steps, cells):
    rows = open_rows(cells, "X")
    preparation = Preparation.from_state(*Preparation.fit_with_pairs(steps, [rows])[0].state())
    return preparation.apply(rows).read(0, rows.n_rows)


def assert_same_axes(found, expected, atol):
    np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=atol)


@pytest.mark.parametrize("form", [dense, sparse.csr_array])
def test_each_step_follows_its_formula_and_keeps_blocks_sparse(form):
    values = RNA.X.toarray().astype(float)
    values[3] = 0
    logs, deviations = np.log1p(values), np.sqrt(values.var(axis=0) + 0.3 * values.var(axis=0).mean())
    totals = np.sign(values).sum(axis=0)
    for steps, expected in {
        "lognorm": np.log1p(1e4 * normalize(values, "l1")),
        "scale": np.minimum(values / deviations, 10 + values.mean(axis=0) / deviations),
        "binarize,sqrt_tfidf": normalize(np.sign(values) / np.sqrt(totals + totals.mean())),
        "clr": logs - logs.mean(axis=1, keepdims=True),
    }.items():
        found = prepared(steps, form(sparse.csr_array(values)))
        np.testing.assert_allclose(dense(found), expected, atol=1e-9)
        assert sparse.issparse(found) == (form is not dense and steps != "clr")


def test_variable_genes_are_those_that_tell_types_apart():
    rng = np.random.default_rng(0)
    rates = np.tile(rng.uniform(1, 3, 300), (400, 1))
    rates[:200, :20] *= 0.1
    rates[200:, :20] *= 1.9
    rows = open_rows(sparse.csr_array(rng.poisson(rates)), "X")
    assert np.mean(Preparation.fit_with_pairs("lognorm,hvg:20", [rows])[0].steps[1].columns < 20) >= 0.8


@pytest.mark.parametrize(
    ("exact_width", "sampled", "atol"), [(2048, 2**24, 1e-5), (9, 2**24, 1e-3), (9, 4000, 0.5)]
)
def test_pca_matches_scikit_learn_whole_iterated_and_from_a_sample(monkeypatch, exact_width, sampled, atol):
    monkeypatch.setattr(svd, "EXACT_WIDTH", exact_width)
    monkeypatch.setattr(svd, "SAMPLE_VALUES", sampled)
    monkeypatch.setattr(svd, "TILE_ROWS", 64)
    assert_same_axes(
        prepared("pca:3", RNA), PCA(3, svd_solver="full").fit_transform(RNA.X.toarray().astype(float)), atol
    )


def test_lsi_drops_the_first_axis_and_those_of_noise():
    weighted = dense(prepared("binarize,sqrt_tfidf", ATAC))
    found = prepared("binarize,sqrt_tfidf,lsi:8", ATAC)
    assert 3 <= found.shape[1] < 7
    assert_same_axes(found, np.linalg.svd(weighted)[0][:, 1:][:, : found.shape[1]] * 200**0.5, 1e-6)


def test_guided_axes_give_a_pair_the_value_that_the_other_pairs_would():
    codes = kinds(150, 1)
    own, pairs, guide = open_rows(ATAC, "own"), open_rows(measured("atac", codes), "pairs"), np.eye(4)[codes]
    preparation, apart = Preparation.fit_with_pairs("binarize,sqrt_tfidf,lsi:8", [own], pairs, guide)
    assert preparation.steps[-1].n_guided == 3
    as_own, as_fitted = (preparation.apply(rows).read(0, 150)[:, -3:].var(axis=0) for rows in (own, pairs))
    assert abs(np.log(apart[:, -3:].var(axis=0) / as_own).mean()) < 0.1 < np.log(as_fitted / as_own).mean()


@pytest.mark.filterwarnings("ignore")
def test_the_steps_for_genes_match_scanpy(monkeypatch):
    scanpy = pytest.importorskip("scanpy")
    monkeypatch.setattr(counts, "VARIANCE_FLOOR", 0)
    cells = RNA.copy()
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=100, subset=True)
    np.testing.assert_allclose(dense(prepared("lognorm,hvg:100", RNA)), dense(cells.X), rtol=1e-5)
    scanpy.pp.scale(cells, max_value=10)
    expected = scanpy.pp.pca(cells.X, n_comps=3) * (200 / 199) ** 0.5
    assert_same_axes(prepared("lognorm,hvg:100,scale,pca:3", RNA), expected, 0.01)


@pytest.mark.filterwarnings("ignore")
def test_the_steps_for_antibodies_and_peaks_match_muon():
    muon = pytest.importorskip("muon")
    cells = ADT.copy()
    cells.X = dense(cells.X)
    muon.prot.pp.clr(cells, axis=1, flavor="stoeckius")
    np.testing.assert_allclose(prepared("clr", ADT), cells.X, atol=1e-5)
    cells = ATAC.copy()
    muon.atac.pp.binarize(cells)
    np.testing.assert_array_equal(dense(prepared("binarize", ATAC)), dense(cells.X))
    cells.X = prepared("binarize,sqrt_tfidf", ATAC)
    muon.atac.tl.lsi(cells, n_comps=4)
    assert_same_axes(prepared("binarize,sqrt_tfidf,lsi:8", ATAC)[:, :3], cells.obsm["X_lsi"][:, 1:], 0.02)
