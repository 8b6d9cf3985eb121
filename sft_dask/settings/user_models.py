"""Checks of the scikit-learn models that a user gives as settings."""

from typing import Any

from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from sft_dask.errors import InputError, suggestion

NAMED = ("svm", "logistic")


def check_classifier(classifier: Any) -> None:
    if isinstance(classifier, str) and classifier in NAMED:
        return
    if classifier is not None and not (hasattr(classifier, "fit") and hasattr(classifier, "predict")):
        hint = suggestion(classifier, NAMED) if isinstance(classifier, str) else ""
        if str(classifier).endswith(")") and isinstance(classifier, str):
            hint = ". A stored model keeps only its classifier's name: set the classifier again to refit"
        raise InputError(
            "classifier must be None, 'svm', 'logistic' or a scikit-learn classifier, "
            f"not {classifier!r}{hint}"
        )


def check_regressor(regressor: Any) -> None:
    if regressor is None:
        return
    usable = hasattr(regressor, "fit") and hasattr(regressor, "predict") and not isinstance(regressor, type)
    if not usable or (hasattr(regressor, "__sklearn_tags__") and is_classifier(regressor)):
        stored = isinstance(regressor, str) and regressor.endswith(")")
        hint = ". A stored model keeps only its regressor's name: set the regressor again to refit" * stored
        raise InputError(f"regressor must be None or a scikit-learn regressor, not {regressor!r}{hint}")


def check_fitted_regressor(model: Any) -> None:
    """Check a `source_model`, as far as scikit-learn can tell. Any object that predicts will do."""
    if not hasattr(model, "__sklearn_tags__"):
        return
    name = type(model).__name__
    if is_classifier(model):
        raise InputError(
            f"source_model must be a regressor, but {name} is a classifier. Use TransferClassifier"
        )
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise InputError(
            f"source_model: the {name} is not fitted. To train it here, give it as regressor"
        ) from None


def check_source_model(model: Any, source_prepare: Any) -> None:
    if model is None:
        return
    if not hasattr(model, "predict"):
        hint = ". A stored model keeps only its name: set it again to refit" * isinstance(model, str)
        raise InputError(f"source_model must be a fitted model with a predict method, not {model!r}{hint}")
    if source_prepare not in (None, "auto"):
        raise InputError(
            "source_prepare would change the rows that source_model was trained on. "
            "Give rows that are already as the model takes them, and leave source_prepare out"
        )
