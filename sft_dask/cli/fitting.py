"""A fit described by the command line's settings."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from sft_dask.cli import options
from sft_dask.cli.console import tell
from sft_dask.cli.options import Settings
from sft_dask.cli.reading import as_input
from sft_dask.clusters.context import Resources
from sft_dask.errors import InputError
from sft_dask.estimators import persistence
from sft_dask.estimators.classifier import TransferClassifier
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.fitting.inputs import Job, Side, as_moments
from sft_dask.fitting.planning import plan_job
from sft_dask.fitting.subsets import sample_rows
from sft_dask.parallel.plan import Plan
from sft_dask.reporting.summary import summary_lines
from sft_dask.reporting.text import aligned
from sft_dask.storage import archive
from sft_dask.storage.checkpoint import ForeignCheckpoint, dropped_on_bad_input
from sft_dask.storage.inputs import open_rows
from sft_dask.storage.locations import absolute_url
from sft_dask.storage.rows import Rows


class FitRun:
    """Making one checks the settings, the inputs and the output. `finish` does the work."""

    def __init__(self, settings: Settings) -> None:
        self.began, self.settings = time.monotonic(), settings
        self.overwrite = bool(settings.get("overwrite"))
        self.out = self.checkpoint = ""  # a plan has neither
        if "out" in settings:
            self.out = archive.check_free(settings["out"], persistence.MODEL, self.overwrite)
            self.checkpoint = absolute_url(settings.get("checkpoint", f"{self.out}.checkpoint"))
            if f"{self.checkpoint}/".startswith(f"{self.out}/") or self.out.startswith(f"{self.checkpoint}/"):
                raise InputError("--checkpoint and --out must be apart: neither may hold the other")
        data, names = fit_inputs(settings)
        self.transformer = make_transformer(settings).set_params(checkpoint=self.checkpoint or None)
        self.estimator = make_estimator(settings, self.transformer, "labelled" in data)
        self.job = sampled(self.estimator._open(data, names), settings)

    def plan(self, resources: Resources) -> Plan:
        return plan_job(self.job, self.estimator._needs(), self.transformer.get_params(deep=False), resources)

    def finish(self) -> str:
        """Fit on the current client, store the model, and return the summary."""
        automatic = "checkpoint" not in self.settings
        resumed = archive.holds(self.checkpoint, "checkpoint")
        try:
            with dropped_on_bad_input(self.checkpoint):
                study = self.estimator._study(self.job, self.estimator._needs())
                if resumed:
                    tell("Resuming", f"from {self.checkpoint}")
                self.estimator._fit_study(study)
        except ForeignCheckpoint:
            if not (automatic and self.overwrite):
                raise
            archive.remove(self.checkpoint)
            return self.finish()
        self.estimator.save(self.out, overwrite=self.overwrite)
        if automatic:
            archive.remove(self.checkpoint)
        closing = [("Time", f"{time.monotonic() - self.began:.1f} s"), ("Output", self.out)]
        return aligned(summary_lines(self.estimator) + closing)


def fit_inputs(settings: Settings) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the inputs by role, and the flag that gave each. With labels, the source is "labelled"."""
    flags = {
        "labels": "labels",
        "target": "target",
        "paired_source": "paired_source",
        "paired_target": "paired_target",
    }
    data = {role: as_input(settings[name], settings) for role, name in flags.items() if name in settings}
    labelled = "labels" in settings
    if "source" in settings:
        source: Any = as_input(settings["source"], settings, () if labelled else ("label_column",))
        source = as_moments(source) or open_rows(source, "--source")
        labelled = labelled or (isinstance(source, Rows) and source.labels is not None)
        role = "labelled" if labelled else "source"
        data[role], flags[role] = source, "source"
    elif labelled:
        raise InputError("--labels needs --source, the rows that they label")
    if "unlabeled" in settings:
        if not labelled:
            raise InputError("--unlabeled goes with labels. Without them, give those rows as --source")
        data["source"], flags["source"] = as_input(settings["unlabeled"], settings), "unlabeled"
    return data, {role: f"--{name.replace('_', '-')}" for role, name in flags.items()}


def make_transformer(settings: Settings) -> SparseFeatureTransformer:
    return SparseFeatureTransformer(**_parameters(settings, options.TRANSFORMER))


def make_estimator(settings: Settings, transformer: SparseFeatureTransformer, labelled: bool) -> Any:
    parameters = _parameters(settings, options.CLASSIFIER)
    if labelled:
        return TransferClassifier(transformer, **parameters)
    if parameters:
        raise InputError(f"--{next(iter(parameters))} needs labels: give --labels or --label-column")
    return transformer


def sampled(job: Job, settings: Settings) -> Job:
    """Apply --sample. One seed draws the same rows from both sides of the pairs."""
    if "sample" not in settings:
        return job

    def draw(rows: Any, labels: Any = None) -> Any:
        if not isinstance(rows, Rows):
            return rows
        return sample_rows(rows, settings["sample"], settings.get("random_state", 0), labels)

    def side(whole: Side) -> Side:
        labelled = draw(whole.labelled, job.labels)
        return replace(whole, paired=draw(whole.paired), unpaired=draw(whole.unpaired), labelled=labelled)

    source = side(job.source)
    return Job(source, side(job.target), source.labelled.labels if source.labelled else None)


def _parameters(settings: Settings, group: Any) -> dict[str, Any]:
    return {name: options.parameter_value(name, settings[name]) for name in group if name in settings}
