"""A fitted model of source rows, in place of the labelled rows that it was trained on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sft_dask.errors import InputError
from sft_dask.storage.readers.base import some


def check_source_model(model: Any, source_prepare: Any) -> None:
    if model is None:
        return
    if not hasattr(model, "predict"):
        hint = ". A stored model keeps only its name: set it again to refit" * isinstance(model, str)
        raise InputError(f"source_model must be a fitted model with a predict method, not {model!r}{hint}")
    if source_prepare is not None:
        raise InputError(
            "source_prepare would change the rows that source_model was trained on. "
            "Give rows that are already as the model takes them, and leave source_prepare out"
        )


def model_classes(model: Any) -> np.ndarray:
    """Return the classes of a fitted classifier, in the order of its scores."""
    if not hasattr(model, "classes_"):
        raise InputError(
            f"source_model must be a fitted classifier, but {type(model).__name__} has no classes_"
        )
    classes = np.array(list(model.classes_))
    if classes.ndim != 1 or len(classes) < 2 or classes.dtype.kind not in "biufU":
        raise InputError("source_model must give each row one of two or more labels, integers or text")
    return classes


def as_model_input(model: Any, rows: np.ndarray, feature_names: tuple[str, ...] | None) -> Any:
    """Return source rows as `model` was trained on them: by its names, if it has any."""
    width = getattr(model, "n_features_in_", rows.shape[1])
    wanted = getattr(model, "feature_names_in_", None)
    if wanted is not None and feature_names is not None:
        if absent := [name for name in wanted if name not in feature_names]:
            raise InputError(f"source_model needs columns that the source rows lack: {some(absent)}")
        return pd.DataFrame(rows, columns=list(feature_names))[list(wanted)]
    if width != rows.shape[1]:
        raise InputError(f"source_model takes {width:,} features, but the source rows have {rows.shape[1]:,}")
    return rows if wanted is None else pd.DataFrame(rows, columns=list(wanted))
