"""`save` and `load` for Python users."""

from __future__ import annotations

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from sft_dask.core.moments import Moments
from sft_dask.estimators.classifier import TransferClassifier
from sft_dask.estimators.face import Face
from sft_dask.estimators.regressor import TransferRegressor
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.fitting.inputs import MOMENTS, as_moments
from sft_dask.fitting.labelling import FittedClassifier
from sft_dask.fitting.maps import FittedMap
from sft_dask.fitting.persistence import load_model, save_model
from sft_dask.fitting.pipeline import Fitted
from sft_dask.fitting.regressors import FittedRegressor
from sft_dask.storage import archive

FACES: dict[type, type[Face]] = {
    FittedMap: SparseFeatureTransformer,
    FittedClassifier: TransferClassifier,
    FittedRegressor: TransferRegressor,
}


def save(model: Face | Moments, path: str | os.PathLike[str], *, overwrite: bool = False) -> str:
    """Store a fitted model or moments as Zarr, and return the absolute path or URL."""
    if isinstance(model, Moments):
        return archive.save(path, MOMENTS, {MOMENTS: model}, overwrite)
    check_is_fitted(model)
    return save_model(model.result_, path, overwrite)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a stored model or stored moments. Nothing in the store is unpickled or run.

    Returns
    -------
    SparseFeatureTransformer, TransferClassifier, TransferRegressor or Moments
    """
    if (archive.header(path) or {}).get("sft_dask_kind") == MOMENTS:
        return as_moments(path)
    return face_of(load_model(path))


def face_of(fitted: Fitted) -> Face:
    return FACES[type(fitted)].from_result(fitted)
