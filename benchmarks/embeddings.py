"""Move from one sentence-embedding model to another with 300 texts embedded by both.

A classifier is carried from the old model to the new, and new queries are mapped into an old index.
Recall@10 is the share of the old model's own ten nearest texts that a mapped query finds.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from measuring import record
from scipy.linalg import svd
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import normalize

from sft_dask import SparseFeatureTransformer, TransferClassifier
from sft_dask.data import split_rows

N_PAIRS, N_QUERIES = 300, 500


def nearest(queries, index):
    return np.argpartition(-normalize(queries) @ index.T, 10, axis=1)[:, :10]


def recall(found, wanted):
    return 100 * float((found[:, :, None] == wanted[:, None, :]).any(axis=2).mean())


def one_run(old, new, labels, seed):
    paired, labelled, rest = split_rows(labels, N_PAIRS, 20, seed)
    model = TransferClassifier().fit(
        old[labelled], labels[labelled], X_target=new[rest], paired=(old[paired], new[paired])
    )
    found = {
        "accuracy": 100 * model.score(new[rest], labels[rest]),
        "agreement": 100 * model.verdict_.agreement.rate,
    }

    # The index is known only in the old space, so the new space is known only by the pairs.
    queries, index = rest[:N_QUERIES], old[np.concatenate([labelled, rest[N_QUERIES:]])]
    new_mean, old_mean = new[paired].mean(axis=0), old[paired].mean(axis=0)
    left, _, right = svd((new[paired] - new_mean).T @ (old[paired] - old_mean), full_matrices=False)
    plain_left, _, plain_right = svd(new[paired].T @ old[paired], full_matrices=False)
    mapped = {
        "sft_dask": SparseFeatureTransformer()
        .fit(new[paired], old[paired], X_target=index)
        .transform(new[queries]),
        "procrustes, centred": (new[queries] - new_mean) @ left @ right + old_mean,
        "procrustes": new[queries] @ plain_left @ plain_right,
        "ridge": RidgeCV(np.logspace(-3, 2, 11)).fit(new[paired], old[paired]).predict(new[queries]),
    }
    wanted = nearest(old[queries], index)
    return found | {f"recall, {name}": recall(nearest(rows, index), wanted) for name, rows in mapped.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    file = np.load(arguments.data / "banking77.npz")
    for first, second in (("minilm", "mpnet"), ("mpnet", "minilm")):
        scores = defaultdict(list)
        for run in range(arguments.runs):
            views = (normalize(file[name].astype(np.float64)) for name in (first, second))
            for name, value in one_run(*views, file["y"], run).items():
                scores[name].append(value)
        record(
            "embeddings", {f"{first} to {second}": {name: np.mean(values) for name, values in scores.items()}}
        )
