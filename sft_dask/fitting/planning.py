"""The plan of a job, from its metadata and the estimator's needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sft_dask.clusters.context import Resources
from sft_dask.errors import InputError
from sft_dask.fitting.inputs import Job, Side
from sft_dask.fitting.preparation import Preparation
from sft_dask.fitting.statistics import Needs, bounded_rows
from sft_dask.parallel.budget import Solve
from sft_dask.parallel.plan import Plan, pass_phase, plan_fit
from sft_dask.storage.rows import Rows


def plan_job(job: Job, needs: Needs, parameters: Mapping[str, Any], resources: Resources) -> Plan:
    """`parameters` are the transformer's."""
    paired = [_as_prepared(side, side.paired) for side in (job.source, job.target)]
    widths = paired[0].n_columns, paired[1].n_columns
    most_pairs = bounded_rows(sum(widths))
    many_pairs = paired[0].n_rows > most_pairs
    phases = [pass_phase(paired, resources, most_pairs, summed=many_pairs)]
    kept = 8 * sum(widths) * (min(most_pairs, paired[0].n_rows) + sum(widths) * many_pairs)
    learning_rows = most_sampled = min(most_pairs, paired[0].n_rows)
    for side, data, labels in (
        (job.source, job.source.labelled, job.labels),
        (job.source, job.source.unpaired, None),
        (job.target, job.target.unpaired, None),
    ):
        if isinstance(data, Rows):
            rows = _as_prepared(side, data)
            sample = needs.sample(rows.n_columns, labels is not None)
            more = Preparation.passes(side.prepare, data.n_columns) + needs.target_passes * (
                side is job.target
            )
            preparing = Preparation.fit_bytes(side.prepare, data.n_columns)
            phases.append(
                pass_phase([rows, labels] if labels else [rows], resources, sample, more, preparing=preparing)
            )
            kept += 8 * rows.n_columns * min(sample, rows.n_rows)
            most_sampled = max(most_sampled, min(bounded_rows(rows.n_columns), rows.n_rows))
    learning_rows += most_sampled
    return plan_fit(
        phases, Solve(*widths, paired[0].n_rows, parameters), resources, kept, learning_rows * needs.samples
    )


def _as_prepared(side: Side, rows: Rows) -> Any:
    if side.prepare is None:
        return rows
    return replace(rows, steps=(*rows.steps, abs), width=prepared_width(side, rows))


def prepared_width(side: Side, rows: Rows) -> int:
    try:
        return Preparation.output_width(side.prepare, rows.n_columns)
    except InputError as error:
        raise InputError(f"preparing {rows.name}: {error}") from error
