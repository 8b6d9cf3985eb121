"""From a study to a classifier of target rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sft_dask.estimators.external import fit_external
from sft_dask.estimators.heads import Head, LinearHead
from sft_dask.estimators.study import Needs, Study
from sft_dask.estimators.transformer import SparseFeatureTransformer


@dataclass(frozen=True)
class Transfer:
    head: Head
    verdict: Any = None


def needs(classifier: Any, refine: Any) -> Needs:
    return Needs(samples=True, training_rows=classifier is not None)


def fit_transfer(
    study: Study, transformer: SparseFeatureTransformer, classifier: Any, refine: Any
) -> Transfer:
    """Fit `transformer` in place, and train on the labelled rows as it maps them."""
    transformer._fit_study(study)
    affine, labelled = transformer._affine(), study.evidence.labelled
    assert labelled is not None and labelled.classes is not None
    if classifier is not None:
        return Transfer(fit_external(classifier, labelled, affine, transformer.random_state))
    classes, A = labelled.classes, affine.mapping
    priors = classes.counts / classes.counts.sum()
    means = affine.source.apply(classes.means) @ A
    between = (means - priors @ means).T * priors @ (means - priors @ means)
    total = A.T @ affine.source.covariance(labelled.moments.covariance) @ A
    within = total * (1 - 1 / labelled.moments.count) - between
    within = 0.5 * within + (0.5 * max(within.trace(), 1e-9 * total.trace()) / len(within) or 1.0) * np.eye(
        len(within)
    )
    weights = np.linalg.solve(within, means.T)
    bias = np.log(priors) - 0.5 * np.einsum("kd,dk->k", means, weights)
    return Transfer(LinearHead(affine.target, weights, bias))
