"""What the estimators share that learn from source rows, but predict for target rows."""

import warnings
from itertools import takewhile
from typing import Any, ClassVar, Self

from sklearn.base import ClassifierMixin, clone
from sklearn.utils.metadata_routing import UNUSED

from sft_dask.callers import calling_modules, users_level
from sft_dask.errors import DataWarning, InputError
from sft_dask.estimators.base import BaseTransferEstimator, ModelEstimator, features_in
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.inputs.opening import ARGUMENTS, Inputs, labelled_roles, labelled_target_roles, open_inputs
from sft_dask.io.inputs import open_column
from sft_dask.io.rows import Rows
from sft_dask.models.scoring import accuracy
from sft_dask.pipeline import stages as pipeline
from sft_dask.settings.fit import FitSettings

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


class LabelsMixin(ClassifierMixin):
    """The methods of every classifier of target rows."""

    def predict(self, X: Any) -> Any:
        """Return the label of each target row.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.

        Returns
        -------
        labels : ndarray of shape (n,)
            A Dask array if `X` is Dask or Zarr.
        """
        return self._result().label_map()(self._target_rows(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on labelled target rows, in one streamed pass.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.
        y : labels of shape (n,)
            Their true labels.
        sample_weight : array of shape (n,), default=None
            The weight of each row.

        Returns
        -------
        accuracy : float
            The weighted share of rows whose label is right.
        """
        rows, label = self._target_rows(X), self._result().label_map().bounded
        return accuracy(label, rows, open_column(y, "y"), sample_weight)


class TargetEstimator(TwoSpaces, ModelEstimator):
    """An estimator with a `transformer` and a `source_model` among its parameters."""

    __metadata_request__fit: ClassVar[dict[str, Any]] = {"labeled_target": True}

    def fit(
        self,
        X_source: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        paired: Any = None,
        X_unlabeled: Any = None,
        labeled_target: Any = None,
    ) -> Self:
        """Learn the map, and the classifier or regressor of target rows.

        Parameters
        ----------
        X_source : data of shape (n, d_s)
            Labelled source rows. With a `source_model`, None or unlabelled rows.
        y : labels of shape (n,), or for a regressor numbers of shape (n,) or (n, k), default=None
            Labels are integers or text, and among numbers NaN is a gap. Not needed if `X_source` has a
            label column, and None with a `source_model`.
        X_target : data of shape (m, d_t) or Moments, default=None
            Unlabelled target rows. By default, the pairs' own.
        paired : (data, data)
            The same objects in the source and in the target space. They are required, and need no labels.
            A regressor needs at least 4.
        X_unlabeled : data or Moments, default=None
            More source rows, without labels.
        labeled_target : (data, labels), default=None
            Target rows with their true labels or values. They may be of classes that the source lacks.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        opened = self._open(X_source, y, X_target, paired, X_unlabeled, labeled_target)
        return self._adopt(pipeline.fit(*opened))

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those such as `transformer__gamma` also work on the default transformer."""
        is_nested = any(name.startswith("transformer__") for name in params)
        if is_nested and params.get("transformer", self.transformer) is None:
            params["transformer"] = SparseFeatureTransformer()
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        # A plain clone would unfit the source model.
        return super().__sklearn_clone__().set_params(source_model=self.source_model)

    def _settings(self) -> FitSettings:
        if not isinstance(given := self.transformer, SparseFeatureTransformer | None):
            raise InputError(f"transformer must be a SparseFeatureTransformer or None, not {given!r}")
        of_map = given and clone(given)._settings()
        return self._settings_class(**self.get_params(deep=False) | {"transformer": of_map})

    def _open(
        self, X_source: Any, y: Any, X_target: Any, paired: Any, X_unlabeled: Any, labeled_target: Any
    ) -> tuple[Inputs, FitSettings]:
        settings = self._settings()
        roles = labelled_roles(X_source, y, X_target, paired, X_unlabeled, self.source_model)
        return open_inputs(roles | labelled_target_roles(labeled_target), ARGUMENTS, settings), settings

    def _target_rows(self, data: Any, policy: str | None = None) -> Rows:
        self._warn_if_cross_validated()
        return self._watched(self._result().map.target_rows(data, "X", type(self).__name__), policy)

    def _attributes(self, result: Any) -> dict[str, Any]:
        transformer = SparseFeatureTransformer.from_result(result.map)
        return features_in(result.map.target) | {"transformer_": transformer, "verdict_": result.verdict}

    @staticmethod
    def _parameters(settings: Any) -> dict[str, Any]:
        transformer = settings.transformer and SparseFeatureTransformer(**vars(settings.transformer))
        return vars(settings) | {"transformer": transformer}
