"""A classifier of target rows, trained from labels in the source space."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import ClassifierMixin

from sft_dask.estimators.target_base import TargetEstimator
from sft_dask.estimators.transformer import SparseFeatureTransformer, map_settings
from sft_dask.inputs.opening import ARGUMENTS, Inputs, labelled_roles, labelled_target_roles, open_inputs
from sft_dask.io.inputs import open_column
from sft_dask.models.classifier import FittedClassifier
from sft_dask.models.scoring import accuracy
from sft_dask.pipeline import stages as pipeline
from sft_dask.settings.fit import ClassifierSettings, FitSettings


class TransferClassifier(ClassifierMixin, TargetEstimator):
    """Label target rows from labelled source rows and a few rows seen in both spaces.

    Parameters
    ----------
    transformer : SparseFeatureTransformer, optional
        The map and its settings. It is cloned.
    classifier : None, "svm", "logistic" or a scikit-learn classifier
        None is the built-in one. The others train on the mapped rows in memory, or on a stratified sample
        if those are many. "svm" is the paper's one-vs-all linear SVM, with C by cross-validation.
    refine : "auto" or bool
        False is the plain method: the classifier (for None, shrinkage LDA) of the mapped source rows.
        "auto" goes beyond the map unless a `classifier` is given: it also learns from the pairs directly,
        and self-trains on the target for as long as held-out pairs allow. True does so without that guard,
        and trains a given `classifier` on the target rows so labelled.
    source_model : fitted classifier, optional
        Labels source rows, in place of `X_source` and `y`. It is neither refitted nor stored.

    Attributes
    ----------
    classes_ : ndarray
    transformer_ : SparseFeatureTransformer
    verdict_ : Verdict
        How far to trust the labels, judged on held-out pairs.
    """

    def __init__(
        self,
        transformer: SparseFeatureTransformer | None = None,
        classifier: Any = None,
        refine: str | bool = "auto",
        source_model: Any = None,
    ) -> None:
        self.transformer = transformer
        self.classifier = classifier
        self.refine = refine
        self.source_model = source_model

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
        """Learn the map and the classifier.

        Parameters
        ----------
        X_source : data of shape (n, d_s)
            With `source_model`, None or unlabelled rows.
        y : n labels, integers or text
            Not needed if `X_source` has a label column.
        X_target : data or Moments
            Unlabelled target rows. By default, the pairs' own.
        paired : (data, data)
            The same objects in the source and in the target space.
        X_unlabeled : data or Moments, optional
            More source rows, without labels.
        labeled_target : (data, labels), optional
            Target rows with their true labels, which may be of classes that the source lacks.
        """
        opened = self._open(X_source, y, X_target, paired, X_unlabeled, labeled_target)
        return self._adopt(pipeline.fit(*opened))

    def predict(self, X: Any) -> Any:
        """Return the label of each target row. Lazy when X is Dask or Zarr."""
        return self._result().label_map()(self._target_rows(X))

    def predict_proba(self, X: Any) -> Any:
        """Return each target row's probability of each of `classes_`. Lazy when X is Dask or Zarr."""
        return self._result().probability_map()(self._target_rows(X))

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """Mark for each target row the classes among which its true one is, for the share `coverage` of rows.

        The result is boolean, with a column for each of `classes_`. Lazy when X is Dask or Zarr.
        """
        return self._result().set_map(coverage)(self._target_rows(X))

    def familiarity(self, X: Any) -> Any:
        """Return a number from 0 to 1 for each target row, low for one that is unlike every labelled class.

        Half of the fit's target rows get over 0.9, and about 5% under 0.5. Lazy when X is Dask or Zarr.
        """
        return self._result().familiarity_map()(self._target_rows(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on labelled target rows, in one streamed pass."""
        rows, label = self._target_rows(X), self._result().label_map().function
        return accuracy(label, rows, open_column(y, "y"), sample_weight)

    def _open(
        self, X_source: Any, y: Any, X_target: Any, paired: Any, X_unlabeled: Any, labeled_target: Any
    ) -> tuple[Inputs, FitSettings]:
        settings = classifier_settings(self)
        roles = labelled_roles(X_source, y, X_target, paired, X_unlabeled, self.source_model)
        return open_inputs(roles | labelled_target_roles(labeled_target), ARGUMENTS, settings), settings

    def _attributes(self, result: FittedClassifier) -> dict[str, Any]:
        return super()._attributes(result) | {"classes_": result.classes}


def classifier_settings(estimator: TransferClassifier) -> ClassifierSettings:
    parameters = estimator.get_params(deep=False)
    return ClassifierSettings(**parameters | {"transformer": map_settings(estimator.transformer)})
