"""`export` for Python users."""

import os

from sft_dask.errors import InputError
from sft_dask.estimators.base import StoredEstimator
from sft_dask.onnx.models import export_model


def export(
    model: StoredEstimator, path: str | os.PathLike[str], *, inverse: bool = False, overwrite: bool = False
) -> str:
    """Write a fitted model as an ONNX file, which runs without this package. It needs the `onnx` extra.

    The graph has one float32 input, `X`, of shape (rows, features). A classifier's outputs are `label` and
    `probabilities`, and a map's or a regressor's is `Y`.
    A row that `predict` would refuse gets NaN, and a label that is no class.
    With `inverse`, the graph is the map from the target's space into the source's.

    Returns
    -------
    str
        The absolute path or URL of the file.
    """
    if not isinstance(model, StoredEstimator):
        raise InputError(
            "model must be a SparseFeatureTransformer, a TransferClassifier, a TransferRegressor or an "
            f"IndexMigration, not {type(model).__name__}"
        )
    return export_model(model._result(), path, overwrite, inverse)
