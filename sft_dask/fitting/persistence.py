"""Fitted models as archives. `storage/schema.py` lists the records that they hold."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sft_dask.core.scaling import AffineMap
from sft_dask.fitting.domain import Domain
from sft_dask.fitting.labelling import FittedClassifier
from sft_dask.fitting.maps import FittedMap
from sft_dask.fitting.pipeline import Fitted
from sft_dask.fitting.preparation import Preparation
from sft_dask.fitting.regressors import FittedRegressor
from sft_dask.fitting.settings import ClassifierSettings, MapSettings, RegressorSettings
from sft_dask.solver.state import Iteration
from sft_dask.storage import archive
from sft_dask.transfer.given_classifiers import plain_head
from sft_dask.transfer.given_regressors import plain_values

MODEL = "model"


def save_model(fitted: Fitted, path: archive.Path, overwrite: bool = False) -> str:
    """Store a fitted model, and return the absolute path or URL."""
    content = _map_content(fitted.map)
    if isinstance(fitted, FittedClassifier):
        given, source_model = fitted.settings.classifier, fitted.settings.source_model
        content |= {
            "classes": fitted.classes,
            "head": plain_head(fitted.head),
            "classifier_verdict": fitted.verdict,
            "classifier": given if isinstance(given, str | None) else repr(given),
            "source_model": source_model if isinstance(source_model, str | None) else repr(source_model),
            "calibration": fitted.calibration,
            "familiarity": fitted.familiarity,
            "refine": fitted.settings.refine,
            "default_transformer": fitted.settings.transformer is None,
        }
    if isinstance(fitted, FittedRegressor):
        content |= {"regression": _regression_content(fitted)}
    return archive.save(path, MODEL, content, overwrite)


def load_model(path: archive.Path) -> Fitted:
    content = archive.load(path, MODEL)
    fitted = _map_of(content)
    if "regression" in content:
        return _regressor_of(fitted, **content["regression"])
    if "classes" not in content:
        return fitted
    transformer = None if content["default_transformer"] else fitted.settings
    settings = ClassifierSettings(
        transformer, content["classifier"], content["refine"], content.get("source_model")
    )
    return FittedClassifier(
        settings,
        fitted,
        content["classes"],
        content["head"],
        content["classifier_verdict"],
        content.get("calibration"),
        content.get("familiarity"),
    )


def _regression_content(fitted: FittedRegressor) -> dict[str, Any]:
    """Of the user's own models only the names are kept."""
    settings = fitted.settings
    models = {"regressor": settings.regressor, "source_model": settings.source_model}
    parameters = {
        name: model if isinstance(model, str | None) else repr(model) for name, model in models.items()
    }
    return {
        "parameters": parameters | {"source_error": np.asarray(settings.source_error).tolist()},
        "default_transformer": settings.transformer is None,
        "head": plain_values(fitted.head),
        "range": fitted.range,
        "checks": fitted.checks,
        "verdict": fitted.verdict,
    }


def _regressor_of(
    fitted: FittedMap, parameters: dict[str, Any], default_transformer: bool, **parts: Any
) -> FittedRegressor:
    settings = RegressorSettings(None if default_transformer else fitted.settings, **parameters)
    return FittedRegressor(settings, fitted, **parts)


def _map_content(fitted: FittedMap) -> dict[str, Any]:
    return {
        "source": _domain_content(fitted.source),
        "target": _domain_content(fitted.target),
        "parameters": vars(fitted.settings) | {"checkpoint": None},
        "scales": (fitted.affine.source, fitted.affine.target),
        "choice": fitted.choice,
        "solution": replace(fitted.solution, history=()),
        "history": np.array(fitted.solution.history),
        "verdict": fitted.verdict,
        "picture": fitted.picture,
        "band": fitted.band,
        "inverse": fitted.inverse,
        "damping": {"least_noise": fitted.least_noise, "unknown_noise": fitted.unknown_noise},
    }


def _map_of(content: dict[str, Any]) -> FittedMap:
    solution = replace(content["solution"], history=tuple(map(Iteration._make, content["history"].tolist())))
    return FittedMap(
        MapSettings(**content["parameters"]),
        _domain_of(**content["source"]),
        _domain_of(**content["target"]),
        AffineMap(content["scales"][0], solution.mapping, content["scales"][1]),
        content["choice"],
        solution,
        content["picture"],
        content["verdict"],
        band=content.get("band"),
        inverse=content.get("inverse"),
        **content.get("damping", {}),
    )


def _domain_content(domain: Domain) -> dict[str, Any]:
    return {
        "width": domain.width,
        "feature_names": domain.feature_names,
        "preparation": domain.preparation.state(),
        "prepared_names": domain.prepared_names,
        "extent": domain.extent,
    }


def _domain_of(preparation: Any, **fields: Any) -> Domain:
    return Domain(preparation=Preparation.from_state(*preparation), **fields)
