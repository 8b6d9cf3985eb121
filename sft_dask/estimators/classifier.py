"""A classifier of target rows, trained from labels in the source space."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from sft_dask.clusters.context import one_blas_pool
from sft_dask.errors import InputError
from sft_dask.estimators.arguments import ARGUMENTS, classifier_inputs
from sft_dask.estimators.transformer import SparseFeatureTransformer
from sft_dask.fitting import classifiers as transfer
from sft_dask.fitting.domain import RowMap
from sft_dask.fitting.inputs import Job
from sft_dask.fitting.picture import draw
from sft_dask.fitting.scoring import accuracy
from sft_dask.fitting.settings import check_parameters
from sft_dask.fitting.statistics import Needs, Study
from sft_dask.storage.checkpoint import dropped_on_bad_input
from sft_dask.storage.inputs import open_column
from sft_dask.storage.rows import Block, Rows
from sft_dask.transfer.given_classifiers import check_classifier
from sft_dask.transfer.heads import Head


@dataclass(frozen=True)
class _Labeller:
    head: Head
    classes: np.ndarray

    def __call__(self, block: Block) -> np.ndarray:
        return self.classes[self.head.codes(block)]


class TransferClassifier(ClassifierMixin, BaseEstimator):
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
    ) -> None:
        self.transformer = transformer
        self.classifier = classifier
        self.refine = refine

    def fit(
        self,
        X_source: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        paired: Any = None,
        X_unlabeled: Any = None,
    ) -> Self:
        """Learn the map and the classifier.

        Parameters
        ----------
        X_source : data of shape (n, d_s)
        y : n labels, integers or text
            Not needed if `X_source` has a label column.
        X_target : data or Moments
            Unlabelled target rows. By default, the pairs' own.
        paired : (data, data)
            The same objects in the source and in the target space.
        X_unlabeled : data or Moments, optional
            More source rows, without labels.
        """
        job = self._open(classifier_inputs(X_source, y, X_target, paired, X_unlabeled), ARGUMENTS)
        with dropped_on_bad_input(self._unfitted_transformer().checkpoint):
            return self._fit_study(self._study(job, self._needs()))

    def predict(self, X: Any) -> Any:
        """Return the label of each target row. Lazy when X is Dask or Zarr."""
        return self._label_map()(self._target_rows(X, "X"))

    def predict_proba(self, X: Any) -> Any:
        """Return each target row's probability of each of `classes_`. Lazy when X is Dask or Zarr."""
        return self._probability_map()(self._target_rows(X, "X"))

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy on labelled target rows, in one streamed pass."""
        return accuracy(self._label_map().function, self._target_rows(X, "X"), open_column(y, "y"))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Store the fitted model as Zarr, for `sft_dask.load`."""
        from sft_dask.estimators.persistence import save

        save(self, path, overwrite=overwrite)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those such as `transformer__gamma` also work on the default transformer."""
        if params.get("transformer", self.transformer) is None and any(
            name.startswith("transformer__") for name in params
        ):
            params["transformer"] = SparseFeatureTransformer()
        return super().set_params(**params)

    # Sweeps and the command line drive a fit through the methods below, as they do the transformer's.

    def _unfitted_transformer(self) -> SparseFeatureTransformer:
        if self.transformer is None:
            return SparseFeatureTransformer()
        if not isinstance(self.transformer, SparseFeatureTransformer):
            raise InputError(
                f"transformer must be a SparseFeatureTransformer or None, not {self.transformer!r}"
            )
        return clone(self.transformer)

    def _check(self) -> None:
        check_parameters(self._unfitted_transformer().get_params(deep=False))
        check_classifier(self.classifier)
        if not isinstance(self.refine, bool | np.bool_ | None) and self.refine != "auto":
            raise InputError(f"refine must be 'auto', True or False, not {self.refine!r}")

    def _needs(self) -> Needs:
        return transfer.needs(self.classifier, self.refine)

    def _open(self, data: Mapping[str, Any], names: Mapping[str, str]) -> Job:
        self._check()
        return self._unfitted_transformer()._open(data, names)

    def _study(self, job: Job, needs: Needs) -> Study:
        settings = {"classifier": repr(self.classifier), "refine": repr(self.refine)}
        return self._unfitted_transformer()._study(job, needs, settings)

    def _fit_study(self, study: Study) -> Self:
        labelled, transformer = study.evidence.labelled, self._unfitted_transformer()
        assert labelled is not None and labelled.classes is not None
        with one_blas_pool():
            result = transfer.fit_transfer(study, transformer, self.classifier, self.refine)
        transformer._picture = draw(study.evidence, transformer._affine(), result.head.codes)
        self._adopt(transformer, labelled.classes.labels, result)
        if result.verdict is not None:
            result.verdict.warn()
        return self

    def _adopt(
        self, transformer: SparseFeatureTransformer, classes: np.ndarray, result: transfer.Transfer
    ) -> None:
        self.transformer_, self.classes_, self._transfer = transformer, classes, result
        self.verdict_ = result.verdict
        self.n_features_in_ = transformer._target.width

    def _target_rows(self, data: Any, name: str) -> Rows:
        check_is_fitted(self)
        return self.transformer_._target_rows(data, name, type(self).__name__)

    def _label_map(self) -> RowMap:
        check_is_fitted(self)
        return RowMap(_Labeller(self._transfer.head, self.classes_), (), self.classes_.dtype, "Predicting")

    def _probability_map(self) -> RowMap:
        check_is_fitted(self)
        return RowMap(
            self._transfer.head.probabilities, self.classes_.shape, np.dtype(np.float64), "Predicting"
        )
