"""What the field does by hand: its usual preparation, perhaps Harmony, and then a bridge method.

These are our own versions in Python. Seurat itself is not run. Harmony is harmonypy 0.0.10, if installed.
"""

import logging
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from sklearn.preprocessing import normalize, scale

from sft_dask.preprocessing.names import places_by_name

RANK, GENES, VOTERS = 30, 2000, 20


def in_common(cells, bridge, assay):
    """Return the counts of both, stacked, in the features that both have."""
    places = places_by_name([list(cells.var_names)], [list(bridge.var_names)], assay)
    return sparse.vstack([cells.X[:, places[places >= 0]], bridge.X[:, places >= 0]], format="csr")


def _reduced(rows, rank):
    return TruncatedSVD(rank, n_iter=5, n_oversamples=20, random_state=0).fit_transform(rows)


def _scaled(rows):
    return scale(rows.astype(float)).clip(-10, 10)


def principal_components(counts, n_reference):
    """Counts per 10,000, the reference's most dispersed genes, log1p, scaling and PCA."""
    rates = 1e4 * normalize(counts, "l1")
    reference = rates[:n_reference]
    genes = pd.DataFrame(
        {"mean": np.ravel(reference.mean(0)), "square": np.ravel(reference.power(2).mean(0))}
    )
    genes = genes[reference.getnnz(axis=0) >= 5]
    dispersions = np.log(genes["square"] / genes["mean"] - genes["mean"] + 1e-9)
    bins = dispersions.groupby(pd.qcut(genes["mean"], 20, duplicates="drop"), observed=True)
    chosen = ((dispersions - bins.transform("mean")) / bins.transform("std")).nlargest(GENES).index
    return _reduced(_scaled(np.log1p(rates[:, chosen].toarray())), RANK)


def latent_semantic_index(counts):
    """Signac's TF-IDF and SVD, without the axis that follows the depth most."""
    rarity = counts.shape[0] / np.maximum(np.ravel(counts.sum(0)), 1)
    scores = _scaled(_reduced((normalize(counts, "l1") @ sparse.diags(1e4 * rarity)).log1p(), RANK + 1))
    depth = scale(np.log1p(np.ravel(counts.sum(1)), dtype=float))
    return np.delete(scores, np.abs(depth @ scores).argmax(), axis=1)


def centred_log_ratio(counts):
    return scale(np.log1p(counts.toarray(), dtype=float), axis=1, with_std=False)


def harmonised(rows, n_first):
    import harmonypy

    logging.getLogger("harmonypy").setLevel(logging.ERROR)
    batches = pd.DataFrame({"set": np.where(np.arange(len(rows)) < n_first, "cells", "bridge")})
    return harmonypy.run_harmony(rows, batches, "set", nclust=30, max_iter_kmeans=8, verbose=False).Z_corr.T


def dictionary(rna, other):
    """After Seurat 5: write a cell as weights of bridge cells, on the eigenvectors of the bridge's graph."""
    graph = kneighbors_graph(np.hstack([normalize(rna), normalize(other)]), min(20, len(rna) // 10))
    graph = graph.maximum(graph.T).toarray()
    degrees = np.sqrt(graph.sum(axis=1))
    count = min(50, len(rna) // 5)
    leading = len(rna) - count - 1, len(rna) - 2
    atoms = linalg.eigh(graph / np.outer(degrees, degrees), subset_by_index=leading)[1]
    return [np.linalg.pinv(side, 0.02) @ atoms for side in (rna, other)]


def cca(rna, other):
    """Ridge CCA, with each axis weighted by its correlation."""
    whiteners = []
    for side in (rna, other):
        variances, axes = np.linalg.eigh(side.T @ side)
        whiteners.append(axes / np.sqrt(variances + 0.1 * variances.mean()))
    left, correlations, right = np.linalg.svd((rna @ whiteners[0]).T @ other @ whiteners[1], False)
    return whiteners[0] @ left * correlations, whiteners[1] @ right.T * correlations


def predictions(task):
    """Yield each peer's name and its labels for the query."""
    n_reference, n_query = len(task.reference), len(task.query)
    genes = principal_components(in_common(task.reference, task.bridge_rna, "rna"), n_reference)
    if task.query.n_vars > 1000:
        features = latent_semantic_index(in_common(task.query, task.bridge_other, "atac"))
    else:
        features = centred_log_ratio(in_common(task.query, task.bridge_other, "adt"))
    prepared = {"": (genes, features)}
    if task.batched and find_spec("harmonypy"):
        prepared["Harmony, "] = harmonised(genes, n_reference), harmonised(features, n_query)
    for correction, (genes, features) in prepared.items():
        reference, rna = np.split(genes - genes[n_reference:].mean(axis=0), [n_reference])
        query, other = np.split(features - features[n_query:].mean(axis=0), [n_query])
        for name, method in (("dictionary", dictionary), ("CCA", cca)):
            of_rna, of_other = method(rna, other)
            vote = KNeighborsClassifier(VOTERS, weights="distance")
            vote.fit(normalize(reference @ of_rna), task.labels)
            yield correction + name, vote.predict(normalize(query @ of_other))
