"""Fit and predict an .h5ad of 500,000 simulated cells, with two workers of 2 GB.

Features have log-normal weights, and each of 12 types reads a random twentieth of them three times as often.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from measuring import record, watched
from scipy import sparse

TYPES, GENES, GENE_READS, PEAK_READS, PIECE = 12, 20_000, 2000, 3000, 5000


def counts(types, width, reads, rng):
    weights = np.random.default_rng(width).lognormal(size=width)
    features = np.empty((len(types), reads), np.int32)
    for kind in range(TYPES):
        rates = weights * (1 + 2 * (np.random.default_rng([width, kind]).random(width) < 0.05))
        pool = np.repeat(np.arange(width, dtype=np.int32), rng.multinomial(100 * width, rates / rates.sum()))
        features[types == kind] = rng.choice(pool, (np.sum(types == kind), reads))
    features.sort(axis=1)
    parts = (
        np.ones(features.size, np.float32),
        features.ravel(),
        reads * np.arange(len(types) + 1, dtype="i4"),
    )
    matrix = sparse.csr_matrix(parts, shape=(len(types), width))
    matrix.sum_duplicates()
    return matrix


def write_cells(path, types, names, reads, rng):
    obs = pd.DataFrame({"type": pd.Categorical(types.astype(str))}, [f"c{row}" for row in range(len(types))])
    anndata.AnnData(None, obs, pd.DataFrame(index=names)).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for start in range(0, len(types), PIECE):
            piece = counts(types[start : start + PIECE], len(names), reads, rng)
            if start:
                anndata.io.sparse_dataset(file["X"]).append(piece)
            else:
                anndata.io.write_elem(file, "X", piece, dataset_kwargs={"indptr_dtype": np.int64})
    return path


def streamed(folder, n_cells):
    rng = np.random.default_rng(0)
    labels, truth, bridge = (rng.integers(0, TYPES, count) for count in (30_000, n_cells, 5000))
    genes = [f"gene{number}" for number in range(GENES)], GENE_READS, rng
    peaks = [f"chr1:{1000 * number}-{1000 * number + 500}" for number in range(200_000)], PEAK_READS, rng
    parts = {"source": (labels, *genes), "target": (truth, *peaks)}
    parts |= {"paired-source": (bridge, *genes), "paired-target": (bridge, *peaks)}
    flags = [f"--{name}={write_cells(folder / f'{name}.h5ad', *part)}" for name, part in parts.items()]
    limits, model, out = (
        ("--workers", 2, "--memory-limit", "2GB"),
        folder / "model.zarr",
        folder / "labels.csv",
    )
    found = {"cells": n_cells, "query_bytes": (folder / "target.h5ad").stat().st_size}
    found["fit"] = watched("fit", *flags, f"--labels={folder}/source.h5ad:obs/type", "--out", model, *limits)
    found["predict"] = watched("predict", model, folder / "target.h5ad", "--out", out, *limits)
    return found | {"accuracy": float(np.mean(pd.read_csv(out)["label"] == truth))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=500_000, help="in the streamed query")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        result = streamed(Path(temporary), arguments.cells)
    record("cells_at_scale", {"streamed": result})
