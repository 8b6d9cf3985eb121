"""Rows that are scans of one sample. `samples`, (n,), numbers the sample of each row from 0."""

import numpy as np
import pandas as pd


def renumbered(samples: np.ndarray | None, kept: np.ndarray) -> np.ndarray | None:
    """Number the samples of the `kept` rows again, in their order. None means that none repeats."""
    if samples is None:
        return None
    codes, distinct = pd.factorize(samples[kept])
    return codes if len(distinct) < len(codes) else None


def first_scans(samples: np.ndarray) -> np.ndarray:
    """Return the position of each sample's first row."""
    return np.unique(samples, return_index=True)[1]


def sample_means(rows: np.ndarray, samples: np.ndarray | None) -> np.ndarray:
    """Return the mean of each sample's rows, (n, k), without those that are NaN."""
    return rows if samples is None else pd.DataFrame(rows).groupby(samples).mean().to_numpy()


def scan_weights(samples: np.ndarray) -> np.ndarray:
    """Return weights of the rows with which each sample counts once."""
    return 1 / np.bincount(samples)[samples]
