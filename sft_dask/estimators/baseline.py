"""The baselines behind the interface of `TransferClassifier`, for comparison on the same data."""

from __future__ import annotations

import warnings
from numbers import Real
from typing import Any, Self

from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from sft_dask.clusters.context import current_resources
from sft_dask.core.scaling import SCALINGS
from sft_dask.errors import TransferWarning
from sft_dask.estimators.face import features_in
from sft_dask.estimators.target_face import TwoSpaces
from sft_dask.fitting.applying import RowMap
from sft_dask.fitting.inputs import ARGUMENTS, labelled_roles, open_inputs
from sft_dask.fitting.needs import Needs
from sft_dask.fitting.planning import plan_memory
from sft_dask.fitting.scoring import accuracy
from sft_dask.fitting.settings import Allowed, MapSettings
from sft_dask.fitting.statistics import gather_statistics
from sft_dask.storage.inputs import open_column
from sft_dask.storage.rows import Rows
from sft_dask.transfer.baselines import BASELINES, REGULARIZATION, fit_baseline

ALLOWED = {
    "method": Allowed(tuple(BASELINES)),
    "scaling": Allowed(SCALINGS),
    "regularization": Allowed((), Real, strict=True),
}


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
        for name, allowed in ALLOWED.items():
            allowed.check(name, getattr(self, name))
        settings, needs = MapSettings(random_state=self.random_state), Needs(training_rows=True)
        inputs = open_inputs(labelled_roles(X_source, y, X_target, paired, X_unlabeled), ARGUMENTS, settings)
        plan_memory(inputs, needs, settings, current_resources()).check()
        statistics = gather_statistics(inputs, needs, self.random_state).with_labels()
        for doubt in statistics.doubts(settings):
            warnings.warn(doubt.text, TransferWarning, stacklevel=2)
        choices = self.scaling, self.random_state, self.regularization
        self._labeller = fit_baseline(self.method, statistics.evidence, statistics.labelled, *choices)
        self._source, self._target = statistics.source, statistics.target
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(features_in(statistics.target), classes_=self._labeller.svm.classes)
        return self

    def predict(self, X: Any) -> Any:
        """Return the label of each target row. Lazy when X is Dask or Zarr."""
        rows = self._target_rows(X)
        return RowMap(self._labeller, (), self.classes_.dtype, "Predicting", 24 * rows.n_columns)(rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on labelled target rows, in one streamed pass."""
        rows = self._target_rows(X)
        return accuracy(self._labeller, rows, open_column(y, "y"), sample_weight)

    def _target_rows(self, data: Any) -> Rows:
        check_is_fitted(self)
        self._warn_if_cross_validated()
        return self._target.open(data, "X", type(self).__name__, self._source, "target")
