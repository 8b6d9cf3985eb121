"""Find out whether the two spaces hold nearly the same features, and which feature is which.

Names and widths only propose a correspondence. The pairs have to confirm it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sft_dask.numerics.resampling import PROBE_ROWS, some_rows, subsample
from sft_dask.numerics.ridge import RidgePath
from sft_dask.preprocessing.spectra import wavelengths

Names = tuple[str, ...] | None

MIN_PAIRS = 3
PROBE_FEATURES = 128
MIN_FEATURES = 8
"""Fewer features cannot be ranked against each other, so they correspond only if their names do."""
MIN_CORRELATION = 0.5
WORST_RANK = 0.25
"""The share of other features that may resemble a feature more than its partner does. Chance is 0.5."""
GAIN_MUST_LEAVE = 0.6
"""The most of the held-out squared error that a richer model of the gain may leave, to be preferred."""
CLEAR_GAIN = 1.3
"""Spreads that differ by more than this factor need a gain, even if a baseline hides what it saves."""
NANOMETRES_PER_CENTIMETRE = 1e7


@dataclass(frozen=True)
class Prior:
    """Where each feature lies on an axis that the two spaces share.

    Attributes
    ----------
    kind : {"names", "wavelengths", "positions"}
        What the correspondence was read from.
    source_places, target_places : ndarray of shape (d_s,) and (d_t,)
        With "names", a target feature that the source lacks has NaN.
    gain : ndarray of shape (d_t,)
        How many times larger a change is in the target than in the source.
    """

    kind: str
    source_places: np.ndarray
    target_places: np.ndarray
    gain: np.ndarray

    def forward(self) -> sparse.csr_array:
        """Return the map that reads each target feature off the source, with no gain, (d_s, d_t)."""
        return _interpolation(self.source_places, self.target_places)

    def backward(self) -> sparse.csr_array:
        """Return the map that reads each source feature off the target, with no gain, (d_t, d_s)."""
        if self.kind == "names":
            return sparse.csr_array(self.forward().T)
        return _interpolation(self.target_places, self.source_places)

    def inverse(self) -> sparse.csr_array:
        """Return `backward`, with each target feature's gain taken out."""
        return self.backward().multiply(1 / self.gain[:, None]).tocsr()

    def source_shared(self) -> np.ndarray:
        """Say which source features the target measures too."""
        if self.kind == "names":
            return np.isin(self.source_places, self.target_places)
        return _within(self.source_places, self.target_places)

    def target_shared(self) -> np.ndarray:
        return _within(self.target_places, self.source_places)

    def distances(self, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return how far apart each two features are, as a share of the source's axis, (d_s, d_t)."""
        gaps = np.abs(self.source_places[:, None] - self.target_places[columns])
        if self.kind == "names":  # such features have no order, so all others are equally far
            return 0.1 * (gaps != 0)
        return np.minimum(gaps / np.ptp(self.source_places), 1)

    def nearness(self, reach: float) -> np.ndarray:
        """Return a correlation of source features that falls off over this share of the axis, (d_s, d_s)."""
        places = self.source_places
        if self.kind == "names":
            return np.eye(len(places))
        return np.exp(np.abs(places[:, None] - places) / (-reach * np.ptp(places)))


def find_prior(source: np.ndarray, target: np.ndarray, *names: Names) -> Prior | None:
    """Return the correspondence that the paired rows bear out best, or None if they bear out none."""
    if len(source) < MIN_PAIRS:
        return None
    rows = subsample(len(source), PROBE_ROWS)
    source, target = (_centred(side[rows]) for side in (source, target))
    best, best_rank = None, WORST_RANK
    for kind, *places in _proposals(source.shape[1], target.shape[1], *names):
        prior = Prior(kind, places[0], places[1], np.ones(target.shape[1]))
        rank = _partner_rank(prior, source, target)
        # The proposals come in order of their authority, so a later one has to be clearly better.
        if rank <= best_rank:
            best, best_rank = prior, rank / 2 - 1 / PROBE_FEATURES
    return best and replace(best, gain=_gain(source @ best.forward(), target))


def _proposals(
    source_width: int, target_width: int, source_names: Names, target_names: Names
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    source_axis, target_axis = wavelengths(source_names), wavelengths(target_names)
    positions = np.arange(source_width, dtype=float)
    if source_axis is not None and target_axis is not None:
        for factor in (1, 1e3, 1e-3):  # one side may be in micrometres
            yield "wavelengths", source_axis, factor * target_axis
        if target_axis.all():  # or in wavenumbers
            yield "wavelengths", source_axis, NANOMETRES_PER_CENTIMETRE / target_axis
    elif source_names and target_names:
        place = dict(zip(source_names, positions, strict=True))
        yield "names", positions, np.array([place.get(name, np.nan) for name in target_names])
    if min(source_width, target_width) >= MIN_FEATURES:
        yield "positions", positions, np.linspace(0, source_width - 1, target_width)


def _partner_rank(prior: Prior, source: np.ndarray, target: np.ndarray) -> float:
    """Return the typical share of features that resemble a target feature more than its partner does.

    All wavelengths of a spectrum rise and fall together, so correlation alone passes any order of them.
    What tells them apart lies in directions of small variance: in the part of each held-out pair that
    the other pairs cannot predict, once the movement common to all features is taken out.
    """
    shared = prior.target_shared()
    columns = some_rows(np.flatnonzero(shared & target.any(axis=0)), PROBE_FEATURES)
    if max(shared.mean(), prior.source_shared().mean()) < 0.5 or not columns.size:
        return 1.0
    sides = source @ prior.forward()[:, columns], target[:, columns]
    expected, found = map(_unit_columns, sides)
    correlation = np.median((expected * found).sum(axis=0))
    if abs(correlation) < MIN_CORRELATION and len(columns) >= MIN_FEATURES:
        # Each scan may have a baseline of its own, which hides what the two have in common.
        level = [_unit_columns(side - side.mean(axis=1, keepdims=True)) for side in sides]
        correlation = np.median((level[0] * level[1]).sum(axis=0))
    if abs(correlation) < MIN_CORRELATION:
        return 1.0
    if len(columns) < MIN_FEATURES:
        return 0.0 if prior.kind == "names" else 1.0
    both = np.hstack([expected, found])
    held_out = np.hsplit(both - RidgePath(both).fit(both, np.ones(1)).left_out, 2)
    expected, found = (_unit_columns(side - side.mean(axis=1, keepdims=True)) for side in held_out)
    similarity = np.sign(correlation) * found.T @ expected
    ahead = (similarity >= similarity.diagonal()[:, None] - 1e-9).sum(axis=1) - 1
    return float(np.median(ahead)) / (len(columns) - 1)


def _gain(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Return 1, one factor or a factor for each feature: the simplest that held-out pairs allow."""
    gain = np.ones(found.shape[1])
    varies = expected.any(axis=0) & found.any(axis=0)
    expected, found = expected[:, varies], found[:, varies]
    squares = (expected**2).sum(axis=0)
    # A ratio of spreads, since noise in the source would bias a slope towards zero.
    ratios = np.sqrt((found**2).sum(axis=0) / squares)
    # Transmittance falls where absorbance rises, and a derivative changes sign with the order of its axis.
    ratios *= 1 if np.median((expected * found).sum(axis=0)) >= 0 else -1
    leverage = np.minimum(expected**2 / squares / (1 - 1 / len(found)), 0.99)

    def log_error(residuals: np.ndarray) -> float:
        return float(np.log((residuals**2).sum(axis=0) / (found**2).sum(axis=0) + 1e-12).mean())

    alike = 1 / CLEAR_GAIN < np.median(ratios) < CLEAR_GAIN
    least = log_error(found - expected) if alike else np.inf
    for trial, spare in ((np.median(ratios), 1.0), (ratios, 1 - leverage)):
        error = log_error((found - trial * expected) / spare)
        if error < least + np.log(GAIN_MUST_LEAVE):
            gain[varies], least = trial, error
    return gain


def _interpolation(known: np.ndarray, wanted: np.ndarray) -> sparse.csr_array:
    """Interpolate linearly, and hold the end values beyond the ends. A place of NaN gets nothing."""
    order, columns = known.argsort(), np.flatnonzero(~np.isnan(wanted))
    place = np.interp(wanted[columns], known[order], np.arange(len(known)))
    below = place.astype(int)
    rows = order[np.concatenate([below, np.minimum(below + 1, len(known) - 1)])]
    shares = np.concatenate([1 - (place - below), place - below])
    return sparse.csr_array((shares, (rows, np.tile(columns, 2))), shape=(len(known), len(wanted)))


def _within(places: np.ndarray, axis: np.ndarray) -> np.ndarray:
    step = np.ptp(axis) / max(len(axis) - 1, 1)
    return (places >= axis.min() - step) & (places <= axis.max() + step)


def _centred(rows: np.ndarray) -> np.ndarray:
    deviations = rows - rows[0]  # a constant column is then exactly zero
    return deviations - deviations.mean(axis=0)


def _unit_columns(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=0)
    return rows / np.where(lengths > 1e-150, lengths, np.inf)
