"""The baselines behind the interface of `TransferClassifier`, for comparison on the same data."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from sft_dask.baselines.methods import BASELINES, REGULARIZATION
from sft_dask.estimators.base import features_in
from sft_dask.estimators.target_base import LabelsMixin, TwoSpaces
from sft_dask.inputs.opening import ARGUMENTS, labelled_roles, open_inputs
from sft_dask.io.rows import Rows
from sft_dask.models.baseline import FittedBaseline
from sft_dask.pipeline import stages as pipeline
from sft_dask.settings.allowed import Allowed
from sft_dask.settings.fit import BaselineSettings


@dataclass(eq=False, repr=False)
class BaselineClassifier(LabelsMixin, TwoSpaces):
    """Label target rows by a classic method, to compare with `TransferClassifier`.

    It takes the same data. The pairs give a common space, in which a one-vs-all linear SVM is trained.
    Both are fitted in memory, on a seeded sample of a large input. Both CCAs follow section 4 of [1]_.

    Parameters
    ----------
    method : {"cca", "rd-kcca", "ridge", "procrustes"}, default="ridge"
        Linear CCA, reduced kernel CCA, ridge regression from source to target, or orthogonal Procrustes.
    scaling : {"standard", "global", "center", "none"}, default="global"
        How each domain is scaled, as in `SparseFeatureTransformer`.
    regularization : float, default=1e-6
        What either CCA adds to each covariance, as a share of its mean variance.
    random_state : int, default=0
        The seed of samples and of the reduced set.
    on_failed_check : {"raise", "warn"}, default="raise"
        Whether data whose answers are known to be wrong, such as rows in other units, is refused.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that can be predicted.
    n_features_in_ : int
        d_t, the number of target features.
    feature_names_in_ : ndarray of shape (d_t,)
        Their names. Defined only if the target had names.

    See Also
    --------
    TransferClassifier : The method to compare with these.
    sweep : Compares methods and settings on the same data.

    References
    ----------
    .. [1] C. Shen and Y. Guo, "Unsupervised Heterogeneous Domain Adaptation with Sparse Feature
       Transformation", Asian Conference on Machine Learning, PMLR 95, 2018.

    Examples
    --------
    >>> from sft_dask import BaselineClassifier
    >>> from sft_dask.data import load_digits
    >>> digits = load_digits()
    >>> old, new, y = digits["pix"], digits["kar"], digits["y"]
    >>> pairs = old[::20], new[::20]
    >>> model = BaselineClassifier("ridge").fit(old[1::10], y[1::10], X_target=new[2::10], paired=pairs)
    >>> model.score(new[3::10], y[3::10]) > 0.7
    True
    """

    method: str = "ridge"
    _: KW_ONLY
    scaling: str = "global"
    regularization: float = REGULARIZATION
    random_state: int = 0
    on_failed_check: str = "raise"

    def fit(
        self,
        X_source: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        paired: Any = None,
        X_unlabeled: Any = None,
    ) -> Self:
        """Learn the common space and the SVM.

        Parameters
        ----------
        X_source, y, X_target, paired, X_unlabeled
            As in `TransferClassifier.fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        Allowed(tuple(BASELINES)).check("method", self.method)
        settings = BaselineSettings(**self.get_params())
        inputs = open_inputs(labelled_roles(X_source, y, X_target, paired, X_unlabeled), ARGUMENTS, settings)
        return self._adopt(pipeline.fit(inputs, settings))

    def _target_rows(self, data: Any) -> Rows:
        self._warn_if_cross_validated()
        fitted = self._result()
        return self._watched(fitted.target.open(data, "X", type(self).__name__, fitted.source, "target"))

    def _attributes(self, result: FittedBaseline) -> dict[str, Any]:
        return features_in(result.target) | {"classes_": result.labeller.svm.classes}
