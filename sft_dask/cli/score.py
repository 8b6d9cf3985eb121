"""The `score` command."""

from sft_dask.checks.watching import under_policy
from sft_dask.cli.console import show
from sft_dask.cli.migrate import score_migration
from sft_dask.cli.options import Settings, as_input
from sft_dask.errors import InputError
from sft_dask.execution.clusters.starting import running_on
from sft_dask.io.inputs import open_column
from sft_dask.io.values import open_values
from sft_dask.markup import aligned
from sft_dask.models.map import FittedMap
from sft_dask.models.persistence import load_model
from sft_dask.models.regressor import FittedRegressor
from sft_dask.models.scoring import confusion
from sft_dask.models.value_scores import score_values
from sft_dask.reporting.confusion import confusion_facts, confusion_text
from sft_dask.search.migration import Migration


def score(settings: Settings, model: str, data: str | None) -> None:
    fitted = load_model(model)
    if isinstance(fitted, Migration):
        return score_migration(settings, fitted)
    if "qrels" in settings or "at_least" in settings:
        raise InputError(f"--qrels and --at-least are for a model of sft-dask migrate, which {model} is not")
    if data is None:
        raise InputError("missing DATA: the target rows to score")
    if isinstance(fitted, FittedMap):
        raise InputError(f"MODEL: {model} is a map with no classifier, so it has no labels to score")
    needed = () if "labels" in settings else ("label_column",)
    rows = fitted.map.target_rows(as_input(data, settings, needed), "DATA", "the model")
    rows = under_policy(rows, settings.get("on_failed_check", "raise"))
    given = rows.labels if needed else as_input(settings["labels"], settings)
    if given is None:
        raise InputError("DATA has no labels: give them as --labels, or name a column with --label-column")
    name = rows.labels.name if needed and rows.labels else "--labels"
    with running_on(settings):
        if isinstance(fitted, FittedRegressor):
            scores = score_values(fitted, rows, open_values(given, name))
            show(settings.get("json"), scores.facts(), aligned(scores.table(), 1))
        else:
            counts = confusion(fitted.label_map().bounded, rows, open_column(given, name))
            show(settings.get("json"), confusion_facts(counts), confusion_text(counts))
