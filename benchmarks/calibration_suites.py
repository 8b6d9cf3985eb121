"""Seeded tasks for the calibration benchmark. In each, the paired, labelled and target rows are disjoint."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d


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
SUITES = MAIN | OTHERS
