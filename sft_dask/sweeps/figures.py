"""`figures` for Python users. It stands in this layer because it takes a sweep as well as a model."""

import os
from typing import Any

from matplotlib.figure import Figure

from sft_dask.errors import InputError
from sft_dask.estimators.base import ModelEstimator
from sft_dask.io.archives import archive
from sft_dask.models.persistence import load_model
from sft_dask.reporting.model_plots import model_figures
from sft_dask.sweeps.folder import KIND
from sft_dask.sweeps.outcome import SweepResult
from sft_dask.sweeps.results import read_results


def figures(subject: Any) -> dict[str, Figure]:
    """Return each plot of a report as a matplotlib figure, by name.

    Parameters
    ----------
    subject : fitted estimator, result of `sweep`, or the path of a stored model or a sweep's folder
        A sweep has one figure for each swept parameter, under its name.
    """
    if isinstance(subject, ModelEstimator):
        return model_figures(subject._result())
    if isinstance(subject, str | os.PathLike):
        is_sweep = archive.holds(subject, KIND)
        return read_results(subject).figures() if is_sweep else model_figures(load_model(subject))
    if isinstance(subject, SweepResult) and subject.results:
        return subject.results.figures()
    raise InputError(f"figures takes a fitted model, a sweep, or the path of either, not {subject!r}")
