"""Simulated spectra of mixtures, seen by an old instrument and a new one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

AXIS = np.arange(1100.0, 1580.0, 4.0)
PEAKS = np.random.default_rng(0).uniform(1100, 1580, (24, 2))
SIZES = np.concatenate([[0.05, 0.05], np.geomspace(0.3, 0.02, 22)])
"""The first two compounds are the ones to predict. Most of the others vary more."""


def spectra(amounts, axis, rng, shift=0.0, gain=1.0, baseline=0.0):
    bands = np.exp(-(((axis + shift - PEAKS[..., None]) / 14) ** 2)).sum(axis=1)
    rows = gain * (amounts * SIZES) @ bands + baseline * (axis / 1000) ** 2
    return rows + 0.1 * rng.normal(size=(len(rows), 1)) + 1e-3 * rng.normal(size=rows.shape)


@dataclass(frozen=True)
class Laboratory:
    source: pd.DataFrame
    y: np.ndarray
    target: pd.DataFrame
    truth: np.ndarray
    paired: tuple[pd.DataFrame, pd.DataFrame]

    def fit(self, model, y=None, **more):
        y = self.y if y is None else y
        return model.fit(self.source, y, **{"X_target": self.target, "paired": self.paired} | more)

    def error(self, predicted):
        return np.sqrt(((predicted - self.truth) ** 2).mean(axis=0))


def laboratory(seed=0, axis=AXIS, n_pairs=15, columns=0, n_labelled=100, **change):
    """`change` is the new instrument's shift, gain and baseline. The values have a deviation of about 1."""
    rng, change = np.random.default_rng(seed), {"shift": 1.0, "gain": 1.05, "baseline": 0.2} | change
    known, unknown, both = (5 + rng.normal(size=(count, 24)) for count in (n_labelled, 300, n_pairs))

    def old(amounts):
        return pd.DataFrame(spectra(amounts, AXIS, rng), columns=[f"{place:g}" for place in AXIS])

    def new(amounts):
        return pd.DataFrame(spectra(amounts, axis, rng, **change), columns=[f"{place:g}" for place in axis])

    y, truth = ((amounts + 0.1 * rng.normal(size=amounts.shape))[:, columns] for amounts in (known, unknown))
    return Laboratory(old(known), y, new(unknown), truth, (old(both), new(both)))
