"""Seeded tasks for the calibration benchmark. In each, the paired, labelled and target rows are disjoint."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from sklearn.cross_decomposition import PLSRegression


@dataclass(frozen=True)
class Task:
    source: np.ndarray
    y: np.ndarray
    paired_source: np.ndarray
    paired_target: np.ndarray
    target: np.ndarray
    y_target: np.ndarray  # for scoring only
    axes: tuple[np.ndarray, np.ndarray] | None  # the wavelengths of the two spaces
    alike: bool  # whether the peers may take the two for the same kind of spectrum

    def log_errors(self, predicted):
        return np.log(np.sqrt(((predicted - self.y_target) ** 2).mean(axis=0)) / self.y.std(axis=0))

    def frames(self, step=1):
        """Return the source, the target and the pairs, with every `step`th of their wavelengths as names."""
        sides = [self.source, self.target, self.paired_source, self.paired_target]
        for place, axis in enumerate(2 * (self.axes or ())):
            sides[place] = pd.DataFrame(sides[place], columns=[f"{x:g}" for x in axis]).iloc[:, ::step]
        return sides[0], sides[1], tuple(sides[2:])


@cache
def _arrays(path):
    with np.load(path) as file:
        return {key: file[key].astype(float) for key in file if file[key].dtype.kind in "fiu"}


def _split(source, target, y, seed, labelled, pairs, axes=None, alike=False):
    paired, known, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [pairs, pairs + labelled])
    rest = rest[:1000]
    return Task(source[known], y[known], source[paired], target[paired], target[rest], y[rest], axes, alike)


def instruments(data, seed, *, file, directions, columns, labelled, alike=True, change=None):
    views = _arrays(data / f"{file}.npz")
    for old, new in directions:
        target, axis = views[new], views[f"{new}_axis"]
        if change:
            target, axis = change(target, axis, np.random.default_rng(seed))
        axes = views[f"{old}_axis"], axis
        yield _split(views[old], target, views["y"][:, columns], seed, labelled, 15, axes, alike)


def shifted(spectra, axis, rng):
    """The wavelengths are off by 0.5 to 2 steps, unknown to the instrument."""
    true = axis + (axis[1] - axis[0]) * np.linspace(2.0, 0.5, len(axis))
    return CubicSpline(axis, spectra, axis=1)(np.minimum(true, axis[-1])), axis


def coarser(spectra, axis, rng):
    """Broader bands, a third as many wavelengths, and a shorter range."""
    new = np.linspace(axis[25], axis[-40], len(axis) // 3)
    return CubicSpline(axis, gaussian_filter1d(spectra, 2, axis=1), axis=1)(new), new


def drifting(spectra, axis, rng):
    """A gain of 0.5 to 0.8 along the axis, and a sloping baseline that changes with each scan."""
    slope, size = np.linspace(-1, 1, len(axis)), spectra.std(axis=0).mean()
    baseline = size * (1 + 0.2 * rng.normal(size=(len(spectra), 2))) @ np.stack([slope**0, slope])
    return spectra * (0.65 + 0.15 * slope) + baseline, axis


def twins(data, seed, *, file, old, new, column, labelled):
    """Instruments of one make: an offset, and a tenth of two real instruments' differences.

    The values are those of a smooth calibration of all the rows, with noise of a tenth of their spread.
    """
    views, rng = _arrays(data / f"{file}.npz"), np.random.default_rng(seed)
    source, other = (gaussian_filter1d(views[name], 3, axis=1) for name in (old, new))
    y = PLSRegression(10, scale=False).fit(source, views["y"][:, [column]]).predict(source)
    y += rng.normal(0, 0.1 * y.std(), y.shape)
    target = source + 0.1 * (other - source) + (other - source).mean(axis=0)
    yield _split(source, target, y, seed, labelled, 15, (views[f"{old}_axis"],) * 2, True)


def grain(data, seed, *, widths=(20, 60), refilling=1.0, noise=3e-5, shift=0.03, gain=0.005):
    """Simulated transmission through grain, at 741 wavelengths, on three instruments of one make.

    The bands are broad, with these `widths` in nm. `refilling` the cup changes the path length, the scatter
    and the kernels in the beam. The instruments differ by a baseline, and by a `shift` in nm and a `gain`.
    """
    rng, axis, count = np.random.default_rng(seed), np.arange(730, 1100.5, 0.5), 400
    centres, spans = rng.uniform(720, 1110, (3, 14, 1)), rng.uniform(*widths, (3, 14, 1))
    amounts, lengths = rng.normal(size=(count, 14)), 1 + rng.normal(0, 0.08, (count, 1))
    sizes, curves = 0.01 * 0.75 ** np.arange(14), np.polynomial.legendre.legvander((axis - 915) / 185, 4).T

    def scan():
        true = axis + rng.normal(0, shift)
        bands = np.exp(-(((true - centres) / spans) ** 2)).sum(axis=0)
        seen = (amounts + rng.normal(0, 0.04 * refilling, amounts.shape)) * sizes
        rows = 2.5 + 0.3 * np.exp(-(((true - 985) / 45) ** 2)) - 0.2 * curves[1] + seen @ bands
        rows *= lengths + rng.normal(0, gain) + rng.normal(0, 0.01 * refilling, (count, 1))
        scatter = rng.normal(0, 0.02, 5) + rng.normal(0, 0.01 * refilling, (count, 5))
        rows += scatter * 0.3 ** np.arange(5) @ curves
        return rows + gaussian_filter1d(rng.normal(0, noise, rows.shape), 6, axis=1)

    old, y = scan(), amounts[:, [3]] + rng.normal(0, 0.07, (count, 1))
    for new in (scan(), scan()):
        yield _split(old, new, y, seed, 130, 15, (axis, axis), True)


def cells(data, seed):
    """Three electrical properties of neurons from their genes, and two surface proteins from other ones."""
    neurons, blood = _arrays(data / "patchseq.npz"), _arrays(data / "cbmc.npz")
    yield _split(neurons["ephys"][:, :-3], neurons["rna"], neurons["ephys"][:, -3:], seed, 300, 60)
    yield _split(blood["adt"][:, :-2], blood["rna"], blood["adt"][:, -2:], seed, 500, 40)


def digits(data, seed):
    """Two Karhunen-Loeve coefficients of a digit's image, from two other descriptions of it."""
    views = _arrays(data / "mfeat.npz")
    for old, new in (("fac", "fou"), ("fou", "fac")):
        yield _split(views[old], views[new], views["kar"][:, 2:4], seed, 300, 60)


def sentences(data, seed):
    """How near a question lies to two intents' centres in MPNet's space, from MiniLM's embedding."""
    views = _arrays(data / "banking77.npz")
    centres = np.array([views["mpnet"][views["y"] == intent].mean(axis=0) for intent in (5, 40)])
    yield _split(views["mpnet"], views["minilm"], views["mpnet"] @ centres.T, seed, 1000, 40)


corn = partial(instruments, file="corn", columns=[0, 1, 2, 3], labelled=40)
tablets = partial(instruments, file="tablets", columns=[2], labelled=300)


def simulated(data, seed, *, change):
    yield from corn(data, seed, directions=[("mp6", "mp5")], change=change)
    yield from tablets(data, seed, directions=[("inst2", "inst1")], change=change)


MAIN = {
    "corn": partial(corn, directions=[("m5", "mp5"), ("m5", "mp6"), ("mp5", "mp6")]),
    "tablets": partial(tablets, directions=[("inst1", "inst2"), ("inst2", "inst1")]),
    "emulsions": partial(
        instruments,
        file="emulsions",
        directions=[("nir", "raman"), ("raman", "nir")],
        columns=[0, 1],
        labelled=30,
        alike=False,
    ),
}
OTHERS = {
    "corn, other directions": partial(corn, directions=[("mp6", "m5"), ("mp6", "mp5")]),
    "shifted": partial(simulated, change=shifted),
    "coarser": partial(simulated, change=coarser),
    "drifting": partial(simulated, change=drifting),
    "cells": cells,
    "digits": digits,
    "sentences": sentences,
}
ONE_MAKE = {
    "twin tablets": partial(twins, file="tablets", old="inst1", new="inst2", column=2, labelled=130),
    "twin corn": partial(twins, file="corn", old="m5", new="mp5", column=2, labelled=45),
    "grain": grain,
    "grain, shifted": partial(grain, shift=0.4),
    "grain, other gain": partial(grain, shift=0.15, gain=0.08),
    "twin tablets, reversed": partial(
        twins, file="tablets", old="inst2", new="inst1", column=0, labelled=130
    ),
    "twin corn, starch": partial(twins, file="corn", old="mp6", new="m5", column=3, labelled=45),
    "grain, broader bands": partial(grain, widths=(35, 80), refilling=0.5, noise=1e-5),
    "grain, noisier": partial(grain, widths=(12, 40), refilling=1.5, noise=3e-4),
}
SUITES = MAIN | OTHERS | ONE_MAKE
