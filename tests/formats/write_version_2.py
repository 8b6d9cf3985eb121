"""Write the small models of `version-2`, and their answers: python write_version_2.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from sft_dask import SparseFeatureTransformer, TransferClassifier, TransferRegressor


def draw():
    rng = np.random.default_rng(0)
    codes = np.arange(600) % 40
    source = rng.normal(size=(40, 24))[codes] + 0.4 * rng.normal(size=(600, 24))
    target = source @ np.linalg.qr(rng.normal(size=(24, 24)))[0] + 0.1 * rng.normal(size=(600, 24))
    spectra = source[:, :4] @ np.exp(-((np.linspace(0, 3, 12) - np.arange(4)[:, None]) ** 2))
    drifted = 1.1 * spectra + 0.5 + 0.01 * rng.normal(size=spectra.shape)
    return {"source": source, "target": target, "codes": codes % 3, "spectra": spectra, "drifted": drifted}


def answers(models, rows):
    mapper, classifier, regressor = (models[name] for name in ("matched", "classifier", "regressor"))
    source, target, drifted = (rows[name][-20:] for name in ("source", "target", "drifted"))
    return {
        "mapped": mapper.transform(source),
        "mapped_back": mapper.inverse_transform(target),
        "recall": mapper.verdict_.recall.estimate,
        "probabilities": classifier.predict_proba(target),
        "sets": classifier.predict_set(target),
        "familiarity": classifier.familiarity(target),
        "accuracy": classifier.verdict_.accuracy.estimate,
        "intervals": np.array(regressor.predict_interval(drifted)),
        "error": regressor.verdict_.error,
    }


def write(folder):
    rows = draw()
    source, target, codes = rows["source"], rows["target"], rows["codes"]
    old, new = (pd.DataFrame(rows[name], columns=range(1100, 1220, 10)) for name in ("spectra", "drifted"))
    models = {
        "matched": SparseFeatureTransformer().fit(
            source[:20], target[:20], X_source=source[20:300], X_target=target[300:]
        ),
        "classifier": TransferClassifier().fit(
            source[48:108], codes[48:108], X_target=target[108:168], paired=(source[:48], target[:48])
        ),
        "regressor": TransferRegressor(SparseFeatureTransformer()).fit(
            old[15:75], source[15:75, 1], X_target=new[75:135], paired=(old[:15], new[:15])
        ),
    }
    for name, model in models.items():
        model.save(folder / f"{name}.zarr")
    inputs = {name: rows[name][-20:] for name in ("source", "target", "drifted")}
    np.savez(folder / "rows.npz", **inputs, **answers(models, rows))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
