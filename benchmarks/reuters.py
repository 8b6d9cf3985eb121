"""Transfer Reuters topics from English to French, with and without TF-IDF and SVD.

    python benchmarks/reuters.py DATA_FOLDER [--seeds 5]

DATA_FOLDER/reuters holds en.npz and fr.npz (SciPy sparse, row i the same story in both) and y.npy.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import sparse

from sft_dask import SparseFeatureTransformer, TransferClassifier

N_PAIRS, N_LABELLED = 200, 500
RECIPES = ("svd:200", "tfidf,svd:200")


def accuracy(english, french, topics, recipe, seed):
    """Accuracy in percent on French stories that are neither paired nor labelled in English."""
    order = np.random.default_rng(seed).permutation(len(topics))
    pairs, labelled, target = np.split(order, [N_PAIRS, N_PAIRS + N_LABELLED])
    model = TransferClassifier(SparseFeatureTransformer(source_prepare=recipe, target_prepare=recipe))
    model.fit(
        english[labelled], topics[labelled], X_target=french[target], paired=(english[pairs], french[pairs])
    )
    return 100 * model.score(french[target], topics[target])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    folder = arguments.data / "reuters"
    english, french = (sparse.csr_array(sparse.load_npz(folder / f"{name}.npz")) for name in ("en", "fr"))
    topics = np.load(folder / "y.npy")
    print(f"{'commonest topic':16} {100 * np.bincount(topics).max() / len(topics):.1f}%")
    for recipe in RECIPES:
        start = time.perf_counter()
        scores = [accuracy(english, french, topics, recipe, seed) for seed in range(arguments.seeds)]
        seconds = (time.perf_counter() - start) / arguments.seeds
        print(f"{recipe:16} {np.mean(scores):.1f}% (s.d. {np.std(scores):.1f}), {seconds:.0f} s a fit")


if __name__ == "__main__":
    main()
