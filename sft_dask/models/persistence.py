"""The stored form of a fitted model, which archives and pickles share. `io/schema.py` lists its records."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from sft_dask.classification.user_classifiers import plain_head
from sft_dask.inputs.domain import Domain
from sft_dask.io.archives import archive
from sft_dask.models.baseline import FittedBaseline
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.map import FittedMap
from sft_dask.models.regressor import FittedRegressor
from sft_dask.preprocessing.preparation import Preparation
from sft_dask.regression.user_regressors import plain_values
from sft_dask.search.migration import Migration
from sft_dask.settings.fit import BaselineSettings, ClassifierSettings, MapSettings, RegressorSettings
from sft_dask.solver.state import Iteration
from sft_dask.stats.scaling import AffineMap

Fitted = FittedMap | FittedClassifier | FittedRegressor
MODEL = "model"
Entries = dict[str, Any]


def save_model(fitted: Fitted | Migration, path: archive.Path, overwrite: bool = False) -> str:
    """Store a fitted model, and return the absolute path or URL."""
    return archive.save(path, MODEL, entries_of(_without_user_objects(fitted)), overwrite)


def load_model(path: archive.Path) -> Any:
    return model_of(archive.load(path, MODEL))


def entries_of(fitted: Fitted | FittedBaseline | Migration) -> Entries:
    if isinstance(fitted, Migration):
        return {"migration": fitted}
    if isinstance(fitted, FittedBaseline):
        return _domain_entries(fitted) | {"parameters": vars(fitted.settings), "baseline": fitted.labeller}
    entries = _map_entries(fitted.map)
    if isinstance(fitted, FittedMap):
        return entries
    settings = dict(vars(fitted.settings))
    parts = {name: part for name, part in vars(fitted).items() if name not in ("settings", "map")}
    parts["default_transformer"] = settings.pop("transformer") is None
    if isinstance(fitted, FittedRegressor):
        return entries | {"regression": parts | {"parameters": settings}}
    parts["classifier_verdict"] = parts.pop("verdict")
    return entries | parts | settings


def model_of(entries: Entries) -> Any:
    if "migration" in entries:
        return entries["migration"]
    domains = _domain_of(**entries["source"]), _domain_of(**entries["target"])
    if "baseline" in entries:
        return FittedBaseline(BaselineSettings(**entries["parameters"]), *domains, entries["baseline"])
    fitted, parts = _map_of(entries, *domains), entries.get("regression", entries)
    if "default_transformer" not in parts:
        return fitted
    transformer = None if parts["default_transformer"] else fitted.settings
    if "regression" in entries:
        settings = RegressorSettings(transformer, **parts["parameters"])
        return FittedRegressor(settings, fitted, **_fields_among(parts, FittedRegressor))
    parts = parts | {"verdict": parts["classifier_verdict"]}
    of_classifier = ClassifierSettings(transformer, **_fields_among(parts, ClassifierSettings))
    return FittedClassifier(of_classifier, fitted, **_fields_among(parts, FittedClassifier))


def _fields_among(entries: Entries, kind: Any) -> Entries:
    return {field.name: entries[field.name] for field in fields(kind) if field.name in entries}


def _without_user_objects(fitted: Any) -> Any:
    """An archive keeps only the names of the user's own models, and refuses a model that needs one."""
    if isinstance(fitted, Migration):
        return fitted
    if isinstance(fitted, FittedMap):
        for domain in (fitted.source, fitted.target):
            domain.preparation.check_storable()
        return replace(fitted, settings=replace(fitted.settings, checkpoint=None))
    names: Entries = {
        name: repr(model)
        for name, model in vars(fitted.settings).items()
        if name in ("classifier", "regressor", "source_model") and not isinstance(model, str | None)
    }
    if isinstance(fitted, FittedRegressor):
        names["source_error"] = np.asarray(fitted.settings.source_error).tolist()
    head = plain_values(fitted.head) if isinstance(fitted, FittedRegressor) else plain_head(fitted.head)
    settings = replace(fitted.settings, **names)
    return replace(fitted, settings=settings, map=_without_user_objects(fitted.map), head=head)


def _map_entries(fitted: FittedMap) -> Entries:
    return _domain_entries(fitted) | {
        "parameters": vars(fitted.settings),
        "scales": (fitted.affine.source, fitted.affine.target),
        "choice": fitted.choice,
        "solution": replace(fitted.solution, history=()),
        "history": np.array(fitted.solution.history),
        "verdict": fitted.verdict,
        "picture": fitted.projection,
        "band": fitted.band,
        "inverse": fitted.inverse,
        "damping": {"least_noise": fitted.least_noise, "unknown_noise": fitted.unknown_noise},
        "holds_rows": fitted.holds_rows,
    }


def _map_of(entries: Entries, source: Domain, target: Domain) -> FittedMap:
    solution = replace(entries["solution"], history=tuple(map(Iteration._make, entries["history"].tolist())))
    settings, choice, picture = MapSettings(**entries["parameters"]), entries["choice"], entries["picture"]
    affine = AffineMap(entries["scales"][0], solution.mapping, entries["scales"][1])
    kept = {name: entries[name] for name in ("verdict", "band", "inverse", "holds_rows")} | entries["damping"]
    return FittedMap(settings, source, target, affine, choice, solution, picture, **kept)


def _domain_entries(fitted: FittedMap | FittedBaseline) -> Entries:
    def entries(domain: Domain) -> Entries:
        stored = vars(domain) | {"preparation": domain.preparation.state(), "extent": domain.reference}
        return {name: value for name, value in stored.items() if name != "reference"}

    return {"source": entries(fitted.source), "target": entries(fitted.target)}


def _domain_of(preparation: Any, extent: Any = None, **others: Any) -> Domain:
    return Domain(preparation=Preparation.from_state(*preparation), reference=extent, **others)
