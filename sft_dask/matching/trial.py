"""Let matched unpaired rows join the pairs, if held-out pairs show that the map gains by them.

Matching is tried in steps of rising cost, and is dropped at the first that held-out pairs speak against.
Each fold learns its own matches without its held-out pairs, so those have no part in what they judge.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sft_dask.execution.tasks import Task
from sft_dask.inputs.statistics import Statistics
from sft_dask.io.archives.stages import Stages
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.taken import at_most
from sft_dask.io.rows import Rows
from sft_dask.mapping.folds import HeldOut
from sft_dask.mapping.recall import standard_error
from sft_dask.mapping.rotation import have_one_length
from sft_dask.mapping.selection import Choice
from sft_dask.mapping.solving import solve_here_or_on_workers
from sft_dask.matching.coordinates import Coordinates
from sft_dask.matching.guard import Comparison, Judge
from sft_dask.matching.maps import COARSE_ROUNDS, COARSE_ROWS, COARSE_WIDTH, FINE_WIDTH, Samples
from sft_dask.matching.objective import MatchedObjective
from sft_dask.matching.self_learning import TURNS, CrossProducts
from sft_dask.matching.streamed import Pool, match_all
from sft_dask.numerics.duplicates import distinct_rows, unmatchable
from sft_dask.numerics.linalg import inner
from sft_dask.progress import report
from sft_dask.settings.fit import MIN_MATCHED, MapSettings
from sft_dask.solver.state import Solution
from sft_dask.stats.summary import SufficientStatistics, with_few_pairs

MORE_ROWS = 1.5
"""An input is streamed if it has this many times the rows of its sample."""
PROBE_ROUNDS, UNSEEN_VARIANCE = 3, 0.05
"""The probe is judged leniently if its few axes miss this share of each domain's variance."""
STAGE = "Trying matches"
NONE_HELD = np.arange(0)


@dataclass(frozen=True)
class Matching:
    """Whether matched unpaired rows joined the pairs, and what held-out true pairs said of that.

    Attributes
    ----------
    kept : bool
    source_rows, target_rows : int
        The unpaired rows that the map learnt from. They are 0 unless it was kept.
    with_matches, pairs_alone : float
        The share of its partner's ten nearest sampled target rows that a held-out pair finds.
    """

    kept: bool
    source_rows: int
    target_rows: int
    with_matches: float
    pairs_alone: float


@dataclass(frozen=True)
class Matched:
    """A solution with the matches, and the folds as they are with theirs.

    `lead` is the one fold that went on to match all the rows, if any did. It alone is like the final map.
    """

    choice: Choice
    solution: Solution
    inverse: np.ndarray
    held: HeldOut
    lead: int | None


def may_match(sufficient: SufficientStatistics, settings: MapSettings) -> bool:
    """Say, from sizes alone, whether matching is worth a trial."""
    pairs, counts = sufficient.pairs, [side.moments.count for side in (sufficient.source, sufficient.target)]
    return (
        sufficient.source.sample is not None
        and sufficient.target.sample is not None
        and settings.matches(pairs.count, pairs.source.shape[1], *counts)
    )


def match_unpaired(
    statistics: Statistics, settings: MapSettings, choice: Choice, held: HeldOut, stages: Stages
) -> tuple[Matching | None, Matched | None]:
    """Return what the verdict says of matching, if it was tried, and its result, if it was kept."""
    sufficient = with_few_pairs(statistics.sufficient)
    if not may_match(sufficient, settings):
        return None, None
    report(STAGE, 0, 3)
    rows = _unpaired_samples(sufficient, settings)
    if min(map(len, rows)) < MIN_MATCHED:
        report(STAGE, 3, 3, "too few distinct rows")
        return None, None
    found, promising = Task(STAGE, _probe, sufficient, rows, choice.scaling, held, settings).result()
    if promising:
        report(STAGE, 1, 3)
        trial = _Trial.begin(sufficient, rows, choice.scaling, held, settings, stages)
        if (found := trial.compared()).may_gain():
            report(STAGE, 2, 3)
            trial = trial.with_other_folds()
            if (found := trial.compared()).gains():
                report(STAGE, 3, 3, "kept")
                return trial.finish(statistics, choice, stages, found)
    report(STAGE, 3, 3, "not kept")
    return Matching(False, 0, 0, *found.means()), None


def _unpaired_samples(sufficient: SufficientStatistics, settings: MapSettings) -> tuple[np.ndarray, ...]:
    """Return each domain's distinct sampled rows, shuffled."""
    found = []
    for side, paired in (
        (sufficient.source, sufficient.pairs.source),
        (sufficient.target, sufficient.pairs.target),
    ):
        rows = side.sample.rows if side.sample else paired
        order = np.random.default_rng(settings.random_state).permutation(
            distinct_rows(rows, unmatchable(paired))
        )
        found.append(rows[order[: settings.most_matched]])
    return tuple(found)


def _prepare(
    sufficient: SufficientStatistics,
    rows: tuple[np.ndarray, ...],
    held: HeldOut,
    source: Coordinates,
    target: Coordinates,
) -> tuple[Samples, Judge]:
    paired = source(sufficient.pairs.source), target(sufficient.pairs.target)
    samples = Samples(
        (source, target), (source(rows[0]), target(rows[1])), paired, (held.source, held.target)
    )
    return samples, Judge(rows[1], target, have_one_length(rows[1][:COARSE_ROWS]), held)


def _principal(sufficient: SufficientStatistics, scaling: str, width: int) -> tuple[Coordinates, ...]:
    sides = zip((sufficient.source, sufficient.target), sufficient.scales(scaling), strict=True)
    return tuple(Coordinates.principal(side.moments, scale, width) for side, scale in sides)


def _probe(
    sufficient: SufficientStatistics,
    rows: tuple[np.ndarray, ...],
    scaling: str,
    held: HeldOut,
    settings: MapSettings,
) -> tuple[Comparison, bool]:
    """Try a few rounds on one fold, few rows and few axes. Most data that gains nothing stops here."""
    few, out = tuple(side[:COARSE_ROWS] for side in rows), held.folds[0].held
    samples, judge = _prepare(sufficient, few, held, *_principal(sufficient, scaling, COARSE_WIDTH))
    matches = samples.coarse_matches(out, PROBE_ROUNDS, settings.device)
    found = judge.compare({0: samples.corrected_map(samples.matched_map(matches, out), out)})
    unseen = min(1 - float(side.variances.sum()) / len(side.axes) for side in samples.coordinates)
    return found, found.is_promising(has_more_to_learn=judge.on_sphere or unseen > UNSEEN_VARIANCE)


def _learn_fold(
    samples: Samples, held: np.ndarray, device: str
) -> tuple[CrossProducts, np.ndarray, np.ndarray]:
    """Return a fold's matches, its map, and the map before the pairs corrected it."""
    start = samples.coarse_matches(held, COARSE_ROUNDS, device).cross / (TURNS + 1)
    matches = samples.fine_matches(held, start, device)
    matched = samples.matched_map(matches, held)
    return matches, samples.corrected_map(matched, held), matched


@dataclass(frozen=True)
class _Trial:
    sufficient: SufficientStatistics
    settings: MapSettings
    rows: tuple[np.ndarray, ...]
    samples: Samples
    judge: Judge
    folds: tuple[Task[tuple[CrossProducts, np.ndarray, np.ndarray]], ...]

    @classmethod
    def begin(
        cls,
        sufficient: SufficientStatistics,
        rows: tuple[np.ndarray, ...],
        scaling: str,
        held: HeldOut,
        settings: MapSettings,
        stages: Stages,
    ) -> _Trial:
        # Saved sums mean something only along the very axes that they were taken on.
        axes = stages.result(
            "matching_axes", lambda: Task(STAGE, _principal, sufficient, scaling, FINE_WIDTH).result()
        )
        samples, judge = _prepare(sufficient, rows, held, *axes)
        first = Task(STAGE, _learn_fold, samples, held.folds[0].held, settings.device)
        return cls(sufficient, settings, rows, samples, judge, (first,))

    def with_other_folds(self) -> _Trial:
        others = self.judge.held.folds[1:]
        tasks = [Task(STAGE, _learn_fold, self.samples, own.held, self.settings.device) for own in others]
        return replace(self, folds=(*self.folds, *tasks))

    def compared(self) -> Comparison:
        return self.judge.compare({number: task.result()[1] for number, task in enumerate(self.folds)})

    def finish(
        self, statistics: Statistics, choice: Choice, stages: Stages, found: Comparison
    ) -> tuple[Matching, Matched]:
        """Match with all the pairs and rows, and solve for the map and for those of the folds."""
        samples, held, settings = self.samples, self.judge.held, self.settings
        sums, maps, matched = map(list, zip(*(task.result() for task in self.folds), strict=True))
        consensus = sum(own.cross for own in sums) / (len(sums) * TURNS)
        pools, matches, lead = self._pools(statistics), None, 0
        counts = [len(rows) for rows in self.rows]
        if pools:
            # One fold goes on alone, and keeps its pairs out. A fold that lost its way is unlike the others.
            lead = int(np.argmax([inner(own.cross, consensus) for own in sums]))
            out = held.folds[lead].held
            pairs, start = samples.pair_sums(out), (1 / TURNS) * sums[lead]
            streamed = match_all(pools, pairs, start, settings.random_state, stages, settings.device)
            further = samples.matched_map(streamed, out)
            mapping = samples.corrected_map(further, out)
            after = self.judge.compare({lead: mapping})
            change = after.ours - self.judge.compare({lead: maps[lead]}).ours
            if change.mean() + standard_error(change) >= 0:
                matches, maps[lead], matched[lead], found = streamed, mapping, further, after
                counts = [pool.rows.n_rows for pool in pools]
        streamed_lead = lead if matches else None
        if matches is None:
            matches = Task(STAGE, samples.fine_matches, NONE_HELD, consensus, settings.device).result()

        objective = MatchedObjective.tuned(
            self.sufficient, settings, choice, samples, self.judge, maps, matched
        )
        rough = [
            Task(STAGE, objective.rough_map, own.held, mapping)
            for own, mapping in zip(held.folds, matched, strict=True)
        ]
        inverse = Task(STAGE, samples.inverse_map, matches, objective.gain)
        problem, start_map = objective.problem(NONE_HELD, samples.matched_map(matches, NONE_HELD))
        solution = solve_here_or_on_workers(problem, settings, stages, start_map, "Solving with matches")
        folds = tuple(replace(own, sparse=task.result()) for own, task in zip(held.folds, rough, strict=True))
        held = replace(held, folds=folds)
        kept = Matching(True, counts[0], counts[1], *found.means())
        return kept, Matched(objective.choice, solution, inverse.result(), held, streamed_lead)

    def _pools(self, statistics: Statistics) -> tuple[Pool, Pool] | None:
        """Return the rows to stream, unless the samples hold all that may be matched."""
        pools, more, sufficient = [], False, self.sufficient
        for whole, side, sample, coordinates, paired in zip(
            (statistics.source_rows, statistics.target_rows),
            (sufficient.source, sufficient.target),
            self.rows,
            self.samples.coordinates,
            (sufficient.pairs.source, sufficient.pairs.target),
            strict=True,
        ):
            rows = whole and at_most(whole, self.settings.most_matched)
            if rows and side.sample and rows.n_rows > MORE_ROWS * len(side.sample.rows):
                more = True
            else:
                rows = Rows("the sample", ArrayReader(sample))
            pools.append(Pool(rows, coordinates, unmatchable(paired)))
        return (pools[0], pools[1]) if more else None
