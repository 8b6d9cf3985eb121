"""Save and load fitted models. The records listed here, with their fields, are the stored format."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sft_dask.core.moments import Moments
from sft_dask.core.scaling import Scale
from sft_dask.errors import InputError
from sft_dask.estimators.classifier import TransferClassifier
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.fitting.classifiers import Transfer
from sft_dask.fitting.domain import Domain
from sft_dask.fitting.inputs import MOMENTS, as_moments
from sft_dask.fitting.picture import Picture
from sft_dask.fitting.preparation import Preparation
from sft_dask.fitting.selection import Choice
from sft_dask.fitting.verdict import Agreement, Verdict
from sft_dask.solver.state import Iteration, Solution
from sft_dask.storage import archive
from sft_dask.transfer.given_classifiers import ExternalHead
from sft_dask.transfer.heads import KernelHead, LinearHead
from sft_dask.transfer.validation import MapScore

MODEL = "model"
RECORDS = (Scale, Choice, Solution, Transfer, LinearHead, KernelHead, Verdict, MapScore, Agreement, Picture)
Model = SparseFeatureTransformer | TransferClassifier


def save(model: Model | Moments, path: str | os.PathLike[str], *, overwrite: bool = False) -> str:
    """Store a fitted model or moments as Zarr, and return the absolute path or URL."""
    if isinstance(model, Moments):
        return archive.save(path, MOMENTS, {MOMENTS: model}, overwrite)
    check_is_fitted(model)
    if isinstance(model, SparseFeatureTransformer):
        return archive.save(path, MODEL, _transformer_content(model), overwrite)
    content = _transformer_content(model.transformer_) | {
        "classes": model.classes_,
        "transfer": replace(model._transfer, head=_plain_head(model._transfer.head)),
        "classifier": model.classifier
        if isinstance(model.classifier, str | None)
        else repr(model.classifier),
        "refine": model.refine,
        "default_transformer": model.transformer is None,
    }
    return archive.save(path, MODEL, content, overwrite)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a stored model or stored moments. Nothing in the store is unpickled or run.

    Returns
    -------
    SparseFeatureTransformer, TransferClassifier or Moments
    """
    if (archive.header(path) or {}).get("sft_dask_kind") == MOMENTS:
        return as_moments(path)
    return load_model(path)


def load_model(path: str | os.PathLike[str]) -> Model:
    content = archive.load(path, MODEL, RECORDS)
    transformer = SparseFeatureTransformer(**content["parameters"])
    history = tuple(map(Iteration._make, content["history"].tolist()))
    domains = [_domain(**content[side]) for side in ("source", "target")]
    solution = replace(content["solution"], history=history)
    transformer._adopt(domains[0], domains[1], content["scales"], content["choice"], solution)
    transformer.verdict_, transformer._picture = content["verdict"], content["picture"]
    if "transfer" not in content:
        return transformer
    settings = None if content["default_transformer"] else SparseFeatureTransformer(**content["parameters"])
    model = TransferClassifier(settings, content["classifier"], content["refine"])
    model._adopt(transformer, content["classes"], content["transfer"])
    return model


def _transformer_content(fitted: SparseFeatureTransformer) -> dict[str, Any]:
    affine = fitted._affine()
    content = {"source": _domain_content(fitted._source), "target": _domain_content(fitted._target)}
    return content | {
        "parameters": fitted.get_params(deep=False) | {"checkpoint": None},
        "scales": (affine.source, affine.target),
        "choice": Choice(fitted.scaling_, fitted.gamma_, fitted.covariance_weight_, fitted.ridge_),
        "solution": Solution(
            fitted.mapping_, fitted.objective_, fitted.residual_, fitted.converged_, fitted._status, ()
        ),
        "verdict": fitted.verdict_,
        "picture": fitted._picture,
        "history": np.array([list(record.values()) for record in fitted.history_]),
    }


def _domain_content(domain: Domain) -> dict[str, Any]:
    return vars(domain) | {"preparation": domain.preparation.state()}


def _domain(preparation: Any, **fields: Any) -> Domain:
    return Domain(preparation=Preparation.from_state(*preparation), **fields)


def _plain_head(head: Any) -> Any:
    if not isinstance(head, ExternalHead):
        return head
    if head.linear is None:
        raise InputError(
            f"classifier: a fitted {type(head.estimator).__name__} cannot be stored without pickle. That "
            "takes one linear score for each class, as in LinearSVC, LogisticRegression, RidgeClassifier or "
            "LinearDiscriminantAnalysis. Use one, or save transformer_ and store the classifier yourself"
        )
    return head.linear
