"""A regressor of target rows, trained from values measured in the source space."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import RegressorMixin

from sft_dask.estimators.target_base import TargetEstimator
from sft_dask.estimators.transformer import SparseFeatureTransformer, map_settings
from sft_dask.inputs.opening import ARGUMENTS, Inputs, labelled_roles, labelled_target_roles, open_inputs
from sft_dask.io.values import open_values
from sft_dask.models.value_scores import score_values
from sft_dask.pipeline import stages as pipeline
from sft_dask.settings.fit import FitSettings, RegressorSettings


class TransferRegressor(RegressorMixin, TargetEstimator):
    """Predict numbers for target rows, from source rows with values and a few rows seen in both spaces.

    Parameters
    ----------
    transformer : SparseFeatureTransformer, optional
        The map and its settings, such as the preparation of spectra. It is cloned.
    regressor : scikit-learn regressor, optional
        None is the built-in linear one, which needs no tuning. Another is cloned for each column of y, and
        trained in memory on the mapped source rows, the pairs and any labelled target rows.
    source_model : fitted regressor, optional
        A calibration of source rows, such as a validated PLS model, to carry over in place of labelled rows.
    source_error : float or array of shape (k,), optional
        The root mean squared error of the source's calibration, from its own validation. Without it, or
        labelled rows, `verdict_.error` and the intervals leave out the error of a `source_model`.

    Attributes
    ----------
    transformer_ : SparseFeatureTransformer
    verdict_ : ValueVerdict
        The expected error in the units of y, judged on held-out pairs, and the error with no transfer.
    """

    def __init__(
        self,
        transformer: SparseFeatureTransformer | None = None,
        regressor: Any = None,
        source_model: Any = None,
        source_error: Any = None,
    ) -> None:
        self.transformer = transformer
        self.regressor = regressor
        self.source_model = source_model
        self.source_error = source_error

    def fit(
        self,
        X_source: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        paired: Any = None,
        labeled_target: Any = None,
        X_unlabeled: Any = None,
    ) -> Self:
        """Learn the map and the regressor.

        Parameters
        ----------
        X_source : data of shape (n, d_s)
            With a `source_model`, it may be None.
        y : numbers of shape (n,) or (n, k)
            Not needed if `X_source` has a label column. None with a `source_model`.
        X_target : data or Moments
            Unlabelled target rows. By default, the pairs' own.
        paired : (data, data)
            The same objects in the source and in the target space: at least 4. They need no values.
        labeled_target : (data, values), optional
            Target rows whose true values are known.
        X_unlabeled : data or Moments, optional
            More source rows, without values.
        """
        opened = self._open(X_source, y, X_target, paired, X_unlabeled, labeled_target)
        return self._adopt(pipeline.fit(*opened))

    def predict(self, X: Any) -> Any:
        """Return each target row's values, shaped as y was. Lazy when X is Dask or Zarr."""
        return self._result().value_map()(self._target_rows(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """Return `low` and `high`, shaped as `predict`'s result, which hold this share of the true values.

        That is so for rows like those of the calibration: see `outside_range`. Lazy when X is Dask or Zarr.
        """
        result = self._result()
        half = result.half_width(coverage).reshape(result.shape)
        result.warn_of_intervals()
        values = self.predict(X)
        return values - half, values + half

    def outside_range(self, X: Any) -> Any:
        """Say of each target row whether it, or its prediction, is unlike those of the calibration.

        Lazy when X is Dask or Zarr.
        """
        return self._result().outside_map()(self._target_rows(X))

    def familiarity(self, X: Any) -> Any:
        """Return a number from 0 to 1 for each target row: under 0.5 where `outside_range` is true."""
        return self._result().familiarity_map()(self._target_rows(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R^2 on target rows with true values, averaged over the columns, in one streamed pass."""
        scores = score_values(self._result(), self._target_rows(X), open_values(y, "y"), sample_weight)
        return float(scores.r2.mean())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _open(
        self, X_source: Any, y: Any, X_target: Any, paired: Any, X_unlabeled: Any, labeled_target: Any
    ) -> tuple[Inputs, FitSettings]:
        settings = regressor_settings(self)
        roles = labelled_roles(X_source, y, X_target, paired, X_unlabeled, self.source_model)
        return open_inputs(roles | labelled_target_roles(labeled_target), ARGUMENTS, settings), settings


def regressor_settings(estimator: TransferRegressor) -> RegressorSettings:
    parameters = estimator.get_params(deep=False)
    return RegressorSettings(**parameters | {"transformer": map_settings(estimator.transformer)})
