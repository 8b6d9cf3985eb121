"""Write the models of version-3.tar.xz, and their answers: python -m formats.write_version_3 FOLDER"""

import sys
import warnings
from pathlib import Path

import anndata
import numpy as np
from formats import write_release_0_2 as earlier
from simulated_cells import TYPES, kinds, measured

from sft_dask import IndexMigration, TransferClassifier

KEPT = ("matched", "classifier", "regressor")


def answers(models, rows, query):
    found = {
        f"{name}.{key}": value
        for name in KEPT
        for key, value in earlier.answers(name, models[name].set_params(on_failed_check="warn"), rows).items()
    }
    return found | {
        "cells": models["cells"].predict_proba(query),
        "migration": models["migration"].map_query(rows["target"][0], rows["source"][0]),
    }


def write(folder):
    rows = earlier.draw()
    models = {name: model.fit(*a, **k) for name, (model, (a, k)) in earlier.checkpointed(rows, None).items()}
    known, paired, asked = kinds(120), kinds(80, 1), kinds(100, 2)
    bridge, query = (measured("adt", paired, 1), measured("atac", paired, 1)), measured("atac", asked, 2)
    models["cells"] = TransferClassifier().fit(
        measured("adt", known, laboratory=1), TYPES[known], X_target=query, paired=bridge
    )
    done = np.arange(len(rows["target"]))[:, None] % 3 == 0
    models["migration"] = IndexMigration().fit(rows["source"], np.where(done, rows["target"], np.nan))
    for name, model in models.items():
        model.save(folder / f"{name}.zarr")
    query[:10].copy().write_h5ad(folder / "query.h5ad")
    query = anndata.read_h5ad(folder / "query.h5ad")
    np.savez_compressed(folder / "rows.npz", **rows)
    np.savez_compressed(folder / "answers.npz", **answers(models, rows, query))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
