"""From what the user wrote, such as "tfidf,svd:200", to steps that are ready to fit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from sft_dask.errors import InputError
from sft_dask.preprocessing.external import External
from sft_dask.preprocessing.spectra import Savgol, Snv
from sft_dask.preprocessing.steps import Impute, Log1p, Normalize, Sqrt, Step, Tfidf
from sft_dask.preprocessing.svd import Svd

BUILT_IN: dict[str, Any] = {
    step.name: step for step in (Impute, Log1p, Sqrt, Normalize, Tfidf, Svd, Snv, Savgol)
}
_CHOICES = "impute, log1p, sqrt, normalize, tfidf, svd:RANK, snv and savgol:WINDOW:ORDER:DERIVATIVE"


def parse_steps(spec: Any, name: str = "prepare") -> tuple[Step, ...]:
    """Check None, a string of steps between commas, a fitted transformer, or a list of those."""
    steps: list[Step] = []
    for item in spec if isinstance(spec, list | tuple) else [] if spec is None else [spec]:
        if isinstance(item, Step):
            steps.append(item)
        elif isinstance(item, str):
            steps += [_built_in(word.strip().lower(), name) for word in item.split(",") if word.strip()]
        else:
            steps.append(_external(item, name))
    for place, step in enumerate(steps[1:]):
        if isinstance(step, Impute):
            before = steps[place]
            if not isinstance(before, External):
                raise InputError(f"{name}: impute must come before {before.name}")
            steps[place] = replace(before, imputed_next=True)
    return tuple(steps)


def frozen(spec: Any) -> Any:
    """Return the same steps in a form that scikit-learn's `clone` leaves fitted."""
    if isinstance(spec, list | tuple):
        return [frozen(item) for item in spec]
    return (
        FrozenEstimator(spec)
        if hasattr(spec, "get_params") and not isinstance(spec, FrozenEstimator)
        else spec
    )


def _built_in(word: str, name: str) -> Step:
    kind, _, settings = word.partition(":")
    if kind == "savgol":
        try:
            return Savgol.parse(settings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if kind == "svd":
        if not settings.strip().isdecimal() or int(settings) < 1:
            raise InputError(f"{name}: svd needs a positive number of features, as in svd:200, not {word!r}")
        return Svd(int(settings))
    if word not in BUILT_IN:
        raise InputError(f"{name}: there is no step {word!r}. The steps are {_CHOICES}")
    return BUILT_IN[word]()


def _external(transformer: Any, name: str) -> Step:
    if isinstance(transformer, type) or not hasattr(transformer, "transform"):
        raise InputError(f"{name} takes {_CHOICES}, and fitted transformers, but got {transformer!r}")
    try:
        if hasattr(transformer, "__sklearn_tags__"):
            check_is_fitted(transformer)
    except NotFittedError:
        raise InputError(
            f"{name}: the {External(transformer).describe()} is not fitted. Fit it first, on a sample if "
            "need be. Wrap it in sklearn.frozen.FrozenEstimator if it was fitted and then cloned"
        ) from None
    return External(transformer)
