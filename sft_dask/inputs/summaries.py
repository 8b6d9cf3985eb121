"""The passes of a fit: its preparation is fitted, and each input is reduced to moments and a sample."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sft_dask.checks.outlier_passes import Sifted, sift, sift_pairs
from sft_dask.errors import DataWarning, InputError
from sft_dask.execution.passes import stream
from sft_dask.execution.spans import row_bytes
from sft_dask.execution.summaries import summarise, summarise_pairs
from sft_dask.inputs.domain import Domain
from sft_dask.inputs.opening import Inputs, Side
from sft_dask.io.archives.stages import UNKEPT, Stages
from sft_dask.io.labels import warn_of_measured_classes, warn_of_odd_classes
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.spool import Spool
from sft_dask.io.rows import Column, Reader, Rows
from sft_dask.numerics.row_blocks import dense
from sft_dask.preprocessing.external import External, already_transformed, is_projected, lined_up
from sft_dask.preprocessing.features import Features
from sft_dask.preprocessing.preparation import Preparation
from sft_dask.preprocessing.spec import is_guided, parse_steps
from sft_dask.preprocessing.spectra import Savgol, wavelengths
from sft_dask.settings.needs import Needs, bounded_rows
from sft_dask.stats.moments import Moments
from sft_dask.stats.summary import Pairs, Summary

STAGED_SHRINKAGE = 10


@dataclass(frozen=True)
class Summaries:
    """What the passes found. `read` has any of "labelled", "source", "target" and "labelled_target"."""

    source: Domain
    target: Domain
    paired: tuple[Rows, Rows]  # prepared
    pairs: Sifted[Pairs]
    read: dict[str, Sifted[Summary]]
    rows: dict[str, Rows]  # prepared, for further passes


def summarise_inputs(inputs: Inputs, needs: Needs, seed: int, stages: Stages = UNKEPT) -> Summaries:
    """Fit the preparation, then read each input once. Each result is kept as soon as it is known."""
    read: dict[str, Sifted[Summary]] = {}
    prepared: dict[str, Rows] = {}

    def summary(name: str, data: Rows | Moments | None, domain: Domain, labels: Column | None = None) -> None:
        if isinstance(data, Moments):
            read[name] = Sifted(f"the {name}'s moments", Summary(data), Summary(data))
        elif data is not None:
            rows = domain.preparation.apply(data)
            size = needs.sample(rows.n_columns, labels is not None)
            if name == "target" and needs.target_passes and rows.n_rows > size:
                rows = _staged(rows)
            found = stages.result(name, lambda: summarise(rows, labels, size, seed))
            read[name] = sift(found, rows, labels, stages, name)
            prepared[name] = read[name].tamed(rows)

    if is_guided(inputs.target.prepare):
        source, of_source = _domain(inputs.source, "source", stages)
        target, of_target = _domain(inputs.target, "target", stages, of_source)
    else:
        target, of_target = _domain(inputs.target, "target", stages)
        source, of_source = _domain(inputs.source, "source", stages, of_target)
    _warn_of_opposite_derivatives(source, target)
    paired = of_source, of_target
    most_pairs = bounded_rows(paired[0].n_columns + paired[1].n_columns)
    pairs = stages.result("pairs", lambda: summarise_pairs(*paired, most_pairs, seed))
    sifted_pairs = sift_pairs(pairs, paired, stages)
    if given := inputs.source.labelled:
        summary("labelled", given.rows, source, given.labels)
        if classes := read["labelled"].kept.classes:  # before the long pass over the target
            _check_classes(classes.labels, classes.counts, given.labels.name)
    summary("source", inputs.source.unpaired, source)
    summary("target", inputs.target.unpaired, target)
    if given := inputs.labelled_target:
        summary("labelled_target", given.rows, target, given.labels)
    return Summaries(source, target, paired, sifted_pairs, read, prepared)


def _domain(side: Side, name: str, stages: Stages, other: Rows | None = None) -> tuple[Domain, Rows]:
    """Fit a side's preparation, and prepare its pairs. `other` is the prepared other side of the pairs."""

    def fit() -> tuple[dict[str, Any], dict[str, Any]]:
        own = side.own_rows()
        guide = other.reader.array if other and isinstance(other.reader, _PreparedPairs) else None
        beside = side.paired if own else None
        preparation, pairs = Preparation.fit_with_pairs(side.prepare, own or [side.paired], beside, guide)
        attrs, arrays = preparation.state()
        return attrs, arrays | ({} if pairs is None else {"pairs": pairs})

    steps = parse_steps(side.prepare)
    storable = steps and not any(isinstance(step, External) for step in steps)
    attrs, arrays = stages.result(f"{name}_preparation", fit) if storable else fit()
    preparation = Preparation.from_state(attrs, arrays)
    paired = preparation.apply(side.paired)
    if "pairs" in arrays:
        paired = _already_prepared(paired, _PreparedPairs(arrays["pairs"]))
        if isinstance(steps[0], Features) and steps[0].form:
            paired = paired.then(lined_up, paired.n_columns, paired.feature_names)
    names = side.paired.feature_names or getattr(side.unpaired, "feature_names", None)
    return Domain(side.paired.n_columns, names, preparation, paired.feature_names if steps else names), paired


class _PreparedPairs(ArrayReader):
    """One side of the pairs, after steps that treat them apart from the other rows."""


def _already_prepared(rows: Rows, reader: Reader) -> Rows:
    return replace(rows, reader=reader, steps=(already_transformed,), width=None, allow_missing=False)


def _staged(rows: Rows) -> Rows:
    """Keep rows that their steps have made much smaller, so that later passes need not prepare them again."""
    if not is_projected(rows) or row_bytes(rows) < STAGED_SHRINKAGE * 8 * rows.n_columns:
        return rows
    spool = Spool(rows.name)
    for block in stream(rows, dense, f"Preparing {rows.name}", 8 * rows.n_columns):
        spool.append(block)
    return _already_prepared(rows, spool)


def _warn_of_opposite_derivatives(*domains: Domain) -> None:
    """A derivative is taken from one column to the next, so its sign follows their order."""
    rises = set()
    for domain in domains:
        order = sum(step.derivative for step in domain.preparation.steps if isinstance(step, Savgol))
        if order % 2 and (axis := wavelengths(domain.feature_names)) is not None:
            rises.add(axis[-1] > axis[0])
    if len(rises) > 1:
        text = (
            "the wavelengths of the source and of the target run in opposite directions, so savgol gives "
            "their derivatives opposite signs. Reverse the columns of one"
        )
        warnings.warn(text, DataWarning, stacklevel=3)


def _check_classes(labels: np.ndarray, counts: np.ndarray, name: str) -> None:
    if len(labels) < 2:
        raise InputError(f"{name} has only one class, {labels[0].item()!r}. A classifier needs at least two")
    warn_of_odd_classes(labels, name)
    warn_of_measured_classes(labels, counts, name)
