"""The default classifier's accuracy with pairs from `pick_pairs`, and with as many random ones.

Each split sets aside 20 labelled rows a class and 1,000 target rows. Pairs come from the other rows, so that
every way of choosing them is scored on the same target rows.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from measuring import record

from sft_dask import TransferClassifier, TransferWarning, pick_pairs

SUITES = {
    "digits": ("mfeat", [("fou", "fac"), ("fac", "kar"), ("kar", "pix"), ("pix", "fou")]),
    "cbmc": ("cbmc", [("rna", "adt"), ("adt", "rna")]),
}
PAIRS = (25, 30, 40)
"""The number of pairs goes round with the seed."""
LABELLED_PER_CLASS, TARGET_ROWS = 20, 1000


def scores(source, target, y, seed):
    """Return the accuracy, and the verdict's agreement, for each way of choosing the pairs."""
    order, count = np.random.default_rng(seed).permutation(len(y)), PAIRS[seed % len(PAIRS)]
    known = np.concatenate([order[y[order] == label][:LABELLED_PER_CLASS] for label in np.unique(y)])
    scored, pool = np.split(order[~np.isin(order, known)], [TARGET_ROWS])
    choices = {
        "random": pool[:count],
        "picked in the source": pool[pick_pairs(source[pool], count, random_state=seed)],
        "picked in the target": pool[pick_pairs(target[pool], count, random_state=seed)],
    }
    found = {}
    for name, rows in choices.items():
        model = TransferClassifier().fit(
            source[known], y[known], X_target=target[scored], paired=(source[rows], target[rows])
        )
        found[name] = model.score(target[scored], y[scored]), model.verdict_.agreement.rate
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder with mfeat.npz and cbmc.npz.")
    parser.add_argument("--seeds", type=int, default=9)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", TransferWarning)
    for suite, (file, tasks) in SUITES.items():
        views = dict(np.load(arguments.data / f"{file}.npz"))
        runs = [
            scores(views[source], views[target], views["y"], seed)
            for source, target in tasks
            for seed in range(arguments.seeds)
        ]
        means = {name: 100 * np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
        table = {name: {"accuracy": mean[0], "agreement": mean[1]} for name, mean in means.items()}
        record("picking", {suite: {"fits": len(runs)} | table})
