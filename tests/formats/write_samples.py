"""Write a small sample of everything that users store, with the sft_dask that Python finds.

Run it once for each release, on that release's own code: python write_samples.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import StandardScaler

import sft_dask
from sft_dask import BaselineClassifier, SparseFeatureTransformer, TransferClassifier

GRID = {"gamma": [0.1, 1.0]}


def draw():
    rng = np.random.default_rng(0)
    codes = np.arange(150) % 3
    source = np.abs(3 * np.eye(3, 4)[codes] + rng.standard_normal((150, 4)) + 2)
    target = source @ rng.random((4, 3)) + 0.1 * rng.random((150, 3))
    return {"source": source, "target": target, "labels": np.array(["a", "b", "c"])[codes]}


def arguments(rows):
    """The pairs' columns come in another order, which is part of their fingerprint."""
    source = pd.DataFrame(rows["source"], columns=list("wxyz"))
    paired = source[list("zyxw")][:40], rows["target"][:40]
    return (source[40:100], rows["labels"][40:100]), {"X_target": rows["target"][100:], "paired": paired}


def checkpointed(checkpoint):
    return TransferClassifier(SparseFeatureTransformer(source_prepare="log1p", checkpoint=checkpoint))


def write(folder):
    rows = draw()
    labelled, others = arguments(rows)
    prepared = SparseFeatureTransformer(
        source_prepare="impute,log1p,tfidf,svd:3", target_prepare="sqrt,normalize"
    )
    scaler = StandardScaler().fit(rows["source"])
    classifiers = {
        "classifier": TransferClassifier(),
        "prepared": TransferClassifier(prepared, "svm"),
        "given": TransferClassifier(classifier=LinearDiscriminantAnalysis()),
        "baseline": BaselineClassifier("rd-kcca"),
    }
    maps = {
        "transformer": SparseFeatureTransformer(),
        "explicit": SparseFeatureTransformer(gamma=1, scaling="standard", source_prepare=[scaler]),
    }
    answers = {}
    for name, model in classifiers.items():
        answers[name] = model.fit(*labelled, **others).predict(rows["target"])
    for name, model in maps.items():
        answers[name] = model.fit(rows["source"][:40], rows["target"][:40]).transform(rows["source"])
    answers["probabilities"] = classifiers["classifier"].predict_proba(rows["target"])
    classifiers["classifier"].save(folder / "classifier.zarr")
    checkpointed(folder / "checkpoint").fit(*labelled, **others)
    swept = sft_dask.sweep(TransferClassifier(), GRID, *labelled, **others, out=folder / "sweep")
    answers["scores"] = swept.trials["score"].to_numpy()
    for plot in (folder / "sweep" / "plots").iterdir():
        plot.unlink()
    others = {
        "unfitted": TransferClassifier(SparseFeatureTransformer(gamma=0.5)),
        "moments": sft_dask.moments(rows["target"]),
        "input": sft_dask.Input("rows.csv", id_column="id"),
        "sweep": type(swept)(None, swept.best_params, swept.best_estimator, "A summary"),
    }
    for name, value in (classifiers | maps | others).items():
        joblib.dump(value, folder / f"{name}.joblib")
    np.savez(folder / "rows.npz", **rows, **answers)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
