"""What the estimators share that learn from source rows, but predict for target rows."""

from __future__ import annotations

import warnings
from itertools import takewhile
from typing import Any, ClassVar, Self

from sklearn.utils.metadata_routing import UNUSED

from sft_dask.callers import calling_modules, users_level
from sft_dask.errors import DataWarning
from sft_dask.estimators.base import BaseTransferEstimator, ModelEstimator, features_in
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.io.rows import Rows

CROSS_VALIDATED = (
    "{} predicts for target rows, but scikit-learn's cross-validation gives it a part of the source rows "
    "that were passed to fit, so the scores mean nothing. Use sft_dask.sweep, or a scoring function that "
    "reads the model's verdict_ or scores it on labelled target rows"
)


class TwoSpaces(BaseTransferEstimator):
    """scikit-learn's tools take the rows of `fit` and of `predict` to be of one kind. Here they are not."""

    # The first argument is the data, whatever its name, and the others have only one use.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {
        "X_source": UNUSED,
        "X_target": True,
        "paired": True,
        "X_unlabeled": True,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _warn_if_cross_validated(self) -> None:
        """The rows cannot show this: two instruments may give rows of one width and nearly one distribution.

        Folds run through scikit-learn's `Parallel`, unlike a search's own `predict` and `score`. A function
        of the user's on the way there has chosen its own rows.
        """
        callers = list(takewhile(lambda name: name.startswith(("sft_dask.", "sklearn.")), calling_modules()))
        if "sklearn.utils.parallel" in callers and any("sklearn.model_selection" in name for name in callers):
            warnings.warn(CROSS_VALIDATED.format(type(self).__name__), DataWarning, users_level())


class TargetEstimator(TwoSpaces, ModelEstimator):
    """An estimator with a `transformer` and a `source_model` among its parameters."""

    __metadata_request__fit: ClassVar[dict[str, Any]] = {"labeled_target": True}
    transformer: SparseFeatureTransformer | None
    source_model: Any

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those such as `transformer__gamma` also work on the default transformer."""
        if params.get("transformer", self.transformer) is None and any(
            name.startswith("transformer__") for name in params
        ):
            params["transformer"] = SparseFeatureTransformer()
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        # A plain clone would unfit the source model.
        return super().__sklearn_clone__().set_params(source_model=self.source_model)

    def _target_rows(self, data: Any) -> Rows:
        self._warn_if_cross_validated()
        return self._watched(self._result().map.target_rows(data, "X", type(self).__name__))

    def _attributes(self, result: Any) -> dict[str, Any]:
        return {
            **features_in(result.map.target),
            "transformer_": SparseFeatureTransformer.from_result(result.map),
            "verdict_": result.verdict,
        }

    @staticmethod
    def _parameters(settings: Any) -> dict[str, Any]:
        transformer = settings.transformer and SparseFeatureTransformer(**vars(settings.transformer))
        return vars(settings) | {"transformer": transformer}
