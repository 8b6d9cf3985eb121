"""The map between spaces that hold nearly the same features: a prior map, plus a sparse band around it.

With the prior A0, the distances W between features and the pairs centred on their own means, the solver
finds the change D = A - A0 that minimises

    1/2 |Ps D - (Pt - Ps A0)|^2 + ridge/2 |D|^2 + gamma sum_ij W_ij |D_ij|
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.inputs.statistics import Statistics
from sft_dask.io.archives.stages import Stages
from sft_dask.mapping.folds import MIN_PAIRS, ROUGH, ROUGH_ITERATIONS, Fold, HeldOut
from sft_dask.mapping.prior import Prior, find_prior
from sft_dask.mapping.selection import PROBE_COLUMNS, STAGE, Choice
from sft_dask.mapping.solving import solve_here_or_on_workers
from sft_dask.numerics.clustering import means_of, microaggregate
from sft_dask.numerics.linalg import inner
from sft_dask.numerics.plain_maps import FactoredMap, plain_maps
from sft_dask.numerics.replicates import first_scans, sample_means
from sft_dask.numerics.resampling import split_folds, subsample
from sft_dask.numerics.ridge import RidgePath
from sft_dask.progress import report
from sft_dask.settings.fit import MapSettings
from sft_dask.solver.problem import Problem
from sft_dask.solver.solve import solve
from sft_dask.solver.state import Settings, Solution
from sft_dask.stats.scaling import AffineMap, Scale
from sft_dask.stats.summary import MAX_PAIRS, SufficientStatistics

BAND_PATH = ((100.0, 1.0), (10.0, 0.1), (1.0, 0.1), (0.1, 0.1), (0.0, 0.01))
"""Ever wider bands: gamma in units of the noise's correlation with a feature, and the ridge in units of
a row's mean squared length."""
WIDER_MUST_LEAVE = 0.9
"""The most of the held-out error that a wider band may leave, to be preferred."""
SMOOTH = 0.5
CLOSE, VERY_CLOSE = 0.3, 0.03
"""A prior that leaves less than this share of a typical feature's variance needs no other proof."""
PAIRS_PER_FEATURE = 2
"""With more pairs than this for each source feature, the pairs fix a dense map by themselves."""
SHOWN_GROUPS, N_FOLDS = 12, 3


@dataclass(frozen=True)
class Band:
    """The prior of a map, and the means of a few groups of pairs in prepared units, for a report to draw."""

    prior: Prior
    source_rows: np.ndarray
    target_rows: np.ndarray


def confirmed_prior(statistics: Statistics, settings: MapSettings) -> Prior | None:
    """Return how the features correspond, if the weights are left open and the pairs confirm it."""
    defaults = MapSettings()
    open_ended = ("penalty", "gamma", "alpha", "ridge", "scaling", "solver")
    if any(getattr(settings, name) != getattr(defaults, name) for name in open_ended):
        return None
    if settings.covariance_weight not in ("auto", defaults.covariance_weight):
        return None
    pairs = statistics.sufficient.pairs.scans or statistics.sufficient.pairs
    source, target = (sample_means(side, pairs.samples) for side in (pairs.source, pairs.target))
    names = statistics.source.prepared_names, statistics.target.prepared_names
    return find_prior(source, target, *names)


class BandedFit:
    """The scaled pairs and prior, from which the banded map and those of its folds are solved.

    `source`, `target` and `missed` have one scan of each sample, and `scans` all of the first and last.
    """

    def __init__(self, sufficient: SufficientStatistics, prior: Prior) -> None:
        scans = sufficient.pairs.scans or sufficient.pairs
        self.scaling = "global" if np.ptp(prior.gain) == 0 else "standard"
        self.scales = source, target = sufficient.scales(self.scaling)
        self.means = scans.source.mean(axis=0), scans.target.mean(axis=0)
        self.prior_map = prior.forward().multiply(source.divisor[:, None]).tocsr()
        self.prior_map = self.prior_map.multiply(prior.gain / target.divisor).tocsr()
        ours, theirs = _centred(scans.source) / source.divisor, _centred(scans.target) / target.divisor
        self.scans, self.samples = (ours, theirs - ours @ self.prior_map), scans.codes
        first = first_scans(self.samples)
        self.source, self.target, self.missed = ours[first], theirs[first], self.scans[1][first]
        shown = microaggregate(self.source, SHOWN_GROUPS)
        sides = (sample_means(side, scans.samples) for side in (scans.source, scans.target))
        self.band = Band(prior, *(means_of(side, shown) for side in sides))

    @classmethod
    def if_it_applies(cls, statistics: Statistics, settings: MapSettings) -> BandedFit | None:
        pairs = statistics.sufficient.pairs
        if pairs.joint or pairs.count > min(PAIRS_PER_FEATURE * pairs.source.shape[1], MAX_PAIRS):
            return None
        if (prior := confirmed_prior(statistics, settings)) is None:
            return None
        fit = cls(statistics.sufficient, prior)
        domains = statistics.sufficient.source, statistics.sufficient.target
        can_match = all(domain.moments.count > pairs.count for domain in domains)
        return fit if fit._is_close(strictly=can_match and not fit._are_curves()) else None

    def choose(self, seed: int) -> Choice:
        """Take the narrowest band that no wider one clearly beats on held-out pairs.

        The measure is the geometric mean of the squared error along all the target's principal axes, so
        that an axis of small variance, where a calibration's signal lies, counts as much as the first.
        """
        report(STAGE, 0, 1)
        count = len(self.source)
        unit = float(np.sqrt(count * np.mean(self.source**2) * np.mean(self.missed**2)))
        length = inner(self.source, self.source) / count
        path = [Choice(self.scaling, gamma * unit, 0.0, ridge * length) for gamma, ridge in BAND_PATH]
        best = path[0]
        if count >= 2 * N_FOLDS:
            columns = subsample(self.target.shape[1], PROBE_COLUMNS)
            axes = np.linalg.eigh(self.target[:, columns].T @ self.target[:, columns])[1]
            errors, least = self._held_out_errors(path, columns, seed) @ axes, np.inf
            means = np.log((errors**2).mean(axis=1) + 1e-20).mean(axis=1)
            for choice, error in zip(path, means, strict=True):
                if error < least + np.log(WIDER_MUST_LEAVE):
                    best, least = choice, error
        report(STAGE, 1, 1)
        return best

    def solve(self, choice: Choice, settings: MapSettings, stages: Stages) -> tuple[AffineMap, Solution]:
        problem = self._problem(choice, np.arange(len(self.source)))
        solution = solve_here_or_on_workers(problem, settings, stages, stage="Solving for the band")
        mapping, (source, target) = solution.mapping + self.prior_map, self.scales
        # Unpaired rows differ in their mean by chance, so only the pairs say how the baselines differ.
        offset = self.means[1] - source.apply(self.means[0]) @ mapping * target.divisor
        return AffineMap(source, mapping, Scale(offset, target.divisor)), replace(solution, mapping=mapping)

    def hold_out(self, choice: Choice, settings: MapSettings) -> HeldOut:
        count, folds = len(self.source), []
        if count >= MIN_PAIRS:
            rough = replace(settings, **ROUGH, max_iter=ROUGH_ITERATIONS)
            penalty = RidgePath(self.source).fit(self.target).penalty
            for number, held in enumerate(split_folds(count, N_FOLDS, settings.random_state), 1):
                kept, stage = np.delete(np.arange(count), held), f"Holding out fold {number} of {N_FOLDS}"
                change = solve_here_or_on_workers(self._problem(choice, kept), rough, stage=stage).mapping
                source, target = (_centred(side[kept]) for side in (self.source, self.target))
                plain = plain_maps(source.T @ source, source.T @ target, penalty, len(kept), target)
                folds.append(Fold(held, FactoredMap(change + self.prior_map), *plain))
        return HeldOut(self.source, self.target, tuple(folds))

    def _are_curves(self) -> bool:
        """Say whether neighbouring features move together, as those of a spectrum do."""
        rows = self.source[:, self.band.prior.source_places.argsort()]
        lengths = np.linalg.norm(rows, axis=0)
        correlations = np.vecdot(rows[:, 1:].T, rows[:, :-1].T) / (lengths[1:] * lengths[:-1] + 1e-300)
        return bool(correlations.size and np.median(correlations) > SMOOTH)

    def _is_close(self, strictly: bool) -> bool:
        """Say whether the prior leaves little, or at least less than a ridge map alone does.

        An embedding and its fine-tuned successor share most of their axes, but what the prior leaves of them
        is a rotation, which no band holds and unpaired rows reveal. Such spaces are judged `strictly`.
        """
        columns = subsample(self.target.shape[1], PROBE_COLUMNS)
        target, missed, ridge = self.target[:, columns], self.missed[:, columns], RidgePath(self.source)
        with_prior, without = (((own - ridge.fit(own).left_out) ** 2).sum(axis=0) for own in (missed, target))
        share = np.median(with_prior / ((target**2).sum(axis=0) + 1e-300))
        if strictly:
            return bool(share < VERY_CLOSE)
        return bool(share < CLOSE or with_prior.sum() < without.sum())

    def _held_out_errors(self, path: list[Choice], columns: np.ndarray, seed: int) -> np.ndarray:
        """Columns are separate problems, so a few can stand for all. The result is (path, pairs, columns)."""
        count = len(self.source)
        errors = np.zeros((len(path), count, len(columns)))
        for held in split_folds(count, N_FOLDS, seed):
            kept = np.delete(np.arange(count), held)
            source, missed = (side[held] - side[kept].mean(axis=0) for side in (self.source, self.missed))
            problem = self._problem(path[0], kept, columns)
            for step, choice in enumerate(path):
                problem = replace(problem, gamma=choice.gamma, ridge=choice.ridge)
                change = solve(problem, Settings(tol=1e-2, max_iter=ROUGH_ITERATIONS)).mapping
                errors[step, held] = source @ change - missed[:, columns]
        return errors

    def _problem(
        self, choice: Choice, kept: np.ndarray, columns: np.ndarray | slice = slice(None)
    ) -> Problem:
        rows = np.isin(self.samples, kept)
        weight = np.sqrt(len(kept) / rows.sum())  # more scans are not more pairs
        source, missed = (weight * _centred(own[rows]) for own in (self.scans[0], self.scans[1][:, columns]))
        gram = source.T @ source
        return Problem(
            gram,  # the two covariances have no weight
            np.eye(missed.shape[1]),
            gram,
            source.T @ missed,
            inner(missed, missed),
            gamma=choice.gamma,
            covariance_weight=0.0,
            ridge=choice.ridge,
            n_pairs=len(source),
            entry_weights=self.band.prior.distances(columns),
        )


def _centred(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(axis=0)
