"""`save` and `load` for Python users."""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from sft_dask.estimators.base import StoredEstimator
from sft_dask.estimators.classifier import TransferClassifier
from sft_dask.estimators.migration import IndexMigration
from sft_dask.estimators.regressor import TransferRegressor
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.inputs.opening import MOMENTS, as_moments
from sft_dask.io.archives import archive
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.map import FittedMap
from sft_dask.models.persistence import Fitted, load_model, save_model
from sft_dask.models.regressor import FittedRegressor
from sft_dask.search.migration import Migration
from sft_dask.stats.moments import Moments

ESTIMATORS: dict[type, Any] = {
    FittedMap: SparseFeatureTransformer,
    FittedClassifier: TransferClassifier,
    FittedRegressor: TransferRegressor,
    Migration: IndexMigration,
}


def save(model: StoredEstimator | Moments, path: str | os.PathLike[str], *, overwrite: bool = False) -> str:
    """Store a fitted model or moments as Zarr, without pickle.

    Parameters
    ----------
    model : SparseFeatureTransformer, TransferClassifier, TransferRegressor, IndexMigration or Moments
        What to store.
    path : path or URL
        The folder to write.
    overwrite : bool, default=False
        Whether to replace a finished output at `path`.

    Returns
    -------
    location : str
        The absolute path or URL.

    See Also
    --------
    load : Opens the result.
    export : Writes a model as ONNX, to run without this package.

    Examples
    --------
    >>> import numpy as np
    >>> import sft_dask
    >>> rows = np.random.default_rng(0).normal(size=(50, 3))
    >>> model = sft_dask.SparseFeatureTransformer(gamma=0.1).fit(rows, 2 * rows)
    >>> location = sft_dask.save(model, "map.zarr")
    >>> np.array_equal(sft_dask.load(location).mapping_, model.mapping_)
    True
    """
    if isinstance(model, Moments):
        return archive.save(path, MOMENTS, {MOMENTS: model}, overwrite)
    check_is_fitted(model)
    return save_model(model.result_, path, overwrite)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a stored model or stored moments. Nothing in the store is unpickled or run.

    Parameters
    ----------
    path : path or URL
        What `save` or the command line wrote, in this release or an earlier one.

    Returns
    -------
    model : SparseFeatureTransformer, TransferClassifier, TransferRegressor, IndexMigration or Moments
        What was stored. An estimator is fitted.

    See Also
    --------
    save : Stores a model or moments.

    Examples
    --------
    >>> import numpy as np
    >>> import sft_dask
    >>> location = sft_dask.save(sft_dask.moments(np.eye(6)), "moments.zarr")
    >>> sft_dask.load(location).count
    6
    """
    if (archive.header(path) or {}).get("sft_dask_kind") == MOMENTS:
        return as_moments(path)
    return estimator_of(load_model(path))


def estimator_of(fitted: Fitted) -> StoredEstimator:
    return ESTIMATORS[type(fitted)].from_result(fitted)
