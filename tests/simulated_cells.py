"""Counts of simulated cells of four types, in three assays."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

TYPES = np.array(["B", "Monocyte", "NK", "T"])
NAMES = {
    "rna": [f"GENE{number}" for number in range(450)],
    "atac": [f"chr{1 + number % 3}:{1000 * number}-{1000 * number + 500}" for number in range(600)],
    "adt": [f"CD{number}" for number in range(10, 22)],
}


def kinds(count, seed=0):
    return np.random.default_rng(seed).integers(0, len(TYPES), count)


def measured(assay, codes, seed=0, laboratory=0, effect=0.7):
    """A `laboratory` other than 0 sees each feature more or less well, by a log-normal factor."""
    names, rng = NAMES[assay], np.random.default_rng([seed, len(codes)])
    rates = np.random.default_rng(len(names)).lognormal(0, 1, (len(TYPES), len(names)))
    rates *= {"rna": 0.4, "atac": 0.1, "adt": 30}[assay]
    rates *= np.random.default_rng(laboratory).lognormal(0, effect * bool(laboratory), len(names))
    counts = rng.poisson(rates[codes] * rng.lognormal(0, 0.2, (len(codes), len(names))))
    obs = pd.DataFrame({"type": TYPES[codes]}, pd.Index([f"cell{row}" for row in range(len(codes))], object))
    return anndata.AnnData(
        sparse.csr_matrix(counts, dtype="f4"), obs, pd.DataFrame(index=pd.Index(names, object))
    )


def renamed(cells, names):
    cells = cells.copy()
    cells.var_names = pd.Index(list(names), object)
    return cells


def changed(cells, function):
    cells = cells.copy()
    cells.X = function(cells.X.toarray().astype(float)).astype(np.float32)
    return cells
