"""The `inspect`, `export` and `moments` commands."""

from sft_dask.cli.console import say, show
from sft_dask.cli.options import Settings, as_input, given
from sft_dask.execution.clusters.starting import running_on
from sft_dask.inputs.moments import moments_of_opened, open_parts
from sft_dask.inputs.opening import MOMENTS, as_moments
from sft_dask.io.archives import archive
from sft_dask.markup import aligned
from sft_dask.models.persistence import load_model
from sft_dask.onnx.models import export_model
from sft_dask.reporting.summary import describe, summary_lines
from sft_dask.search.migration import Migration
from sft_dask.verdict.migration import MigrationVerdict


def inspect(settings: Settings, model: str) -> None:
    found = archive.header(model) or {}
    stored = (as_moments(model) if found.get("sft_dask_kind") == MOMENTS else None) or load_model(model)
    if isinstance(stored, Migration):
        verdict = MigrationVerdict.of(stored)
        facts, lines = {"kind": "migration", "verdict": vars(verdict)}, verdict.lines()
    else:
        facts, lines = describe(stored), summary_lines(stored)
    show(settings.get("json"), {"format_version": found["format_version"]} | facts, aligned(lines))


def export(settings: Settings, model: str) -> None:
    url = export_model(load_model(model), settings["out"], **given(settings, "overwrite", "inverse"))
    say(f"Wrote {url}")


def moments(settings: Settings, data: list[str]) -> None:
    url = archive.check_free(settings["out"], MOMENTS, overwrite := settings.get("overwrite", False))
    parts = open_parts([as_input(path, settings) for path in data], "DATA")
    with running_on(settings):
        result = moments_of_opened(parts)
    archive.save(url, MOMENTS, {MOMENTS: result}, overwrite)
    print(aligned([*summary_lines(result), ("Output", url)]))
