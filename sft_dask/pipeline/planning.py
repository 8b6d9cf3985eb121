"""The memory plan of a fit, from the metadata of its inputs."""

from dataclasses import replace
from typing import Any

from sft_dask.errors import InputError
from sft_dask.execution.budget import Solve
from sft_dask.execution.context import Resources
from sft_dask.execution.plan import Phase, Plan, pass_phase, plan_fit
from sft_dask.inputs.opening import Inputs, Side
from sft_dask.io.rows import Rows
from sft_dask.matching.streamed import matching_phase
from sft_dask.matching.trial import MORE_ROWS
from sft_dask.preprocessing.preparation import Preparation
from sft_dask.settings.fit import MapSettings
from sft_dask.settings.needs import Needs, bounded_rows


def plan_memory(inputs: Inputs, needs: Needs, settings: MapSettings, resources: Resources) -> Plan:
    paired = [_as_prepared(side, side.paired) for side in (inputs.source, inputs.target)]
    widths = paired[0].n_columns, paired[1].n_columns
    most_pairs = bounded_rows(sum(widths))
    many_pairs = paired[0].n_rows > most_pairs
    phases = [pass_phase(paired, resources, most_pairs, summed=many_pairs)]
    kept = 8 * sum(widths) * (min(most_pairs, paired[0].n_rows) + sum(widths) * many_pairs)
    learning_rows = most_sampled = min(most_pairs, paired[0].n_rows)
    labelled, given = inputs.source.labelled, inputs.labelled_target
    for side, data, labels in (
        (inputs.source, labelled and labelled.rows, labelled and labelled.labels),
        (inputs.source, inputs.source.unpaired, None),
        (inputs.target, inputs.target.unpaired, None),
        (inputs.target, given and given.rows, given and given.labels),
    ):
        if isinstance(data, Rows):
            rows = _as_prepared(side, data)
            sample = needs.sample(rows.n_columns, labels is not None)
            more = Preparation.passes(side.prepare, data.n_columns) + needs.target_passes * (
                data is inputs.target.unpaired and rows.n_rows > sample
            )
            preparing = Preparation.fit_bytes(side.prepare, data.n_columns)
            phases.append(
                pass_phase([rows, labels] if labels else [rows], resources, sample, more, preparing=preparing)
            )
            kept += 8 * rows.n_columns * min(sample, rows.n_rows)
            most_sampled = max(most_sampled, min(bounded_rows(rows.n_columns), rows.n_rows))
    learning_rows += most_sampled
    phases += _matching_phases(inputs, settings, resources, kept)
    return plan_fit(
        phases,
        Solve(*widths, paired[0].n_rows, vars(settings)),
        resources,
        kept,
        learning_rows * needs.samples,
    )


def _matching_phases(inputs: Inputs, settings: MapSettings, resources: Resources, kept: int) -> list[Phase]:
    """Project the rounds over each input that is larger than its sample. Held-out pairs may call them off."""
    labelled = inputs.source.labelled
    source, target = inputs.source.unpaired or (labelled and labelled.rows), inputs.target.unpaired
    if not isinstance(source, Rows) or not isinstance(target, Rows):
        return []
    sides = _as_prepared(inputs.source, source), _as_prepared(inputs.target, target)
    if not settings.matches(inputs.source.paired.n_rows, sides[0].n_columns, source.n_rows, target.n_rows):
        return []
    return [
        matching_phase(rows, count, resources, kept)
        for rows in sides
        if (count := min(rows.n_rows, settings.most_matched)) > MORE_ROWS * bounded_rows(rows.n_columns)
    ]


def _as_prepared(side: Side, rows: Rows) -> Any:
    if side.prepare is None:
        return rows
    return replace(rows, steps=(*rows.steps, abs), width=prepared_width(side, rows))


def prepared_width(side: Side, rows: Rows) -> int:
    try:
        return Preparation.output_width(side.prepare, rows.n_columns)
    except InputError as error:
        raise InputError(f"preparing {rows.name}: {error}") from error
