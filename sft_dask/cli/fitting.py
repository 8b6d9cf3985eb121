"""The `fit` and `plan` commands."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sft_dask.cli.console import show, tell
from sft_dask.cli.flags import CLASSIFIER, TRANSFORMER, Flags
from sft_dask.cli.launching import launch
from sft_dask.cli.options import Settings, as_input, parameter_value, require
from sft_dask.errors import InputError
from sft_dask.execution.clusters.starting import planned_resources
from sft_dask.execution.context import Resources
from sft_dask.execution.plan import Plan
from sft_dask.inputs.opening import Inputs, LabelledRows, Side, as_moments, open_inputs
from sft_dask.inputs.subsets import sample_rows
from sft_dask.io.archives import archive
from sft_dask.io.archives.checkpoint import ForeignCheckpoint, drop_rows
from sft_dask.io.inputs import open_rows
from sft_dask.io.options import Input
from sft_dask.io.rows import Rows
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url
from sft_dask.io.values import Values, holds_fractions, open_values
from sft_dask.markup import aligned
from sft_dask.models.persistence import MODEL, Fitted, save_model
from sft_dask.pipeline import stages as pipeline
from sft_dask.pipeline.planning import plan_memory
from sft_dask.reporting.summary import plan_facts, summary_lines
from sft_dask.settings.allowed import Allowed
from sft_dask.settings.fit import ClassifierSettings, FitSettings, MapSettings, RegressorSettings

CLASSIFICATION, REGRESSION = "classification", "regression"


def fit(settings: Settings) -> None:
    run = FitRun(settings)
    launch("fit", settings, [run.inputs], lambda resources: run.plan(resources).check(), run.finish)


def plan(settings: Settings) -> None:
    run = FitRun({name: value for name, value in settings.items() if name != "out"})
    projected = run.plan(planned_resources(settings))
    show(settings.get("json"), plan_facts(projected), projected)
    projected.check()


class FitRun:
    """Making one checks the settings, the inputs and the output. `finish` does the work."""

    def __init__(self, settings: Settings) -> None:
        if "tasks" in settings and not {"paired_source", "paired_target"} <= settings.keys():
            raise InputError("only sweep reads the [tasks] of --config. Give one task's inputs as flags")
        self.began, self.settings = time.monotonic(), settings
        self.overwrite = bool(settings.get("overwrite"))
        self.out = self.checkpoint = ""  # a plan has neither
        if "out" in settings:
            self.out = archive.check_free(settings["out"], MODEL, self.overwrite)
            self.checkpoint = absolute_url(settings.get("checkpoint", f"{self.out}.checkpoint"))
        data, names = fit_inputs(settings)
        self.wanted = fit_settings(settings, task_of(data), self.checkpoint or None)
        self.inputs = sampled(open_inputs(data, names, self.wanted), settings)

    def plan(self, resources: Resources) -> Plan:
        return plan_memory(self.inputs, self.wanted.needs, self.wanted.map, resources)

    def finish(self) -> str:
        """Fit on the current client, store the model, and return the summary."""
        with guarding(self.out, self.checkpoint, writer="sft-dask fit"):
            fitted = self._fit_and_store(automatic="checkpoint" not in self.settings)
        closing = [("Time", f"{time.monotonic() - self.began:.1f} s"), ("Output", self.out)]
        return aligned(summary_lines(fitted) + closing)

    def _fit_and_store(self, automatic: bool) -> Fitted:
        if archive.holds(self.checkpoint, "checkpoint"):
            try:
                pipeline.checkpoint_of(self.inputs, self.wanted)
                tell("Resuming", f"from {self.checkpoint}")
            except ForeignCheckpoint:
                if not (automatic and self.overwrite):
                    raise
                archive.remove(self.checkpoint)
        fitted = pipeline.fit(self.inputs, self.wanted)
        save_model(fitted, self.out, self.overwrite)
        (archive.remove if automatic else drop_rows)(self.checkpoint)
        return fitted


def fit_inputs(settings: Settings) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the inputs by role, and the flag that gave each. With labels, the source is "labelled"."""
    require(settings, "paired_source", "paired_target")
    flags = {name: name for name in ("labels", "target", "paired_source", "paired_target")}
    flags |= {"labelled_target": "labeled_target", "labelled_target_labels": "labeled_target_labels"}
    data: dict[str, Any] = {
        role: as_input(settings[name], settings) for role, name in flags.items() if name in settings
    }
    labelled = "labels" in settings
    if "source" in settings:
        source: Any = as_input(settings["source"], settings, () if labelled else ("label_column",))
        source = as_moments(source) or open_rows(source, "--source")
        labelled = labelled or (isinstance(source, Rows) and source.labels is not None)
        role = "labelled" if labelled else "source"
        data[role], flags[role] = source, "source"
    elif labelled:
        raise InputError("--labels needs --source, the rows that they label")
    if "labeled_target_labels" in settings and "labeled_target" not in settings:
        raise InputError("--labeled-target-labels needs --labeled-target, the rows that they label")
    if "labeled_target" in settings and not labelled:
        raise InputError("--labeled-target adds to the source's labels: give --labels or --label-column too")
    if "unlabeled" in settings:
        if not labelled:
            raise InputError("--unlabeled goes with labels. Without them, give those rows as --source")
        data["source"], flags["source"] = as_input(settings["unlabeled"], settings), "unlabeled"
    if labelled:
        data |= _as_values(settings, data)
    elif "task" in settings:
        raise InputError("--task needs labels: give --labels or --label-column")
    return data, {role: f"--{name.replace('_', '-')}" for role, name in flags.items()}


def task_of(data: Mapping[str, Any]) -> str | None:
    """Return what the inputs by role are for. None is a map alone."""
    if "labelled" not in data:
        return None
    return REGRESSION if isinstance(data.get("labels"), Values) else CLASSIFICATION


def _as_values(settings: Settings, data: Mapping[str, Any]) -> dict[str, Values]:
    """Return the labels opened as values, if --task or a label that is not a whole number says they are."""
    if (task := settings.get("task")) is not None:
        Allowed((CLASSIFICATION, REGRESSION)).check("--task", task)
    if task == CLASSIFICATION:
        return {}
    if "labels" in data:
        values = open_values(data["labels"], "--labels")
    else:
        own = data["labelled"].labels
        values = open_values(Input(own, label_column=settings.get("label_column")), own.name)
    return {"labels": values} if task or holds_fractions(values) else {}


def fit_settings(settings: Settings, task: str | None, checkpoint: str | None = None) -> FitSettings:
    transformer = MapSettings(**_parameters(settings, TRANSFORMER), checkpoint=checkpoint)
    parameters = _parameters(settings, CLASSIFIER)
    if task == CLASSIFICATION:
        return ClassifierSettings(transformer, **parameters)
    if parameters and task == REGRESSION:
        raise InputError(f"--{next(iter(parameters))} is for classes, but the labels are numbers to predict")
    if parameters:
        raise InputError(f"--{next(iter(parameters))} needs labels: give --labels or --label-column")
    return RegressorSettings(transformer) if task == REGRESSION else transformer


def sampled(inputs: Inputs, settings: Settings) -> Inputs:
    """Apply --sample. One seed draws the same rows from both sides of the pairs."""
    if "sample" not in settings:
        return inputs

    def draw(rows: Any, labels: Any = None) -> Any:
        if not isinstance(rows, Rows):
            return rows
        return sample_rows(rows, settings["sample"], settings.get("random_state", 0), labels)

    def side(whole: Side) -> Side:
        labelled = whole.labelled and draw(whole.labelled.rows, whole.labelled.labels)
        labelled = labelled and LabelledRows(labelled, labelled.labels)
        return replace(whole, paired=draw(whole.paired), unpaired=draw(whole.unpaired), labelled=labelled)

    return replace(inputs, source=side(inputs.source), target=side(inputs.target))


def _parameters(settings: Settings, group: Flags) -> dict[str, Any]:
    return {name: parameter_value(name, settings[name]) for name in group if name in settings}
