"""A sweep: every point of a search on every task, resumed from its folder."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from dask.utils import format_bytes

from sft_dask.errors import DataWarning, InputError, redacted
from sft_dask.execution.budget import KILL_SHARE, WORKER_BASE, Solve
from sft_dask.execution.context import Resources, current_resources
from sft_dask.execution.devices import fitting_on
from sft_dask.inputs.opening import Inputs
from sft_dask.inputs.statistics import Statistics
from sft_dask.io.archives import archive
from sft_dask.io.migrations.stamps import stamps_of_format
from sft_dask.io.migrations.sweeps import score_in_keys
from sft_dask.models.persistence import MODEL, Fitted, load_model, save_model
from sft_dask.pipeline.planning import plan_memory, prepared_width
from sft_dask.pipeline.stages import learn, warn_of_findings
from sft_dask.settings.allowed import Allowed
from sft_dask.settings.fit import PREPARATIONS, FitSettings
from sft_dask.sweeps.folder import Folder, first_format, key_of
from sft_dask.sweeps.grid import Point, canonical, configured, describe, parameters_of, search_points, shown
from sft_dask.sweeps.runner import Batch, Ledger, failure
from sft_dask.sweeps.scores import TrialInputs, run_trial, score_name, source_probabilities, target_accuracy
from sft_dask.sweeps.shared_passes import PASSES, Passes
from sft_dask.sweeps.tasks import ONLY_TASK, TransferTask, sampled_labels, target_labels

Opened = tuple[Inputs, dict[str, str | None], str | None]
"""A task's inputs, their fingerprints by role, and that of any target labels."""


@dataclass(frozen=True)
class Trial:
    key: str
    task: str
    point: Point
    settings: FitSettings
    passes: Passes


class Search:
    """Making one checks the grid, the inputs and the folder, and writes nothing."""

    def __init__(
        self,
        settings: FitSettings,
        grid: Any,
        tasks: Mapping[str, TransferTask],
        out: archive.Path,
        n_random: int | None = None,
        seeds: int | None = None,
        score: str = "auto",
        folds: int = 5,
        overwrite: bool = False,
    ) -> None:
        settings.check()
        Allowed((), Integral, 2).check("folds", folds)
        points = search_points(settings, grid, n_random, seeds)
        self.tasks, self.folds = list(tasks), int(folds)
        self._last_statistics: dict[str, Statistics] = {}
        target_varies = len({repr(canonical(point.get("target_prepare"))) for point in points}) > 1
        self.score = score_name(score, settings, target_varies)
        # Refinement stacks the map with other models, which hides what its settings do, and is slow.
        self.unrefined = getattr(settings, "refine", None) == "auto" and "refine" not in points[0]
        self._settings: FitSettings = settings
        tried = configured(settings, {"refine": False}) if self.unrefined else settings
        self._identity: dict[str, Any] = {"the command": "sweep", "score": self.score, "folds": self.folds}
        self._descriptions: dict[str, str] = {}
        self._first_format: int = first_format(out)
        with stamps_of_format(self._first_format):
            self.trials = [t for name in tasks for t in self._plan(name, tasks[name], tried, points)]
        self.folder = Folder(out, self._identity, self._descriptions, overwrite, self._listing(tasks))

    def check(self, resources: Resources) -> None:
        """Refuse a sweep whose passes or trials cannot fit in memory."""
        for trial in {trial.passes.key: trial for trial in self.trials}.values():
            passes, settings = trial.passes, trial.settings.map
            plan_memory(passes.inputs, passes.needs, settings, resources).check()
            sides = passes.inputs.source, passes.inputs.target
            source, target = (prepared_width(side, side.paired) for side in sides)
            solve = Solve(source, target, sides[0].paired.n_rows, vars(settings))
            needed = WORKER_BASE + resources.threads * solve.block_bytes(1)
            if needed > KILL_SHARE * resources.worker_memory:
                raise InputError(
                    f"each trial runs whole in one worker, which needs about {format_bytes(needed)} and has "
                    f"{format_bytes(resources.worker_memory)}. Raise its memory, or prepare with svd:RANK"
                )

    def run(self) -> Ledger:
        """Run the trials that the folder lacks."""
        self.check(current_resources())
        self.folder.begin()
        ledger = Ledger(self.folder)
        groups: dict[tuple[str, str], list[Trial]] = {}
        for trial in self.trials:
            if trial.key not in ledger.records:
                groups.setdefault((trial.task, trial.passes.key), []).append(trial)
        if self.folder.conflict:
            self.folder.keep_only(PASSES, {key for t in self.trials for key in t.passes.keys.values()})
        with fitting_on(self._settings.map.device):
            ledger.run(map(self._batch, self._read_data(list(groups.values()), ledger)))
        return ledger

    def best_model(self, trial: Trial) -> tuple[Fitted, str | None]:
        """Return a trial's model on all the data, as `fit` would make it, and where it is stored."""
        name = "best.zarr" if trial.task == ONLY_TASK else f"best-{trial.task}.zarr"
        url, mark = self.folder.output(name), f"chosen/{key_of(trial.task)}"
        chosen = {"trial": trial.key, "refined_later": self.unrefined}
        if self.folder.entries.read(mark) == chosen and archive.holds(url, MODEL):
            return load_model(url), url
        self.folder.delete([mark])
        archive.check_free(url, MODEL, overwrite=True)
        statistics = self._statistics(trial.passes)
        model = learn(statistics, configured(self._settings, trial.point))
        warn_of_findings(model, statistics)
        try:
            save_model(model, url, overwrite=True)
        except InputError as error:
            archive.remove(url)  # an earlier best must not pass for this one
            warnings.warn(f"the best model is returned, but not stored: {error}", DataWarning, stacklevel=4)
            return model, None
        self.folder.entries.write(mark, chosen)
        return model, url

    def accuracy(self, trial: Trial, model: Any) -> float | None:
        """Score a classifier on the target rows that its trial was scored on, if they have labels."""
        if trial.settings.needs.values or not target_labels(trial.passes.inputs):
            return None
        return target_accuracy(model, self._trial_inputs(trial.passes))

    def _listing(self, tasks: Mapping[str, TransferTask]) -> dict[str, Any]:
        values = parameters_of(self._settings)
        points = {t.key: {name: shown(value) for name, value in t.point.items()} for t in self.trials}
        return {
            "trials": {t.key: {"task": t.task, "point": points[t.key]} for t in self.trials},
            "fixed": {name: shown(values[name]) for name in _changed(self._settings)},
            "inputs": {name: _redacted(task.flags) for name, task in tasks.items()},
        }

    def _plan(self, name: str, task: TransferTask, base: Any, points: list[Point]) -> Iterator[Trial]:
        opened: dict[str, Opened] = {}
        for point in points:
            settings = configured(base, point)
            values, changed = parameters_of(settings), _changed(settings)
            preparation = key_of([canonical(values[side]) for side in PREPARATIONS])
            if preparation not in opened:
                steps = {side: values[side] for side in PREPARATIONS}
                opened[preparation] = self._open(name, task, configured(base, steps))
            inputs, marks, truth = opened[preparation]
            # Where "auto" chooses steps, the marks show it. Elsewhere it is the same trial as None.
            named = {key: value for key, value in changed.items() if key not in PREPARATIONS or value}
            key = key_of(name, marks, truth, named, score_in_keys(self.score, self._first_format), self.folds)
            if key not in self._descriptions:
                chosen = ({"task": name} if name else {}) | point | {key: values[key] for key in changed}
                self._descriptions[key] = describe(chosen) or "the defaults"
                passes = Passes(inputs, marks, settings.needs, settings.map.random_state)
                yield Trial(key, name, point, settings, passes)

    def _open(self, name: str, task: TransferTask, settings: FitSettings) -> Opened:
        inputs = task.open(settings)
        pairs = inputs.source.paired.n_rows
        if self.score not in ("source-cv", "expected-r2") and pairs < 2 * self.folds:
            raise InputError(f"{self.folds} folds need {2 * self.folds} pairs, and there are only {pairs}")
        marks, labels = inputs.fingerprints(), target_labels(inputs)
        truth = labels.fingerprint() if labels else None
        for role, mark in (marks | {"the target labels": truth}).items():
            self._identity.setdefault(f"{role} of {name}" if name else role, mark)
        return inputs, marks, truth

    def _read_data(self, groups: list[list[Trial]], ledger: Ledger) -> list[list[Trial]]:
        """Make every pass before any trial, so that bad data stops the sweep at its start.

        A preparation that the data does not suit fails only its own trials.
        """
        ready, errors = [], []
        for group in groups:
            try:
                self._trial_inputs(group[0].passes)
                ready.append(group)
            except InputError as error:
                errors.append((group, error))
        sound = {group[0].task for group in ready} | {t.task for t in self.trials if t.key in ledger.records}
        for group, problem in errors:
            if group[0].task not in sound:
                if not ledger.records:  # the data has to change, and the folder would then be refused
                    self.folder.abandon([PASSES])
                raise problem
        for group, problem in errors:
            for trial in group:
                ledger.store(trial.key, failure(problem))
        return ready

    def _batch(self, group: list[Trial]) -> Batch:
        trials = {t.key: partial(run_trial, t.settings, self.score, self.folds) for t in group}
        return self._trial_inputs(group[0].passes), trials

    def _statistics(self, passes: Passes) -> Statistics:
        """Only the last ones stay in memory. The others are read back from the folder."""
        if passes.key not in self._last_statistics:
            self._last_statistics.clear()
            self._last_statistics[passes.key] = passes.statistics(self.folder)
        return self._last_statistics[passes.key]

    def _trial_inputs(self, passes: Passes) -> TrialInputs:
        statistics = replace(self._statistics(passes), source_rows=None, target_rows=None)
        stages = passes.stages(self.folder)
        probabilities = labels = np.empty(0)
        if self.score == "soft-agreement":
            probabilities = stages.result("source probabilities", lambda: source_probabilities(statistics))
        if column := target_labels(passes.inputs):
            labels = stages.result(column.fingerprint(), lambda: sampled_labels(column, statistics))
        return TrialInputs(statistics, probabilities, labels)


def _redacted(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: redacted(value) if isinstance(value, str) else value for name, value in flags.items()}


def _changed(settings: FitSettings) -> Point:
    """Only values that differ from the defaults name a trial, so a new parameter leaves old names valid."""
    defaults = {name: canonical(value) for name, value in parameters_of(type(settings)()).items()}
    values = {name: canonical(value) for name, value in parameters_of(settings).items()}
    return {name: value for name, value in values.items() if value != defaults.get(name, ())}
