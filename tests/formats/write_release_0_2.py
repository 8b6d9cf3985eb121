"""Write a small sample of everything that users store, with the answers that it gives.

It ran on release 0.2.0's own code, and the folder was packed as release-0.2.0.tar.xz:

    python write_release_0_2.py FOLDER
"""

import pickle
import shutil
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import sft_dask
from sft_dask import BaselineClassifier, SparseFeatureTransformer, TransferClassifier, TransferRegressor

GRID = {"gamma": [0.1, 1.0]}
PICKLED_ONLY = ("neighbours", "scaled_map", "baseline", "nonlinear_regressor")


def draw():
    rng = np.random.default_rng(0)
    codes = np.arange(600) % 40
    source = rng.normal(size=(40, 24))[codes] + 0.4 * rng.normal(size=(600, 24))
    target = source @ np.linalg.qr(rng.normal(size=(24, 24)))[0] + 0.1 * rng.normal(size=(600, 24))
    spectra = source[:, :4] @ np.exp(-((np.linspace(0, 3, 12) - np.arange(4)[:, None]) ** 2))
    drifted = 1.1 * spectra + 0.5 + 0.01 * rng.normal(size=spectra.shape)
    rows = {"source": source, "target": target, "spectra": spectra, "drifted": drifted}
    rows["counts"] = rng.poisson(np.exp(target[:, :6])).astype(float)
    return {name: values.round(4) for name, values in rows.items()} | {
        "labels": np.array([*"abc"])[codes % 3]
    }


def spectra(rows):
    return [pd.DataFrame(rows[name], columns=range(1100, 1220, 10)) for name in ("spectra", "drifted")]


def for_classifier(rows, target="target"):
    source, new = rows["source"][:, :6], rows[target][:, :6]
    return (source[48:108], rows["labels"][48:108]), {
        "X_target": new[108:168],
        "paired": (source[:48], new[:48]),
    }


def for_regressor(rows, columns=1):
    old, new = spectra(rows)
    return (old[15:75], rows["source"][15:75, columns]), {
        "X_target": new[75:135],
        "paired": (old[:15], new[:15]),
    }


def for_map(rows):
    source, target = rows["source"], rows["target"]
    return (source[:20], target[:20]), {"X_source": source[20:300], "X_target": target[300:]}


def checkpointed(rows, folder):
    """Return each kind of model that keeps a checkpoint in `folder`, with the arguments of its fit."""

    def transformer(name):
        return SparseFeatureTransformer(checkpoint=folder and folder / f"{name}.checkpoint")

    return {
        "matched": (transformer("matched"), for_map(rows)),
        "classifier": (TransferClassifier(transformer("classifier")), for_classifier(rows)),
        "regressor": (TransferRegressor(transformer("regressor")), for_regressor(rows)),
    }


def swept(rows):
    paired, unpaired = for_map(rows)
    return {
        "matched": (SparseFeatureTransformer(), ((), unpaired | {"paired": paired})),
        "classifier": (TransferClassifier(), for_classifier(rows)),
        "regressor": (TransferRegressor(), for_regressor(rows)),
    }


def fitted(rows):
    source, target, (old, new) = rows["source"][:, :6], rows["target"][:, :6], spectra(rows)
    labelled, others = for_classifier(rows)
    prepared = SparseFeatureTransformer(target_prepare="impute,log1p,sqrt,tfidf,svd:4,normalize")
    smoothed = SparseFeatureTransformer(source_prepare="savgol:5:2:0,snv", target_prepare="savgol:5:2:0,snv")
    given = LogisticRegression().fit(*labelled)
    fits = checkpointed(rows, None) | {
        "narrow_map": (SparseFeatureTransformer(), ((source[:40], target[:40]), {})),
        "explicit_map": (
            SparseFeatureTransformer(gamma=1, scaling="standard"),
            ((source[:40], target[:40]), {}),
        ),
        "scaled_map": (
            SparseFeatureTransformer(source_prepare=[StandardScaler().fit(source)]),
            ((source[:40], target[:40]), {}),
        ),
        "banded_map": (SparseFeatureTransformer(), ((old[:15], new[:15]), {})),
        "rooted": (TransferClassifier(), for_classifier(rows, "counts")),
        "prepared": (TransferClassifier(prepared, "svm"), for_classifier(rows, "counts")),
        "plain": (TransferClassifier(refine=False), (labelled, others)),
        "given": (TransferClassifier(source_model=given), ((None,), others)),
        "neighbours": (TransferClassifier(classifier=KNeighborsClassifier()), (labelled, others)),
        "baseline": (BaselineClassifier("rd-kcca"), (labelled, others)),
        "two_values": (TransferRegressor(smoothed, Ridge()), for_regressor(rows, [1, 2])),
        "nonlinear_regressor": (TransferRegressor(regressor=KNeighborsRegressor()), for_regressor(rows)),
    }
    return {name: model.fit(*first, **rest) for name, (model, (first, rest)) in fits.items()}


def answers(name, model, rows):
    """Some of the rows are stretched, so that the treatment of far rows shows too."""
    stretch = np.repeat([1.0, 3.0], [16, 4])[:, None]

    def last(key, width):
        return rows[key][-20:, :width] * stretch

    if isinstance(model, SparseFeatureTransformer):
        keys = ("spectra", "drifted") if name == "banded_map" else ("source", "target")
        return {
            "mapped": model.transform(last(keys[0], model.n_features_in_)),
            "mapped_back": model.inverse_transform(last(keys[1], model.mapping_.shape[1])),
        }
    if isinstance(model, TransferRegressor):
        new = last("drifted", 12)
        return {
            "intervals": np.array(model.predict_interval(new)),
            "familiarity": model.familiarity(new),
            "outside": model.outside_range(new),
            "error": model.verdict_.error,
        }
    new = last("counts" if name in ("rooted", "prepared") else "target", 6)
    found = {"codes": np.searchsorted(model.classes_, model.predict(new))}
    if isinstance(model, TransferClassifier):
        found |= {
            "probabilities": model.predict_proba(new),
            "sets": model.predict_set(new, 0.83),
            "familiarity": model.familiarity(new),
            "accuracy": model.verdict_.accuracy.estimate,
        }
    return found


def write(folder):
    rows, expected = draw(), {}
    models = fitted(rows)
    for name, model in models.items():
        expected |= {f"{name}.{key}": value for key, value in answers(name, model, rows).items()}
        joblib.dump(model, folder / f"{name}.joblib")
        if name not in PICKLED_ONLY:
            model.save(folder / f"{name}.zarr")
    for model, (first, rest) in checkpointed(rows, folder).values():
        model.fit(*first, **rest)
    for name, (model, (first, rest)) in swept(rows).items():
        result = sft_dask.sweep(model, GRID, *first, **rest, out=folder / f"{name}.sweep")
        expected[f"{name}.sweep"] = result.trials["score"].to_numpy()
        shutil.rmtree(folder / f"{name}.sweep" / "plots", ignore_errors=True)
    sft_dask.save(sft_dask.moments(rows["target"]), folder / "moments.zarr")
    labelled, others = for_classifier(rows)
    objects = {
        "unfitted": TransferRegressor(SparseFeatureTransformer(gamma=0.5)),
        "moments": sft_dask.moments(rows["target"]),
        "input": sft_dask.Input("rows.csv", id_column="id"),
        "verdicts": [models[name].verdict_ for name in ("matched", "classifier", "regressor")],
        "plan": TransferClassifier().plan(*labelled, **others),
        "sweep": type(result)(None, result.best_params, result.best_estimator, "A summary"),
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))
    np.savez_compressed(folder / "rows.npz", **rows)
    np.savez_compressed(folder / "answers.npz", **expected)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
