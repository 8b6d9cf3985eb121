"""Batch effects are removed and biology is not, in whole fits on raw counts."""

import anndata
import numpy as np
import onnxruntime
import pytest
from simulated_cells import TYPES, changed, kinds, measured, renamed

from sft_dask import Input, SparseFeatureTransformer, TransferClassifier, export, load, sweep
from sft_dask.cli.main import run
from sft_dask.preprocessing.batch import _locally_moved, mnn_corrected, mnn_shift

pytestmark = pytest.mark.filterwarnings("ignore::sft_dask.TransferWarning", "ignore::sft_dask.DataWarning")
BRIDGE, REFERENCE = kinds(120, 1), measured("rna", kinds(240, 2))
QUICK = {"gamma": 0.1, "scaling": "standard", "tol": 1e-2}


def fitted(query, assay, **settings):
    paired = measured("rna", BRIDGE, laboratory=1), measured(assay, BRIDGE, laboratory=2)
    model = TransferClassifier(SparseFeatureTransformer(**QUICK, **settings))
    return model.fit(REFERENCE, REFERENCE.obs["type"], X_target=query, paired=paired)


def clouds(codes, seed):
    return 4 * np.eye(10)[codes] + np.random.default_rng(seed).normal(size=(len(codes), 10))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("codes", "shift"),
    [
        (kinds(300), 0),
        (kinds(300), 1.5),
        (kinds(300), 20),
        (kinds(300) % 2, 1.5),
        (0 * kinds(300), 0),
        (0 * kinds(300), 1.5),
    ],
)
def test_the_shift_is_the_batch_effect_whatever_types_there_are(codes, shift, order):
    effect = shift * (np.arange(10) >= 4)
    found = order * mnn_shift(*(clouds(codes, 0) + effect, clouds(kinds(400, 1), 1))[::order])
    assert np.linalg.norm(found + effect) < (1.0 if shift else 1e-9)


@pytest.mark.parametrize(
    ("assay", "codes"), [("adt", kinds(200)), ("adt", np.full(200, 3)), ("atac", kinds(200))]
)
def test_three_laboratories_need_no_settings_and_export(assay, codes, tmp_path):
    query = measured(assay, codes, laboratory=3)
    if assay == "atac":  # the first two peaks are one in the bridge
        query = renamed(query, ["chr1:0-200", "chr1:300-500", *query.var_names[2:]])
    model = fitted(query, assay)
    assert model.score(query, TYPES[codes]) > 0.95
    expected = model.predict_proba(query)
    np.testing.assert_allclose(model.predict_proba(query[5:6]), expected[5:6], atol=1e-5)
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, {"X": query.X.toarray()})[1], expected, atol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, np.log1p])
def test_the_steps_for_genes_export(form, tmp_path):
    cells, other = changed(REFERENCE[:, 10:], form), measured("adt", BRIDGE)
    model = SparseFeatureTransformer(**QUICK).fit(measured("rna", BRIDGE), other, X_source=cells)
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, {"X": cells.X})[0], model.transform(cells), atol=1e-4)


def donors(*laboratories):
    parts = {f"donor {at}": measured("adt", kinds(100, at), at, at, effect=1.0) for at in laboratories}
    return anndata.concat(parts, label="donor", index_unique="-")


def test_named_batches_are_lined_up_and_remembered_by_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    query = donors(3, 4, 5)
    parts = {"source": REFERENCE, "target": query}
    parts |= {"paired-source": measured("rna", BRIDGE), "paired-target": measured("adt", BRIDGE)}
    for name, cells in parts.items():
        cells.write_h5ad(f"{name}.h5ad")
    flags = [f"--{name}={name}.h5ad" for name in parts] + [
        "--labels=source.h5ad:obs/type",
        "--batch-column=donor",
    ]
    assert run(["plan", *flags]) == 0
    assert run(["fit", *flags, "--gamma=0.1", "--out=model.zarr", "--checkpoint=kept"]) == 0
    assert "adt (12 antibodies), clr, mnn (3 batches" in capsys.readouterr().out
    model = load("model.zarr")
    assert model.score(query, query.obs["type"]) > 0.97

    def spread(cells):
        prepared = model._target_rows(cells).read(0, 300)
        return np.mean([prepared[query.obs["type"] == kind].var(axis=0).sum() for kind in TYPES])

    unseen = query.copy()
    unseen.obs["donor"] = "new"
    assert spread(query) < 0.3 * spread(unseen)
    np.testing.assert_allclose(model.predict_proba(unseen), model.predict_proba(query.X), atol=1e-6)
    np.testing.assert_allclose(
        model.predict_proba(query[::-50]), model.predict_proba(query)[::-50], atol=1e-5
    )
    assert run(["fit", *flags, "--gamma=0.1", "--out=again.zarr", "--checkpoint=kept"]) == 0
    np.testing.assert_allclose(load("again.zarr").predict_proba(query), model.predict_proba(query), atol=1e-6)
    assert run(
        ["fit", *flags, "--gamma=0.1", "--out=other.zarr", "--checkpoint=kept", "--source-prepare=none"]
    )


def test_batches_that_were_sorted_by_type_stay_apart():
    codes = np.repeat([0, 3], 100)
    query = measured("adt", codes)
    assert fitted(Input(query, batch_column="type"), "adt").score(query, TYPES[codes]) > 0.95


def test_workers_stream_the_same_answers(tmp_path, client):
    query = donors(3, 4)
    query.write_h5ad(tmp_path / "query.h5ad")
    found = [
        fitted(Input(data, batch_column="donor"), "adt").predict_proba(data)
        for data in (query, tmp_path / "query.h5ad")
    ]
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_sweep_tells_auto_from_none_and_a_stored_model_knows_ensembl_ids(tmp_path):
    reference, ids = REFERENCE[:, :60].copy(), [f"ENSG{number:011}" for number in range(60)]
    reference.var["gene_ids"] = ids
    paired = renamed(measured("rna", BRIDGE)[:, :60], ids), measured("adt", BRIDGE)
    grid = {"target_prepare": ["auto", None]}
    result = sweep(SparseFeatureTransformer(**QUICK), grid, reference, paired=paired, out=tmp_path, folds=2)
    assert result.trials["score"].nunique() == 2
    model = load(tmp_path / "best.zarr")
    np.testing.assert_allclose(
        model.transform(renamed(reference.copy(), ids)[:, ::-1]), model.transform(reference)
    )


def test_a_type_that_the_reference_lacks_is_unknown_across_laboratories():
    known, codes = REFERENCE[REFERENCE.obs["type"] != TYPES[0]].copy(), kinds(200)
    query = measured("adt", codes, laboratory=3)
    paired = measured("rna", BRIDGE, laboratory=1), measured("adt", BRIDGE, laboratory=2)
    model = TransferClassifier(SparseFeatureTransformer(**QUICK))
    unknown = model.fit(known, known.obs["type"], X_target=query, paired=paired).status(query) == "unknown"
    assert unknown[codes == 0].mean() > 0.8 and unknown[codes > 0].mean() < 0.02


@pytest.mark.parametrize("by_angle", [False, True])
def test_a_type_without_a_counterpart_is_not_pulled_into_another(by_angle):
    codes = kinds(400)
    home = clouds(1 + kinds(400, 1) % codes.max(), 1)
    moved = mnn_corrected(clouds(codes, 0) + 3 * (np.arange(10) >= 6), home, by_angle)
    assert moved[codes == 0, 0].mean() > 3 and abs(moved[codes > 0, 6:].mean()) < 0.3


def test_a_large_remaining_batch_effect_is_not_taken_for_types_without_a_counterpart():
    rows, home = clouds(kinds(400), 0) + 20 * (np.arange(10) == 8), clouds(kinds(400, 1), 1)
    assert _locally_moved(rows, home, 1)[:, 8].max() < 10
