"""A classifier of target rows, trained from labels in the source space."""

from dataclasses import dataclass
from typing import Any

from sft_dask.estimators.target_base import LabelsMixin, TargetEstimator
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.models.classifier import FittedClassifier
from sft_dask.settings.fit import ClassifierSettings


@dataclass(eq=False, repr=False)
class TransferClassifier(LabelsMixin, TargetEstimator):
    """Label target rows from labelled source rows and a few rows seen in both spaces.

    A source model gives the pairs pseudo-labels. Base learners, some through the sparse map of [1]_, are
    stacked to predict those from the target side, and the result is self-trained on the target rows.

    *Data* is a NumPy, Dask, Zarr or SciPy sparse array, a DataFrame, an AnnData object, or a path or URL.
    The source has d_s features, and the target d_t.

    Parameters
    ----------
    transformer : SparseFeatureTransformer, default=None
        The map and its settings. It is cloned. None is `SparseFeatureTransformer()`.
    classifier : {"svm", "logistic"} or scikit-learn classifier, default=None
        None is the built-in one. The others train on the mapped rows in memory, or on a stratified sample
        if those are many. "svm" is the paper's one-vs-all linear SVM, with C by cross-validation.
    refine : "auto" or bool, default="auto"
        False is the plain method: the classifier (for None, shrinkage LDA) of the mapped source rows.
        "auto" goes beyond the map unless a `classifier` is given: it also learns from the pairs directly,
        and self-trains on the target for as long as held-out pairs allow. True does so without that guard,
        and trains a given `classifier` on the target rows so labelled.
    source_model : fitted classifier, default=None
        Labels source rows, in place of `X_source` and `y`. It is neither refitted nor stored.
    on_failed_check : {"raise", "warn"}, default="raise"
        Whether data whose answers are known to be wrong, such as rows in other units, is refused.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that can be predicted.
    transformer_ : SparseFeatureTransformer
        The fitted map.
    verdict_ : Verdict
        How far to trust the labels, judged on held-out pairs.
    n_features_in_ : int
        d_t, the number of target features.
    feature_names_in_ : ndarray of shape (d_t,)
        Their names. Defined only if the target had names.

    See Also
    --------
    SparseFeatureTransformer : The map alone.
    TransferRegressor : Predicts numbers instead of labels.
    BaselineClassifier : Classic methods on the same data.

    References
    ----------
    .. [1] C. Shen and Y. Guo, "Unsupervised Heterogeneous Domain Adaptation with Sparse Feature
       Transformation", Asian Conference on Machine Learning, PMLR 95, 2018.

    Examples
    --------
    >>> from sft_dask import TransferClassifier
    >>> from sft_dask.data import load_digits
    >>> digits = load_digits()
    >>> old, new, y = digits["pix"], digits["kar"], digits["y"]
    >>> pairs = old[::20], new[::20]
    >>> model = TransferClassifier().fit(old[1::10], y[1::10], X_target=new[2::10], paired=pairs)
    >>> model.score(new[3::10], y[3::10]) > 0.85
    True
    >>> model.predict_set(new[:3]).shape
    (3, 10)
    """

    transformer: SparseFeatureTransformer | None = None
    classifier: Any = None
    refine: str | bool = "auto"
    source_model: Any = None
    on_failed_check: str = "raise"

    _settings_class = ClassifierSettings

    def predict_proba(self, X: Any) -> Any:
        """Return class probabilities, calibrated to the estimated accuracy.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.

        Returns
        -------
        probabilities : ndarray of shape (n, n_classes)
            In the order of `classes_`. A Dask array if `X` is Dask or Zarr.
        """
        return self._result().probability_map()(self._target_rows(X))

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """Mark the likeliest classes of each target row, by conformal prediction on held-out pairs.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.
        coverage : float, default=0.9
            The share of rows for which the result should hold the truth.

        Returns
        -------
        sets : bool ndarray of shape (n, n_classes)
            In the order of `classes_`. A Dask array if `X` is Dask or Zarr.
        """
        return self._result().set_map(coverage)(self._target_rows(X))

    def familiarity(self, X: Any) -> Any:
        """Score each target row from 0 to 1, low if it is unlike every labelled class.

        Half of the fit's target rows get over 0.9, and about 5% under 0.5.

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

    def status(self, X: Any) -> Any:
        """Say of each target row whether its label can be used.

        Parameters
        ----------
        X : data of shape (n, d_t)

        Returns
        -------
        ndarray of shape (n,), or a Dask array when X is Dask or Zarr
            "ok", "unknown" for a row that is probably of a class that the source lacks, or "outside" for one
            far from every row of the fit. For those two, `predict` only guesses and `predict_set` is empty.
        """
        return self._result().status_map()(self._target_rows(X, "warn"))

    def _attributes(self, result: FittedClassifier) -> dict[str, Any]:
        return super()._attributes(result) | {"classes_": result.classes}
