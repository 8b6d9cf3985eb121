"""The digits that ship with the package. See README.md beside this file for their credit."""

from importlib import resources

import numpy as np

CREDIT = "UCI Multiple Features, by Robert P. W. Duin"


def load_digits() -> dict[str, np.ndarray]:
    """Return the four views "fou", "fac", "kar" and "pix" of 2,000 digits, and their labels "y"."""
    with (resources.files(__name__) / "mfeat.npz").open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


def split_rows(
    labels: np.ndarray, n_pairs: int, labelled_per_class: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw disjoint paired, labelled and target rows, as the paper's protocol does."""
    order = np.random.default_rng(seed).permutation(len(labels))
    paired, rest = order[:n_pairs], order[n_pairs:]
    labelled = np.concatenate(
        [rest[labels[rest] == label][:labelled_per_class] for label in np.unique(labels)]
    )
    return paired, labelled, rest[~np.isin(rest, labelled)]
