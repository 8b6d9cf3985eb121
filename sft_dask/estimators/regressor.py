"""A regressor of target rows, trained from values measured in the source space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from sft_dask.estimators.target_base import TargetEstimator
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.io.values import open_values
from sft_dask.models.value_scores import score_values
from sft_dask.regression.heads import LinearValues
from sft_dask.settings.fit import RegressorSettings


@dataclass(eq=False, repr=False)
class TransferRegressor(RegressorMixin, TargetEstimator):
    """Predict numbers for target rows, from source rows with values and a few rows seen in both spaces.

    This is calibration transfer. A source model gives the pairs values, and linear models of target rows,
    one through the sparse map of [1]_, are averaged by how well they predict those of held-out pairs.

    *Data* is a NumPy, Dask, Zarr or SciPy sparse array, a DataFrame, an AnnData object, or a path or URL.
    The source has d_s features, and the target d_t.

    Parameters
    ----------
    transformer : SparseFeatureTransformer, default=None
        The map and its settings, such as the preparation of spectra. It is cloned. None has the defaults.
    regressor : scikit-learn regressor, default=None
        None is the built-in linear one, which needs no tuning. Another is cloned for each column of y, and
        trained in memory on the mapped source rows, the pairs and any labelled target rows.
    source_model : fitted regressor, default=None
        A calibration of source rows, such as a validated PLS model, to carry over in place of labelled rows.
    source_error : float or array of shape (k,), default=None
        The root mean squared error of the source's calibration, from its own validation. Without it, or
        labelled rows, `verdict_.error` and the intervals leave out the error of a `source_model`.
    on_failed_check : {"raise", "warn"}, default="raise"
        Whether data whose answers are known to be wrong, such as rows in other units, is refused.

    Attributes
    ----------
    transformer_ : SparseFeatureTransformer
        The fitted map.
    verdict_ : ValueVerdict
        The expected error in the units of y, judged on held-out pairs, beside those of simple methods.
    coef_ : ndarray of shape (d_t,) or (k, d_t)
        The regression vector, on the target's rows after any preparation. Defined only for a linear model.
    intercept_ : float or ndarray of shape (k,)
        With no preparation, ``predict(X)`` is ``X @ coef_.T + intercept_``.
    n_features_in_ : int
        d_t, the number of target features.
    feature_names_in_ : ndarray of shape (d_t,)
        Their names. Defined only if the target had names.

    See Also
    --------
    SparseFeatureTransformer : The map alone.
    TransferClassifier : Predicts labels instead of numbers.

    References
    ----------
    .. [1] C. Shen and Y. Guo, "Unsupervised Heterogeneous Domain Adaptation with Sparse Feature
       Transformation", Asian Conference on Machine Learning, PMLR 95, 2018.

    Examples
    --------
    >>> import numpy as np
    >>> from sft_dask import TransferRegressor
    >>> rng = np.random.default_rng(0)
    >>> amounts = rng.normal(size=(300, 4))
    >>> old, new = (amounts @ rng.normal(size=(4, d)) + rng.normal(0, 0.1, (300, d)) for d in (20, 12))
    >>> y, standards = amounts[:, 0], (old[100:130], new[100:130])
    >>> model = TransferRegressor().fit(old[:100], y[:100], X_target=new[130:], paired=standards)
    >>> model.score(new[130:], y[130:]) > 0.9
    True
    >>> low, high = model.predict_interval(new[130:])
    """

    transformer: SparseFeatureTransformer | None = None
    regressor: Any = None
    source_model: Any = None
    source_error: Any = None
    on_failed_check: str = "raise"

    _settings_class = RegressorSettings

    def predict(self, X: Any) -> Any:
        """Return the values of each target row.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.

        Returns
        -------
        values : ndarray of shape (n,) or (n, k)
            Shaped as y was. A Dask array if `X` is Dask or Zarr.
        """
        return self._result().value_map()(self._target_rows(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """Return prediction intervals. They widen beyond the calibrated range, and are NaN far beyond it.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.
        coverage : float, default=0.9
            The share of rows for which the result should hold the truth.

        Returns
        -------
        low, high : ndarray of shape (n,) or (n, k)
            Shaped as y was. Dask arrays if `X` is Dask or Zarr.
        """
        result = self._result()
        intervals = result.interval_map(coverage)
        result.warn_of_intervals()
        ends = intervals(self._target_rows(X))
        return ends[:, 0], ends[:, 1]

    def status(self, X: Any) -> Any:
        """Return "outside" for each target row that is beyond the calibrated range, and "ok" for the others.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.

        Returns
        -------
        status : ndarray of str, of shape (n,)
            A Dask array if `X` is Dask or Zarr.
        """
        return self._result().status_map()(self._target_rows(X, "warn"))

    def distances(self, X: Any) -> tuple[Any, Any]:
        """Return how far each target row lies along the calibration's principal axes, and from them.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.

        Returns
        -------
        hotelling, residual : ndarray of shape (n,)
            The roots of T^2 and of Q, each over its limit. Dask arrays if `X` is Dask or Zarr.
        """
        both = self._result().distance_map()(self._target_rows(X, "warn"))
        return both[:, 0], both[:, 1]

    def outside_range(self, X: Any) -> Any:
        """Say of each target row whether it, or its prediction, is unlike those of the calibration.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.

        Returns
        -------
        outside : bool ndarray of shape (n,)
            A Dask array if `X` is Dask or Zarr.
        """
        return self._result().outside_map()(self._target_rows(X, "warn"))

    def familiarity(self, X: Any) -> Any:
        """Score each target row from 0 to 1, under 0.5 where `outside_range` is true.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.

        Returns
        -------
        familiarity : ndarray of shape (n,)
            A Dask array if `X` is Dask or Zarr.
        """
        return self._result().familiarity_map()(self._target_rows(X, "warn"))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R^2 on target rows with true values, in one streamed pass.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.
        y : numbers of shape (n,) or (n, k)
            Their true values.
        sample_weight : array of shape (n,), default=None
            The weight of each row.

        Returns
        -------
        r2 : float
            The mean over the columns of y.
        """
        scores = score_values(self._result(), self._target_rows(X), open_values(y, "y"), sample_weight)
        return float(np.nanmean(scores.r2))

    @property
    def coef_(self) -> np.ndarray:
        if not isinstance(head := self._result().head, LinearValues):
            raise AttributeError("coef_ and intercept_ are defined only if the regressor is linear")
        return head.weights.T.reshape(*self._result().shape, -1)

    @property
    def intercept_(self) -> Any:
        coefficients, head = self.coef_, self._result().head
        return head.bias.reshape(coefficients.shape[:-1]) - coefficients @ head.offset

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
