"""The passes of a fit: its preparation is fitted, and each input is reduced to moments and a sample."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np

from sft_dask.checks.outlier_passes import Sifted, sift, sift_pairs
from sft_dask.errors import DataWarning, InputError
from sft_dask.execution.summaries import summarise, summarise_pairs
from sft_dask.inputs.domain import Domain
from sft_dask.inputs.opening import Inputs, Side
from sft_dask.io.archives.stages import UNKEPT, Stages
from sft_dask.io.labels import warn_of_measured_classes, warn_of_odd_classes
from sft_dask.io.rows import Column, Rows
from sft_dask.preprocessing.preparation import Preparation
from sft_dask.preprocessing.spectra import Savgol, wavelengths
from sft_dask.settings.needs import Needs, bounded_rows
from sft_dask.stats.moments import Moments
from sft_dask.stats.summary import Pairs, Summary


@dataclass(frozen=True)
class Summaries:
    """What the passes found. `read` has any of "labelled", "source", "target" and "labelled_target"."""

    source: Domain
    target: Domain
    paired: tuple[Rows, Rows]  # prepared
    pairs: Sifted[Pairs]
    read: dict[str, Sifted[Summary]]


def summarise_inputs(inputs: Inputs, needs: Needs, seed: int, stages: Stages = UNKEPT) -> Summaries:
    """Fit the preparation, then read each input once. Each result is kept as soon as it is known."""
    read: dict[str, Sifted[Summary]] = {}

    def summary(name: str, data: Rows | Moments | None, domain: Domain, labels: Column | None = None) -> None:
        if isinstance(data, Moments):
            read[name] = Sifted(f"the {name}'s moments", Summary(data), Summary(data))
        elif data is not None:
            rows = domain.preparation.apply(data)
            size = needs.sample(rows.n_columns, labels is not None)
            found = stages.result(name, lambda: summarise(rows, labels, size, seed))
            read[name] = sift(found, rows, labels, stages, name)

    source, target = _domain(inputs.source, "source", stages), _domain(inputs.target, "target", stages)
    _warn_of_opposite_derivatives(source, target)
    paired = source.preparation.apply(inputs.source.paired), target.preparation.apply(inputs.target.paired)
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
    return Summaries(source, target, paired, sifted_pairs, read)


def _domain(side: Side, name: str, stages: Stages) -> Domain:
    def fit() -> Preparation:
        return Preparation.fit(side.prepare, side.own_rows())

    if isinstance(side.prepare, str):
        preparation = Preparation.from_state(*stages.result(f"{name}_preparation", lambda: fit().state()))
    else:
        preparation = fit()
    names = side.paired.feature_names or getattr(side.unpaired, "feature_names", None)
    prepared_names = names if side.prepare is None else preparation.apply(side.paired).feature_names
    return Domain(side.paired.n_columns, names, preparation, prepared_names)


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
