"""The sparse map between two feature spaces, as a scikit-learn transformer."""

from typing import Any, ClassVar, Self

import dask.array as da
import numpy as np
import zarr
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from sft_dask.errors import InputError
from sft_dask.estimators.base import ModelEstimator, features_in
from sft_dask.inputs.opening import Inputs, open_inputs
from sft_dask.models.map import FittedMap
from sft_dask.models.scoring import explained_variance
from sft_dask.pipeline import stages as pipeline
from sft_dask.preprocessing.spec import frozen
from sft_dask.settings.fit import PREPARATIONS, FitSettings, MapParameters, MapSettings


class SparseFeatureTransformer(MapParameters, TransformerMixin, ModelEstimator):
    """Learn a sparse linear map A from a source feature space to a target one.

    This is the sparse feature transformation of [1]_. Between the scaled spaces it minimises

        covariance_weight/2 |A' Cs A - Ct|^2 + alpha/2 |Ps A - Pt|^2 + ridge/2 |A|^2 + gamma R(A)

    where Cs and Ct are the domains' covariances and (Ps, Pt) are the paired rows.
    Work runs on the current `distributed.Client`, or in this process when there is none.

    *Data* is a NumPy, Dask, Zarr or SciPy sparse array, a DataFrame, an AnnData object, or a path or URL.
    The source has d_s features, and the target d_t.

    Parameters
    ----------
    penalty : {"l1", "l12", None}, default="l1"
        R(A): the sum of magnitudes, half the sum of each column's squared sum of magnitudes, or nothing.
    gamma : float or "auto", default="auto"
        The weight of the penalty. "auto", here and below, chooses on held-out pairs.
    alpha : float, default=1.0
        The weight of the pairs. It is the paper's alpha, not scikit-learn's.
    covariance_weight : float or "auto", default=1.0
        The weight of the covariance term.
    ridge : float or "auto", default="auto"
        The weight of the ridge term. "auto" is 0 unless a penalty's `gamma` is "auto" too.
    scaling : {"auto", "standard", "global", "center", "none"}, default="auto"
        After centring, divide each feature by its own deviation, each domain by one number, or by nothing.
        "none" does not centre.
    solver : {"auto", "paper"}, default="auto"
        The fast safeguarded ADMM, or Algorithm 1 as published.
    rho : float or "auto", default="auto"
        The ADMM parameter. "auto" adapts it, and is 10 for the paper's solver.
    tol : float, default=1e-3
        The stationarity residual at which the fit has converged.
    max_iter : int, default=1000
        The most iterations. A fit that ends above `tol` warns with `ConvergenceWarning`.
    column_blocks : int or "auto", default="auto"
        How many blocks of the map's columns are spread over the workers.
    device : {"cpu", "cuda", "cuda:N"}, default="cpu"
        Where the large matrix products run. A fitted model uses the CPU wherever it finds no such GPU.
    checkpoint : path or URL, default=None
        Progress is saved there, and a later fit of the same data and settings resumes from it.
    source_prepare, target_prepare : str, list or None, default="auto"
        Steps before the scaling, such as "tfidf,svd:200". A list may hold fitted scikit-learn transformers.
        "auto" prepares single-cell counts by their assay, reduces very wide sparse data, and leaves the
        rest alone. "rna", "atac" and "adt" name the assay, and None is no step.
    random_state : int, default=0
        The seed of samples, of folds, and of the start when `alpha` is 0.
    match_rows : int or "auto", default="auto"
        The most unpaired rows of each domain that are matched to each other and added to the pairs, if
        `gamma` is "auto" and held-out pairs gain by it. "auto" is a million, and 0 turns matching off.
    metric : {"cosine", "dot"}, default="cosine"
        How the target is searched with mapped rows. The verdict's recall speaks of that search.
    on_failed_check : {"raise", "warn"}, default="raise"
        Whether data whose answers are known to be wrong, such as rows in other units, is refused.

    Attributes
    ----------
    mapping_ : ndarray of shape (d_s, d_t)
        A, with exact zeros. After any preparation, its shape is that of the prepared spaces.
    objective_, residual_ : float
        The objective and the stationarity residual where the solver ended.
    n_iter_ : int
        The number of iterations.
    converged_ : bool
        Whether `residual_` is at most `tol`.
    history_ : list of dict
        The objective, residual and rho after each iteration.
    scaling_ : str
        The scaling used.
    gamma_, covariance_weight_, ridge_ : float
        The weights used.
    source_mean_, source_scale_, target_mean_, target_scale_ : ndarray
        A row is scaled as (row - mean) / scale.
    prior_ : {"wavelengths", "names", "positions"} or None
        How features correspond, if the pairs showed both spaces to hold nearly the same ones. The map is then
        that correspondence plus a sparse band around it.
    verdict_ : Verdict or None
        How well held-out pairs are mapped. None if no setting was chosen, as then none are held out.
    n_features_in_ : int
        d_s, the number of source features.
    feature_names_in_ : ndarray of shape (d_s,)
        Their names. Defined only if the source had names.

    See Also
    --------
    TransferClassifier : Labels target rows with the help of this map.
    TransferRegressor : Predicts values for target rows with the help of this map.

    References
    ----------
    .. [1] C. Shen and Y. Guo, "Unsupervised Heterogeneous Domain Adaptation with Sparse Feature
       Transformation", Asian Conference on Machine Learning, PMLR 95, 2018.

    Examples
    --------
    >>> from sft_dask import SparseFeatureTransformer
    >>> from sft_dask.data import load_digits
    >>> digits = load_digits()
    >>> old, new = digits["pix"], digits["kar"]
    >>> model = SparseFeatureTransformer().fit(old[::20], new[::20], X_source=old[1::10], X_target=new[2::10])
    >>> model.transform(old[:3]).shape
    (3, 64)
    >>> model.score(old[3::10], new[3::10]) > 0.8
    True
    """

    __metadata_request__fit: ClassVar[dict[str, Any]] = {"X_source": True, "X_target": True}

    def fit(self, X: Any, y: Any, *, X_source: Any = None, X_target: Any = None) -> Self:
        """Learn the map.

        Parameters
        ----------
        X, y : data of shapes (n_pairs, d_s) and (n_pairs, d_t)
            The paired source and target rows.
        X_source, X_target : data or Moments, default=None
            Unpaired rows of each domain, for its scaling and covariance, and to match. By default, the pairs.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._adopt(pipeline.fit(*self._open(X, y, X_source, X_target)))

    def transform(self, X: Any) -> Any:
        """Map source rows into the target's units, after any preparation.

        Parameters
        ----------
        X : data of shape (n, d_s)
            Source rows.

        Returns
        -------
        mapped : float64 ndarray of shape (n, d_t)
            A Dask array if `X` is Dask or Zarr.
        """
        fitted: FittedMap = self._result()
        return fitted.row_map()(self._watched(fitted.source_rows(X, "X", type(self).__name__)))

    def inverse_transform(self, X: Any) -> Any:
        """Map target rows into the source's units, after any preparation.

        Parameters
        ----------
        X : data of shape (n, d_t)
            Target rows.

        Returns
        -------
        mapped : ndarray of shape (n, d_s)
            A Dask array if `X` is Dask or Zarr.
        """
        fitted: FittedMap = self._result()
        rows = fitted.target_rows(_as_matrix(X), "X", type(self).__name__)
        return fitted.inverse_row_map()(self._watched(rows))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of variance in paired target rows that the map explains.

        Parameters
        ----------
        X : data of shape (n, d_s)
            Source rows.
        y : data of shape (n, d_t)
            The same objects in the target space.
        sample_weight : array of shape (n,), default=None
            The weight of each row.

        Returns
        -------
        r2 : float
            R^2 over all target features together.
        """
        fitted, owner = self._result(), type(self).__name__
        source = self._watched(fitted.source_rows(X, "X", owner))
        target = self._watched(fitted.target_rows(_as_matrix(y), "y", owner))
        return explained_variance(fitted.affine, source, target, sample_weight)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : array of str, default=None
            The source's names, which are only checked against those of the fit.

        Returns
        -------
        names : ndarray of shape (d_t,)
            The target's feature names, or target0, target1 and so on.
        """
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # it checks them against the fit
        names = self.result_.target.prepared_names
        return np.array(names or [f"target{index}" for index in range(self.mapping_.shape[1])], dtype=object)

    def __sklearn_clone__(self) -> Self:
        # A plain clone would unfit the scikit-learn transformers among the preparation steps.
        steps = {name: frozen(getattr(self, name)) for name in PREPARATIONS}
        return super().__sklearn_clone__().set_params(**steps)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _open(self, X: Any, y: Any, X_source: Any, X_target: Any) -> tuple[Inputs, FitSettings]:
        if y is None:
            raise InputError(
                "paired_target is missing: fit requires y to be passed, but the target y is None"
            )
        data = {"paired_source": X, "paired_target": _as_matrix(y), "source": X_source, "target": X_target}
        settings = self._settings()
        return open_inputs(data, {"source": "X_source", "target": "X_target"}, settings), settings

    def _settings(self) -> MapSettings:
        return MapSettings(**self.get_params(deep=False))

    def _attributes(self, result: FittedMap) -> dict[str, Any]:
        solution, affine = result.solution, result.affine
        return {
            **features_in(result.source),
            **{f"{name}_": value for name, value in vars(result.choice).items()},
            "source_mean_": affine.source.offset,
            "source_scale_": affine.source.divisor,
            "target_mean_": affine.target.offset,
            "target_scale_": affine.target.divisor,
            "mapping_": affine.mapping,
            **{f"{name}_": getattr(solution, name) for name in ("objective", "residual", "n_iter")},
            "converged_": bool(solution.converged),
            "history_": [iteration._asdict() for iteration in solution.history],
            "prior_": result.band and result.band.prior.kind,
            "verdict_": result.verdict,
        }


def _as_matrix(y: Any) -> Any:
    """Take a vector as a target of one feature, as scikit-learn's PLS does."""
    if isinstance(y, list | tuple) or (hasattr(y, "__array__") and not hasattr(y, "ndim")):
        y = np.asarray(y)
    if getattr(y, "ndim", None) != 1:
        return y
    if isinstance(y, zarr.Array):
        y = da.from_zarr(y)
    return y.to_frame() if hasattr(y, "to_frame") else y[:, None]
