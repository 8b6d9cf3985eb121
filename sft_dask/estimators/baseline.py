"""The baselines behind the interface of `TransferClassifier`, for comparison on the same data."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import ClassifierMixin

from sft_dask.baselines.methods import BASELINES, REGULARIZATION
from sft_dask.estimators.base import features_in
from sft_dask.estimators.target_base import TwoSpaces
from sft_dask.inputs.opening import ARGUMENTS, labelled_roles, open_inputs
from sft_dask.io.inputs import open_column
from sft_dask.io.rows import Rows
from sft_dask.models.baseline import FittedBaseline
from sft_dask.models.scoring import accuracy
from sft_dask.pipeline import stages as pipeline
from sft_dask.settings.allowed import Allowed
from sft_dask.settings.fit import BaselineSettings


class BaselineClassifier(ClassifierMixin, TwoSpaces):
    """Label target rows by a classic method, to compare with `TransferClassifier`.

    It takes the same data. The pairs give a common space, in which a one-vs-all linear SVM is trained.
    Both are fitted in memory, on a seeded sample of a large input.

    Parameters
    ----------
    method : {"cca", "rd-kcca", "ridge", "procrustes"}
        Linear CCA, reduced kernel CCA, ridge regression from source to target, or orthogonal Procrustes.
    scaling : {"standard", "global", "center", "none"}
    regularization : float
        What either CCA adds to each covariance, as a share of its mean variance.
    random_state : int

    Attributes
    ----------
    classes_ : ndarray
    """

    def __init__(
        self,
        method: str = "ridge",
        *,
        scaling: str = "global",
        regularization: float = REGULARIZATION,
        random_state: int = 0,
    ) -> None:
        self.method = method
        self.scaling = scaling
        self.regularization = regularization
        self.random_state = random_state

    def fit(
        self,
        X_source: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        paired: Any = None,
        X_unlabeled: Any = None,
    ) -> Self:
        """Learn the common space and the SVM. The arguments are those of `TransferClassifier.fit`."""
        Allowed(tuple(BASELINES)).check("method", self.method)
        settings = BaselineSettings(**self.get_params())
        inputs = open_inputs(labelled_roles(X_source, y, X_target, paired, X_unlabeled), ARGUMENTS, settings)
        return self._adopt(pipeline.fit(inputs, settings))

    def predict(self, X: Any) -> Any:
        """Return the label of each target row. Lazy when X is Dask or Zarr."""
        return self._result().label_map()(self._target_rows(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on labelled target rows, in one streamed pass."""
        return accuracy(self._result().labeller, self._target_rows(X), open_column(y, "y"), sample_weight)

    def _target_rows(self, data: Any) -> Rows:
        self._warn_if_cross_validated()
        fitted = self._result()
        return fitted.target.open(data, "X", type(self).__name__, fitted.source, "target")

    def _attributes(self, result: FittedBaseline) -> dict[str, Any]:
        return features_in(result.target) | {"classes_": result.labeller.svm.classes}
