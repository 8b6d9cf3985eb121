"""`figures` for Python users. It stands in this layer because it takes a sweep as well as a model."""

from __future__ import annotations

import os
from typing import Any

from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from sft_dask.errors import InputError
from sft_dask.estimators.base import ModelEstimator
from sft_dask.io.archives import archive
from sft_dask.models.persistence import load_model
from sft_dask.reporting.model_plots import model_figures
from sft_dask.reporting.sweep_plots import score_figures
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
        check_is_fitted(subject)
        return model_figures(subject.result_)
    if isinstance(subject, str | os.PathLike):
        if not archive.holds(subject, KIND):
            return model_figures(load_model(subject))
        results = read_results(subject)
    elif isinstance(subject, SweepResult) and subject.results:
        results = subject.results
    else:
        raise InputError(f"figures takes a fitted model, a sweep, or the path of either, not {subject!r}")
    return score_figures(results.rankings, results.plotted, results.meaning)
