"""From what the user wrote, such as "tfidf,svd:200", to steps that are ready to fit."""

from dataclasses import replace
from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from sft_dask.errors import InputError
from sft_dask.preprocessing import batch, counts, peaks, spectra, steps, svd
from sft_dask.preprocessing.external import External
from sft_dask.preprocessing.steps import Impute, Step

STEPS: dict[str, type[Step]] = {
    step.name: step
    for step in (
        steps.Impute,
        steps.Log1p,
        steps.Sqrt,
        steps.Normalize,
        steps.Tfidf,
        svd.Svd,
        svd.Pca,
        counts.LogNormalize,
        counts.VariableGenes,
        counts.Scale,
        counts.Clr,
        peaks.Binarize,
        peaks.SqrtTfidf,
        peaks.Lsi,
        batch.Mnn,
        spectra.Absorbance,
        spectra.Snv,
        spectra.Msc,
        spectra.Detrend,
        spectra.Savgol,
    )
}
"""The steps that users can name. To add one, subclass `Step` and list it here."""
CHOICES = ", ".join(name + step.usage for name, step in STEPS.items())
ASSAYS = {
    "rna": "lognorm,hvg:2000,scale,pca:30,mnn,normalize",
    "atac": "binarize,sqrt_tfidf,lsi:30,mnn,normalize",
    "adt": "clr,mnn",
}
"""The steps that each assay's name stands for."""
AUTO = "auto"


def recipe_of(spec: Any) -> str | None:
    """Return "auto" or an assay, if that is the whole spec. Its steps are then chosen from the data."""
    word = spec.strip().lower() if isinstance(spec, str) else None
    return word if word == AUTO or word in ASSAYS else None


def is_guided(spec: Any) -> bool:
    """Say whether the steps learn from the other side of the pairs, which must then be prepared first."""
    return any(isinstance(step, peaks.Lsi) for step in parse_steps(spec))


def parse_steps(spec: Any, name: str = "prepare") -> tuple[Step, ...]:
    """Check None, a string of steps between commas, a fitted transformer, or a list of those."""
    parsed: list[Step] = []
    for item in spec if isinstance(spec, list | tuple) else [] if spec is None or recipe_of(spec) else [spec]:
        if isinstance(item, Step):
            parsed.append(item)
        elif isinstance(item, str):
            parsed += [_built_in(word.strip().lower(), name) for word in item.split(",") if word.strip()]
        else:
            parsed.append(_external(item, name))
    for place, step in enumerate(parsed[1:]):
        if isinstance(step, Impute):
            before = parsed[place]
            if not isinstance(before, External):
                raise InputError(f"{name}: impute must come before {before.name}")
            parsed[place] = replace(before, imputed_next=True)
    return tuple(parsed)


def frozen(spec: Any) -> Any:
    """Return the same steps in a form that scikit-learn's `clone` leaves fitted."""
    if isinstance(spec, list | tuple):
        return [frozen(item) for item in spec]
    is_clonable = hasattr(spec, "get_params") and not isinstance(spec, FrozenEstimator)
    return FrozenEstimator(spec) if is_clonable else spec


def _built_in(word: str, name: str) -> Step:
    kind, *settings = (part.strip() for part in word.split(":"))
    if kind not in STEPS:
        alone = f"These stand alone: {', '.join([AUTO, *ASSAYS])}"
        raise InputError(f"{name}: there is no step {word!r}. The steps are {CHOICES}. {alone}")
    step = STEPS[kind]
    if len(settings) > step.usage.count(":") or not all(map(str.isdecimal, settings)):
        numbers = ", with whole numbers" * bool(step.usage)
        raise InputError(f"{name}: there is no step {word!r}. Write {kind}{step.usage}{numbers}")
    try:
        return step.parse(*map(int, settings))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _external(transformer: Any, name: str) -> Step:
    if isinstance(transformer, type) or not hasattr(transformer, "transform"):
        raise InputError(f"{name} takes {CHOICES}, and fitted transformers, but got {transformer!r}")
    try:
        if hasattr(transformer, "__sklearn_tags__"):
            check_is_fitted(transformer)
    except NotFittedError:
        raise InputError(
            f"{name}: the {External(transformer).describe()} is not fitted. Fit it first, on a sample if "
            "need be. Wrap it in sklearn.frozen.FrozenEstimator if it was fitted and then cloned"
        ) from None
    return External(transformer)
